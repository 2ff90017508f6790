# scaling run shapes-gpu --out studies/shapes-gpu
# 54 runs, 3.15e18 FLOPs
#
# CNN or ViT on 10M, 30M and 100M images, for one GPU, each family under its recipe.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: shapes-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/shapes-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  subset: {values: [10M, 30M, 100M]}
  model: {values: [vit, resnet, hybrid]}
  budget: {values: [2.5e16 flops, 5e16 flops, 1e17 flops]}
  seed: {values: [0, 1]}
  log_every: {value: 100}
