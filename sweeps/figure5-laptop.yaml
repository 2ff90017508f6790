# scaling run figure5-laptop --out studies/figure5-laptop
# 48 runs, 1.45e13 FLOPs
#
# Figure 5 in small: ladders of sizes, each at two lengths.
# For your own images, add --set data=PATH.
name: figure5-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure5-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model:
    values: [ViT-nano, ViT-micro,
             BiT-nano, BiT-micro,
             Hybrid-nano, Hybrid-micro]
  budget: {values: [2 epochs, 4 epochs]}
  lr: {values: [3.0e-3, 3.0e-2]}
  seed: {values: [0, 1]}
