# scaling run patch-size-gpu --out studies/patch-size-gpu
# 96 runs, 2.11e17 FLOPs
#
# Patch sizes at equal compute: a smaller patch costs more for each image, so it sees fewer.
# The data is synthetic. For your own images, add --set data=PATH.
name: patch-size-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/patch-size-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 32}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 300}
  log_every: {value: 100}
  model: {values: [ViT-mini, Hybrid-mini]}
  patch_size: {values: [2, 4, 8, 16]}
  budget: {values: [2e15 flops, 4e15 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
  seed: {values: [0, 1]}
