# scaling run ablation-pooling --out studies/ablation-pooling
# 12 runs, 1.11e12 FLOPs
#
# An ablation from the paper, at laptop size. Class token against average pooling, which the paper found to want different rates.
# For your own images, add --set data=PATH.
name: ablation-pooling
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/ablation-pooling, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {value: ViT-nano}
  pool: {values: [token, avg]}
  budget: {value: 30k images}
  lr: {values: [1.0e-3, 3.0e-3, 1.0e-2]}
  seed: {values: [0, 1]}
