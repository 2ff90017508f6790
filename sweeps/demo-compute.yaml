# scaling run demo-compute --out studies/demo
# 18 runs, 1.68e12 FLOPs
#
# A small example of a grid. Three budgets, on all the data.
name: demo-compute
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/demo, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet, hybrid]}
  budget: {values: [4e10 flops, 8e10 flops, 1.6e11 flops]}
  seed: {values: [0, 1]}
