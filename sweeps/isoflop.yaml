# scaling run isoflop --out studies/isoflop
# 72 runs, 4.08e20 FLOPs
#
# IsoFLOP curves: several sizes at each budget. `scaling fit --form isoflop` finds the best size.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: isoflop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/isoflop, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  image_size: {value: 224}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 1000}
  log_every: {value: 100}
  model: {values: [ViT-Ti/16, ViT-S/16, ViT-B/16, ViT-L/16, ResNet26x1, ResNet50x1, ResNet50x2, ResNet152x2]}
  budget: {values: [1e18 flops, 4e18 flops, 1.6e19 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
