# scaling run ablation-optimizer --out studies/ablation-optimizer
# 12 runs, 1.36e12 FLOPs
#
# An ablation from the paper, at laptop size. Adam against SGD for a ResNet, with three rates for each.
# For your own images, add --set data=PATH.
name: ablation-optimizer
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/ablation-optimizer, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {value: BiT-nano}
  tuned:
    values:
      - {optimizer: adamw, lr: 0.01}
      - {optimizer: adamw, lr: 0.03}
      - {optimizer: adamw, lr: 0.1}
      - {optimizer: sgd, lr: 0.1, weight_decay: 1.0e-4}
      - {optimizer: sgd, lr: 0.3, weight_decay: 1.0e-4}
      - {optimizer: sgd, lr: 1.0, weight_decay: 1.0e-4}
  budget: {value: 30k images}
  seed: {values: [0, 1]}
