# scaling run figure3-gpu --out studies/figure3-gpu
# 144 runs, 2.89e17 FLOPs
#
# Figure 3 in small: each amount of data gets its own choice of regularisation, made on validation data.
# The data is synthetic. For your own images, add --set data=PATH.
name: figure3-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure3-gpu, --params, "${args_json_file}"]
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
  subset: {values: [0.01%, 0.1%, 1%]}
  budget: {value: 10M images}
  weight_decay: {values: [0.03, 0.3]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  seed: {values: [0, 1]}
