# scaling run demo-rates --out studies/demo-rates
# 30 runs, 3e12 FLOPs
#
# Where the other demo sweeps' rates come from: the same five for every family, judged on validation data, with
# seeds that those do not use.
name: demo-rates
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/demo-rates, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [ViT-nano, BiT-nano, Hybrid-nano]}
  augmentation: {value: flip}
  mirror: {value: auto}
  budget: {value: 1e11 flops}
  lr: {values: [1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2, 1.0e-1]}
  seed: {values: [100, 101]}
