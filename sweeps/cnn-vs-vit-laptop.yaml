# scaling run cnn-vs-vit-laptop --out studies/cnn-vs-vit-laptop
# 27 runs, 3.87e12 FLOPs
#
# CNN against ViT at fixed budgets, each family under its recipe.
# For your own images, add --set data=PATH.
name: cnn-vs-vit-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/cnn-vs-vit-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet, hybrid]}
  budget: {values: [3e10 flops, 1e11 flops, 3e11 flops]}
  seed: {values: [0, 1, 2]}
