# scaling run figure3-gpu --out studies/figure3-gpu
# 18 runs, 1.8e17 FLOPs
#
# Figure 3 in small. The recipes give each amount of data its own augmentation and weight decay.
# The data is synthetic. For your own images, add --set data=PATH.
name: figure3-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure3-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  model: {values: [vit, resnet, hybrid]}
  subset: {values: [0.01%, 0.1%, 1%]}
  budget: {value: 1e16 flops}
  seed: {values: [0, 1]}
  log_every: {value: 100}
