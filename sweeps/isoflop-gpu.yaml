# scaling run isoflop-gpu --out studies/isoflop-gpu
# 108 runs, 1.26e17 FLOPs
#
# IsoFLOP curves: several widths at each budget. `scaling fit --form isoflop` finds the best size.
# The data is synthetic. For your own images, add --set data=PATH.
name: isoflop-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/isoflop-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  model: {values: [vit, resnet, hybrid]}
  width: {values: [32, 64, 96, 128, 192, 256]}
  budget: {values: [5e14 flops, 1e15 flops, 2e15 flops]}
  seed: {values: [0, 1]}
  log_every: {value: 100}
