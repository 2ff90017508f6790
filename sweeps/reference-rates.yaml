# scaling run reference-rates --out studies/reference-rates
# 105 runs, 1.22e14 FLOPs
#
# Where the rates of analysis/fashion-mnist.csv come from: the same seven for every model, judged on validation data,
# with a seed that the study does not use.
name: reference-rates
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/reference-rates, --params, "${args_json_file}"]
parameters:
  data: {value: fashion-mnist}
  sized:
    values:
      - {model: ViT-nano, budget: 5e11 flops}
      - {model: BiT-nano, budget: 5e11 flops}
      - {model: Hybrid-nano, budget: 5e11 flops}
      - {model: ViT-micro, budget: 1e12 flops}
      - {model: BiT-micro, budget: 1e12 flops}
      - {model: Hybrid-micro, budget: 1e12 flops}
      - {model: ViT-mini, budget: 2e12 flops}
      - {model: BiT-mini, budget: 2e12 flops}
      - {model: Hybrid-mini, budget: 2e12 flops}
  patch_size: {values: [7, 14]}
  augmentation: {value: none}
  warmup_steps: {value: 50}
  eval_every: {value: 1000000}
  max_test_images: {value: 0}
  lr: {values: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2, 1.0e-1]}
  seed: {value: 100}
