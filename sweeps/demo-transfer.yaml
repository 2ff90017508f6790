# scaling run demo-transfer --out studies/demo
# 6 runs, 9.59e11 FLOPs
#
# A small example of a grid. A few-shot probe of the longest runs, which are shared with demo-compute.
# Each family's rate is its best of five on validation data, from demo-rates.
name: demo-transfer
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
  budget: {value: 1.6e11 flops}
  transfer: {value: suite}
  seed: {values: [0, 1]}
