# scaling run ablation-shape --out studies/ablation-shape
# 14 runs, 2.05e12 FLOPs
#
# An ablation from the paper, at laptop size. Depth, width and patch size, one at a time, at equal images.
# For your own images, add --set data=PATH.
name: ablation-shape
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/ablation-shape, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist-small}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 28}
  model: {value: ViT-nano}
  shape:
    values: [{depth: 2}, {depth: 1}, {depth: 4}, {width: 16}, {width: 64}, {patch_size: 14}, {patch_size: 4}]
  budget: {value: 30k images}
  lr: {value: 3.0e-3}
  seed: {values: [0, 1]}
