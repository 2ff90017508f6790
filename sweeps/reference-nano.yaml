# scaling run reference-nano --out studies/fashion-mnist
# 40 runs, 2.35e13 FLOPs
#
# Part of analysis/fashion-mnist.csv: the smallest models, on all the data.
# Each model's rate is its best of seven on validation data, from reference-rates.
name: reference-nano
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/fashion-mnist, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist}
  tuned:
    values:
      - {model: ViT-nano, patch_size: 7, lr: 3.0e-3}
      - {model: ViT-nano, patch_size: 14, lr: 1.0e-3}
      - {model: BiT-nano, lr: 1.0e-2}
      - {model: Hybrid-nano, patch_size: 7, lr: 3.0e-3}
      - {model: Hybrid-nano, patch_size: 14, lr: 3.0e-3}
  budget: {values: [2.5e11 flops, 5e11 flops, 1e12 flops, 2e12 flops]}
  augmentation: {value: none}
  warmup_steps: {value: 50}
  eval_every: {value: 1000000}
  transfer: {value: digits}
  seed: {values: [0, 1]}
