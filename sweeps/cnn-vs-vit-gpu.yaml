# scaling run cnn-vs-vit-gpu --out studies/cnn-vs-vit-gpu
# 576 runs, 3.38e17 FLOPs
#
# CNN against ViT at fixed budgets, with the same learning rates and seeds for every model,
# and two ways for each to spend less on an image.
# The data is synthetic. For your own images, add --set data=PATH.
name: cnn-vs-vit-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/cnn-vs-vit-gpu, --params, "${args_json_file}"]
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
    values: [ViT-micro, ViT-mini,
             BiT-micro, BiT-mini,
             Hybrid-micro, Hybrid-mini]
  coarseness:
    values:
      - {patch_size: 4, stem_stride: 2}
      - {patch_size: 8, stem_stride: 4}
  budget: {values: [2.5e14 flops, 5e14 flops, 1e15 flops, 2e15 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  seed: {values: [0, 1, 2]}
