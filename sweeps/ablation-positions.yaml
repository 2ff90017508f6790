# scaling run ablation-positions --out studies/ablation-positions
# 16 runs, 1.53e12 FLOPs
#
# An ablation from the paper, at laptop size. Position embeddings, with the rate tuned for each.
# For your own images, add --set data=PATH.
name: ablation-positions
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/ablation-positions, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {value: ViT-nano}
  positions: {values: [none, learned, learned_2d, sincos]}
  budget: {value: 30k images}
  lr: {values: [3.0e-3, 1.0e-2]}
  seed: {values: [0, 1]}
