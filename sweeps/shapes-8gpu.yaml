# scaling run shapes-8gpu --out studies/shapes-8gpu
# 162 runs, 4.97e20 FLOPs
#
# CNN or ViT on 10M, 30M and 100M images at 224 px, for eight GPUs. An image costs the three models about the same,
# and the largest budget shows each 300M to 390M.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: shapes-8gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/shapes-8gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  subset: {values: [10M, 30M, 100M]}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 224}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 1000}
  log_every: {value: 100}
  model: {values: [ViT-B/32, ResNet50x1, R26x1+ViT-S/32]}
  budget: {values: [2e18 flops, 4e18 flops, 8e18 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
  seed: {values: [0, 1]}
