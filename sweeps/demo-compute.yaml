# scaling run demo-compute --out studies/demo
# 30 runs, 1.84e12 FLOPs
#
# A small example of a grid. Three budgets and two patch sizes, on all the data.
# Each family's rate is its best of five on validation data, from demo-rates.
name: demo-compute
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
  patch_size: {values: [4, 7]}
  budget: {values: [4e10 flops, 8e10 flops, 1.6e11 flops]}
  seed: {values: [0, 1]}
