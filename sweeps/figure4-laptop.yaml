# scaling run figure4-laptop --out studies/figure4-laptop
# 24 runs, 2.4e12 FLOPs
#
# Figure 4 in small: the same settings and steps on every subset, with early stopping.
# The keys that a recipe would fit to each subset are therefore fixed.
# For your own images, add --set data=PATH.
name: figure4-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure4-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  model: {values: [vit, resnet, hybrid]}
  subset: {values: [3%, 10%, 30%, all]}
  budget: {value: 1e11 flops}
  augmentation: {value: flip}
  mirror: {value: auto}
  weight_decay: {value: 0.05}
  pool: {value: avg}
  early_stopping: {value: true}
  eval_every: {value: 100}
  seed: {values: [0, 1]}
