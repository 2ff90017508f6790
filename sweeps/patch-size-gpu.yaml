# scaling run patch-size-gpu --out studies/patch-size-gpu
# 32 runs, 9.6e16 FLOPs
#
# Patch sizes at equal compute: a smaller patch costs more for each image, so it sees fewer.
# The data is synthetic. For your own images, add --set data=PATH.
name: patch-size-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/patch-size-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  image_size: {value: 32}
  model: {values: [vit, hybrid]}
  patch_size: {values: [2, 4, 8, 16]}
  budget: {values: [2e15 flops, 4e15 flops]}
  seed: {values: [0, 1]}
  log_every: {value: 100}
