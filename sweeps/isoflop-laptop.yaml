# scaling run isoflop-laptop --out studies/isoflop-laptop
# 120 runs, 9.19e12 FLOPs
#
# IsoFLOP curves: several sizes at each budget. `scaling fit --form isoflop` finds the best size.
# For your own images, add --set data=PATH.
name: isoflop-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/isoflop-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {values: [ViT-nano, Hybrid-nano]}
  width: {values: [16, 24, 32, 48, 64]}
  budget: {values: [5e10 flops, 1e11 flops, 2e11 flops]}
  lr: {values: [3.0e-3, 1.0e-2]}
  seed: {values: [0, 1]}
