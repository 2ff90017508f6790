# scaling run figure5 --out studies/figure5
# 18 runs, 1.57e22 FLOPs
#
# The paper's Figure 5: the 18 runs of Table 6, with the settings of Table 3.
# JFT-300M is private, so the synthetic `shapes` stands in for it. For real images, add --set data=PATH.
name: figure5
method: grid
metric: {name: val/accuracy, goal: maximize}
command: [scaling, train, --out, studies/figure5, --params, "${args_json_file}"]
parameters:
  data: {value: shapes}
  recipe: {value: paper}
  precision: {value: bf16}
  log_every: {value: 100}
  run:
    values:
      - {model: ViT-B/32, budget: 7 epochs}
      - {model: ViT-B/16, budget: 7 epochs}
      - {model: ViT-L/32, budget: 7 epochs}
      - {model: ViT-L/16, budget: 7 epochs}
      - {model: ViT-L/16, budget: 14 epochs}
      - {model: ViT-H/14, budget: 14 epochs}
      - {model: ResNet50x1, budget: 7 epochs}
      - {model: ResNet50x2, budget: 7 epochs}
      - {model: ResNet101x1, budget: 7 epochs}
      - {model: ResNet152x1, budget: 7 epochs}
      - {model: ResNet152x2, budget: 7 epochs}
      - {model: ResNet152x2, budget: 14 epochs}
      - {model: ResNet200x3, budget: 14 epochs}
      - {model: R50x1+ViT-B/32, budget: 7 epochs}
      - {model: R50x1+ViT-B/16, budget: 7 epochs}
      - {model: R50x1+ViT-L/32, budget: 7 epochs}
      - {model: R50x1+ViT-L/16, budget: 7 epochs}
      - {model: R50x1+ViT-L/16, budget: 14 epochs}
