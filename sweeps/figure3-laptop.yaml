# scaling run figure3-laptop --out studies/figure3-laptop
# 18 runs, 1.8e12 FLOPs
#
# Figure 3 in small. The recipes give each amount of data its own augmentation and weight decay.
# For your own images, add --set data=PATH.
name: figure3-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure3-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet, hybrid]}
  subset: {values: [3%, 20%, all]}
  budget: {value: 1e11 flops}
  seed: {values: [0, 1]}
