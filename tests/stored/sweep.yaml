# The sweep behind format-1/study, whose longer run was stopped at step 18. Its data is format-1/pack.
parameters:
  model: {value: Hybrid-nano}
  width: {value: 8}
  budget: {values: [10 steps, 20 steps]}
  batch_size: {value: 8}
  warmup_steps: {value: 2}
  lr: {value: 1.0e-2}
  log_every: {value: 2}
