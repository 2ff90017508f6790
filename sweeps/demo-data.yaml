# scaling run demo-data --out studies/demo
# 18 runs, 1.44e12 FLOPs
#
# A small example of a grid. Smaller subsets, at one budget. The run on all the data is shared with demo-compute.
# Each family's rate is its best of five on validation data, from demo-rates.
name: demo-data
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/demo, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  tuned:
    values:
      - {model: ViT-nano, lr: 3.0e-3}
      - {model: BiT-nano, lr: 3.0e-2}
      - {model: Hybrid-nano, lr: 3.0e-3}
  augmentation: {value: flip}
  mirror: {value: auto}
  patch_size: {value: 7}
  subset: {values: [300, 1500, all]}
  budget: {value: 8e10 flops}
  seed: {values: [0, 1]}
