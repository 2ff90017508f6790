# scaling run demo-data --out studies/demo
# 18 runs, 1.44e12 FLOPs
#
# A small example of a grid. Smaller subsets, at one budget. The runs on all the data are shared with demo-compute.
name: demo-data
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/demo, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet, hybrid]}
  subset: {values: [300, 1500, all]}
  budget: {value: 8e10 flops}
  seed: {values: [0, 1]}
