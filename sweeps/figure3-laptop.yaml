# scaling run figure3-laptop --out studies/figure3-laptop
# 72 runs, 7.19e12 FLOPs
#
# Figure 3 in small: each amount of data gets its own choice of regularisation, made on validation data.
# For your own images, add --set data=PATH.
name: figure3-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure3-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {values: [ViT-nano, BiT-nano, Hybrid-nano]}
  subset: {values: [3%, 20%, all]}
  budget: {value: 1e11 flops}
  weight_decay: {values: [0.03, 0.3]}
  lr: {values: [3.0e-3, 3.0e-2]}
  seed: {values: [0, 1]}
