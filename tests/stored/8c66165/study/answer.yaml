# The runs behind the answer of `scaling ask`. `scaling run` trains them, and `scaling compare` ranks them.
name: scaling-ask
method: grid
parameters:
  data: {value: "digits"}
  eval_every: {value: 1000000000}
  batch_size: {value: 16}
  max_test_images: {value: 200}
  log_every: {value: 100}
  warmup_steps: {value: 20}
  image_size: {value: 8}
  width: {value: 8}
  weight_decay: {value: 0.01}
  augmentation: {value: "none"}
  budget: {value: "3e8 flops"}
  subset: {value: "all"}
  chosen:
    values:
      - {model: "ViT-nano", patch_size: 4, lr: 0.01, seed: 7001}
      - {model: "ViT-nano", patch_size: 4, lr: 0.01, seed: 7002}
      - {model: "BiT-nano", stem_stride: 2, lr: 0.03, seed: 7001}
      - {model: "BiT-nano", stem_stride: 2, lr: 0.03, seed: 7002}
