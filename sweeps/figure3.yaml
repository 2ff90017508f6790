# scaling run figure3 --out studies/figure3
# 21 runs, 7.12e21 FLOPs
#
# The paper's Figure 3: five ViTs and two BiTs on data of the size of ImageNet, ImageNet-21k and JFT-300M, each
# with Table 3's epochs and regularisation for that size. The shares are of `shapes`' 300M images. The BiTs, which
# Table 3 lists for JFT-300M alone, keep their rates.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: figure3
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure3, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  recipe: {value: paper}
  precision: {value: bf16}
  log_every: {value: 100}
  model: {values: [ViT-B/32, ViT-B/16, ViT-L/32, ViT-L/16, ViT-H/14, ResNet50x1, ResNet152x2]}
  amount:
    values:
      - {subset: 0.43%, budget: 300 epochs, schedule: cosine, weight_decay: 0.3, dropout: 0.1, clip_norm: 1}
      - {subset: 4.7%, budget: 90 epochs, weight_decay: 0.03, dropout: 0.1}
      - {subset: all, budget: 7 epochs}
