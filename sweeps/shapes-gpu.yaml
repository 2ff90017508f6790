# scaling run shapes-gpu --out studies/shapes-gpu
# 324 runs, 1.24e19 FLOPs
#
# CNN or ViT on 10M, 30M and 100M images, for one GPU. The largest budget shows each model 90M to 370M images.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: shapes-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/shapes-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  subset: {values: [10M, 30M, 100M]}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 32}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 300}
  log_every: {value: 100}
  model: {values: [ViT-midi, BiT-midi, Hybrid-midi]}
  coarseness:
    values:
      - {patch_size: 4, stem_stride: 2}
      - {patch_size: 8, stem_stride: 4}
  budget: {values: [2.5e16 flops, 5e16 flops, 1e17 flops]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
  seed: {values: [0, 1]}
