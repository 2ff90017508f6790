# scaling run figure4 --out studies/figure4
# 24 runs, 6.67e21 FLOPs
#
# The paper's Figure 4: the same settings on every subset, with early stopping. The paper does not say whether it
# held steps or epochs fixed; this holds steps, at 7 epochs of the whole. ViT-b has no row in Table 3, so all
# settings are written out.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: figure4
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure4, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  tuned:
    values:
      - {model: ViT-b/32, lr: 8.0e-4}
      - {model: ViT-B/32, lr: 8.0e-4}
      - {model: ViT-L/32, lr: 6.0e-4}
      - {model: ViT-L/16, lr: 4.0e-4}
      - {model: ResNet50x1, lr: 1.0e-3}
      - {model: ResNet152x2, lr: 6.0e-4}
  subset: {values: [10M, 30M, 100M, all]}
  budget: {value: 2.1B images}
  image_size: {value: 224}
  pre_logits: {value: true}
  loss: {value: sigmoid}
  head_bias: {value: -10}
  batch_size: {value: 4096}
  schedule: {value: linear}
  warmup_steps: {value: 10000}
  clip_norm: {value: 0}
  precision: {value: bf16}
  early_stopping: {value: true}
  eval_every: {value: 10000}
  transfer: {value: suite}
  probe_in_training: {value: true}
  log_every: {value: 100}
