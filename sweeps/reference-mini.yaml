# scaling run reference-mini --out studies/fashion-mnist
# 30 runs, 4.6e13 FLOPs
#
# Part of analysis/fashion-mnist.csv: the largest models, at the budgets that take them past their warm-up.
# Each model's rate is its best of seven on validation data, from reference-rates.
name: reference-mini
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/fashion-mnist, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist}
  tuned:
    values:
      - {model: ViT-mini, patch_size: 7, lr: 1.0e-3}
      - {model: ViT-mini, patch_size: 14, lr: 3.0e-4}
      - {model: BiT-mini, lr: 1.0e-2}
      - {model: Hybrid-mini, patch_size: 7, lr: 1.0e-3}
      - {model: Hybrid-mini, patch_size: 14, lr: 1.0e-3}
  budget: {values: [1e12 flops, 2e12 flops, 4e12 flops]}
  augmentation: {value: none}
  warmup_steps: {value: 50}
  eval_every: {value: 1000000}
  transfer: {value: digits}
  seed: {values: [0, 1]}
