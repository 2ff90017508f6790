# scaling run figure5-laptop --out studies/figure5-laptop
# 30 runs, 8.64e12 FLOPs
#
# Figure 5 in small: accuracy against compute, with each family's size following its budget.
# For your own images, add --set data=PATH.
name: figure5-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure5-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet, hybrid]}
  budget: {values: [1e10 flops, 3e10 flops, 1e11 flops, 3e11 flops, 1e12 flops]}
  seed: {values: [0, 1]}
