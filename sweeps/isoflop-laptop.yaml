# scaling run isoflop-laptop --out studies/isoflop-laptop
# 60 runs, 6.99e12 FLOPs
#
# IsoFLOP curves: several widths at each budget. `scaling fit --form isoflop` finds the best size.
# For your own images, add --set data=PATH.
name: isoflop-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/isoflop-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet]}
  width: {values: [8, 16, 24, 32, 48]}
  budget: {values: [5e10 flops, 1e11 flops, 2e11 flops]}
  seed: {values: [0, 1]}
