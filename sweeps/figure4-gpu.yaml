# scaling run figure4-gpu --out studies/figure4-gpu
# 96 runs, 5.77e18 FLOPs
#
# Figure 4 in small: the same settings and steps on every subset, with early stopping.
# The data is synthetic. For your own images, add --set data=PATH.
name: figure4-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure4-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 32}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 300}
  log_every: {value: 100}
  model: {values: [ViT-mini, BiT-mini, Hybrid-mini]}
  subset: {values: [10M, 30M, 100M, all]}
  budget: {value: 300M images}
  early_stopping: {value: true}
  eval_every: {value: 5000}
  transfer: {value: suite}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  seed: {values: [0, 1]}
