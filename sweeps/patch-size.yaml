# scaling run patch-size --out studies/patch-size
# 45 runs, 6.9e20 FLOPs
#
# Patch sizes at equal compute: a smaller patch costs more for each image, so it sees fewer.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: patch-size
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/patch-size, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  image_size: {value: 224}
  precision: {value: bf16}
  batch_size: {value: 4096}
  warmup_steps: {value: 2000}
  log_every: {value: 100}
  model: {value: ViT-B}
  patch_size: {values: [8, 14, 16, 28, 32]}
  budget: {values: [1e19 flops, 2e19 flops, 4e19 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
