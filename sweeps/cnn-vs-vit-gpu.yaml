# scaling run cnn-vs-vit-gpu --out studies/cnn-vs-vit-gpu
# 36 runs, 3.37e16 FLOPs
#
# CNN against ViT at fixed budgets, each family under its recipe.
# The data is synthetic. For your own images, add --set data=PATH.
name: cnn-vs-vit-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/cnn-vs-vit-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  model: {values: [vit, resnet, hybrid]}
  budget: {values: [2.5e14 flops, 5e14 flops, 1e15 flops, 2e15 flops]}
  seed: {values: [0, 1, 2]}
  log_every: {value: 100}
