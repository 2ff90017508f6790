# scaling run patch-size-laptop --out studies/patch-size-laptop
# 24 runs, 3.6e12 FLOPs
#
# Patch sizes at equal compute: a smaller patch costs more for each image, so it sees fewer.
# For your own images, add --set data=PATH.
name: patch-size-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/patch-size-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  image_size: {value: 28}
  model: {values: [vit, hybrid]}
  patch_size: {values: [4, 7, 14]}
  budget: {values: [1e11 flops, 2e11 flops]}
  seed: {values: [0, 1]}
