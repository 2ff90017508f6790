# As trained by commit 801ef3c. results.csv has its scores. In study/, each longer run was stopped at step 18.
parameters:
  data: {value: digits}
  width: {value: 8}
  case:
    values:
      - {model: ViT-nano, patch_size: 4, optimizer: sgd, lr: 0.1, weight_decay: 0, weight_average: 0.8, dropout: 0.1}
      - {model: BiT-nano, optimizer: sgd, lr: 0.1, weight_decay: 0, early_stopping: true, subset: 300}
      - {model: Hybrid-nano, patch_size: 4, lr: 1.0e-2, label_smoothing: 0.1}
  budget: {values: [10 steps, 20 steps]}
  batch_size: {value: 16}
  warmup_steps: {value: 2}
  eval_every: {value: 6}
  log_every: {value: 4}
