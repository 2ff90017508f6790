# scaling run reference-data --out studies/fashion-mnist
# 54 runs, 2.07e13 FLOPs
#
# Part of analysis/fashion-mnist.csv: the middle size on subsets, at the patch size that validates best there.
# Each model's rate is its best of seven on validation data, from reference-rates.
name: reference-data
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/fashion-mnist, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist}
  tuned:
    values:
      - {model: ViT-micro, patch_size: 14, lr: 1.0e-3}
      - {model: BiT-micro, lr: 3.0e-3}
      - {model: Hybrid-micro, patch_size: 14, lr: 3.0e-3}
  subset: {values: [500, 2k, 10k]}
  budget: {values: [2.5e11 flops, 5e11 flops, 1e12 flops]}
  augmentation: {value: none}
  warmup_steps: {value: 50}
  eval_every: {value: 1000000}
  transfer: {value: digits}
  seed: {values: [0, 1]}
