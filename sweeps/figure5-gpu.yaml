# scaling run figure5-gpu --out studies/figure5-gpu
# 144 runs, 7.05e17 FLOPs
#
# Figure 5 in small: ladders of sizes, each at two lengths.
# The data is synthetic. For your own images, add --set data=PATH.
name: figure5-gpu
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure5-gpu, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  augmentation: {value: flip}
  mirror: {value: auto}
  image_size: {value: 32}
  precision: {value: bf16}
  batch_size: {value: 1024}
  warmup_steps: {value: 300}
  log_every: {value: 100}
  model:
    values: [ViT-micro, ViT-mini, ViT-midi,
             BiT-micro, BiT-mini, BiT-midi,
             Hybrid-micro, Hybrid-mini, Hybrid-midi]
  budget: {values: [10M images, 20M images]}
  lr: {values: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]}
  seed: {values: [0, 1]}
