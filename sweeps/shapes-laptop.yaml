# scaling run shapes-laptop --out studies/shapes-laptop
# 6 runs, 2.4e12 FLOPs
#
# More data keeps helping on the synthetic `shapes`: one budget, three subsets.
name: shapes-laptop
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/shapes-laptop, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  augmentation: {value: flip}
  mirror: {value: auto}
  tuned:
    values:
      - {model: ViT-nano, lr: 3.0e-3}
      - {model: BiT-nano, lr: 3.0e-2}
  subset: {values: [300, 3k, 100k]}
  budget: {value: 4e11 flops}
  eval_every: {value: 1000}
