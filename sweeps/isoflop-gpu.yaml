# scaling run isoflop-gpu --out studies/isoflop-gpu
# 216 runs, 1.66e17 FLOPs
#
# IsoFLOP curves: several sizes at each budget. `scaling fit --form isoflop` finds the best size.
# The data is synthetic. For your own images, add --set data=PATH.
name: isoflop-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/isoflop-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 32}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 300}
  log_every: {value: 100}
  model:
    values: [ViT-micro, ViT-mini, ViT-midi,
             BiT-micro, BiT-mini, BiT-midi,
             Hybrid-micro, Hybrid-mini, Hybrid-midi]
  budget: {values: [5e14 flops, 1e15 flops, 2e15 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  seed: {values: [0, 1]}
