# scaling run cnn-vs-vit-laptop --out studies/cnn-vs-vit-laptop
# 216 runs, 1.66e13 FLOPs
#
# CNN against ViT at fixed budgets, with the same learning rates and seeds for every model,
# and three ways for each to spend less on an image.
# For your own images, add --set data=PATH.
name: cnn-vs-vit-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/cnn-vs-vit-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {values: [ViT-nano, BiT-nano, Hybrid-nano]}
  coarseness:
    values:
      - {patch_size: 4, stem_stride: 2}
      - {patch_size: 7, stem_stride: 4}
      - {patch_size: 14, stem_stride: 7}
  budget: {values: [5e10 flops, 1e11 flops, 2e11 flops]}
  lr: {values: [1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2]}
  seed: {values: [0, 1]}
