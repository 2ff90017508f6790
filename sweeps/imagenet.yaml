# scaling run imagenet --out studies/imagenet
# 216 runs, 2.48e20 FLOPs
#
# Four families on a tenth, 30% and all of ImageNet. An image costs the models about the same, and the largest budget
# is 85 to 115 epochs of all of it. The data is the folder `imagenet`, or the one that --set data=PATH names.
name: imagenet
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/imagenet, --params, "${args_json_file}"]
parameters:
  data: {value: imagenet}
  subset: {values: [10%, 30%, all]}
  augmentation: {value: inception}
  mirror: {value: auto}
  image_size: {value: 224}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 5000}
  log_every: {value: 100}
  model: {values: [ViT-S/16, ResNet50x1, R26x1+ViT-S/32, ConvNeXt-T]}
  budget: {values: [7.5e17 flops, 1.5e18 flops, 3e18 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
  seed: {values: [0, 1]}
