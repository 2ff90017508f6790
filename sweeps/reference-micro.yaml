# scaling run reference-micro --out studies/fashion-mnist
# 50 runs, 4.75e13 FLOPs
#
# Part of analysis/fashion-mnist.csv: the middle size, on all the data.
# Each model's rate is its best of seven on validation data, from reference-rates.
name: reference-micro
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/fashion-mnist, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist}
  tuned:
    values:
      - {model: ViT-micro, patch_size: 7, lr: 3.0e-3}
      - {model: ViT-micro, patch_size: 14, lr: 1.0e-3}
      - {model: BiT-micro, lr: 3.0e-3}
      - {model: Hybrid-micro, patch_size: 7, lr: 1.0e-3}
      - {model: Hybrid-micro, patch_size: 14, lr: 3.0e-3}
  budget: {values: [2.5e11 flops, 5e11 flops, 1e12 flops, 2e12 flops, 4e12 flops]}
  augmentation: {value: none}
  warmup_steps: {value: 50}
  eval_every: {value: 1000000}
  transfer: {value: digits}
  seed: {values: [0, 1]}
