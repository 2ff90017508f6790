# scaling run demo-transfer --out studies/demo
# 6 runs, 9.6e11 FLOPs
#
# A small example of a grid. A few-shot probe of the longest runs, which are shared with demo-compute.
name: demo-transfer
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/demo, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet, hybrid]}
  budget: {value: 1.6e11 flops}
  transfer: {value: suite}
  seed: {values: [0, 1]}
