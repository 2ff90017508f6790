# scaling run figure4-laptop --out studies/figure4-laptop
# 48 runs, 6.43e12 FLOPs
#
# Figure 4 in small: the same settings and steps on every subset, with early stopping.
# For your own images, add --set data=PATH.
name: figure4-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure4-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {values: [ViT-nano, BiT-nano, Hybrid-nano]}
  subset: {values: [3%, 10%, 30%, all]}
  budget: {value: 40k images}
  early_stopping: {value: true}
  eval_every: {value: 100}
  lr: {values: [3.0e-3, 3.0e-2]}
  seed: {values: [0, 1]}
