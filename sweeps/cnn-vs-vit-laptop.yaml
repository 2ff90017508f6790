# scaling run cnn-vs-vit-laptop --out studies/cnn-vs-vit-laptop
# 108 runs, 8.28e12 FLOPs
#
# CNN against ViT at fixed budgets, with the same learning rates and seeds for every model.
# For your own images, add --set data=PATH.
name: cnn-vs-vit-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/cnn-vs-vit-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  image_size: {value: 28}
  model: {values: [ViT-nano, BiT-nano, Hybrid-nano]}
  budget: {values: [5e10 flops, 1e11 flops, 2e11 flops]}
  lr: {values: [1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2]}
  seed: {values: [0, 1, 2]}
