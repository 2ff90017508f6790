# scaling run figure5-gpu --out studies/figure5-gpu
# 30 runs, 8.64e16 FLOPs
#
# Figure 5 in small: accuracy against compute, with each family's size following its budget.
# The data is synthetic. For your own images, add --set data=PATH.
name: figure5-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure5-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  model: {values: [vit, resnet, hybrid]}
  budget: {values: [1e14 flops, 3e14 flops, 1e15 flops, 3e15 flops, 1e16 flops]}
  seed: {values: [0, 1]}
  log_every: {value: 100}
