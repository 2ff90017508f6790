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
  model: {values: [vit, resnet]}
  subset: {values: [300, 3k, 100k]}
  budget: {value: 4e11 flops}
  eval_every: {value: 1000}
