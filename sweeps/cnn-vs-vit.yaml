# scaling run cnn-vs-vit --out studies/cnn-vs-vit
# 432 runs, 1.02e21 FLOPs
#
# CNN against ViT at fixed budgets, with the same learning rates and seeds for every model,
# and two ways for each to spend less on an image.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: cnn-vs-vit
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/cnn-vs-vit, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  image_size: {value: 224}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 1000}
  log_every: {value: 100}
  model: {values: [ViT-S, ViT-B, ResNet50x1, ResNet50x2, R26x1+ViT-S, R50x1+ViT-B]}
  coarseness:
    values:
      - {patch_size: 16, stem_stride: 4}
      - {patch_size: 32, stem_stride: 8}
  budget: {values: [1e18 flops, 2e18 flops, 4e18 flops, 8e18 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
  seed: {values: [0, 1, 2]}
