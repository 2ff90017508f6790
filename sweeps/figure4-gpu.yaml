# scaling run figure4-gpu --out studies/figure4-gpu
# 24 runs, 7.2e18 FLOPs
#
# Figure 4 in small: the same settings and steps on every subset, with early stopping.
# The keys that a recipe would fit to each subset are therefore fixed.
# The data is synthetic. For your own images, add --set data=PATH.
name: figure4-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure4-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  model: {values: [vit, resnet, hybrid]}
  subset: {values: [10M, 30M, 100M, all]}
  budget: {value: 3e17 flops}
  augmentation: {value: flip}
  mirror: {value: auto}
  weight_decay: {value: 0.05}
  pool: {value: avg}
  early_stopping: {value: true}
  eval_every: {value: 5000}
  transfer: {value: suite}
  seed: {values: [0, 1]}
  log_every: {value: 100}
