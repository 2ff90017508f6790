# Five tries by hand to beat each family's pick at 1e12 FLOPs, written after reading the search's validation scores.
# Each changes what the search left alone, or several settings at once. The family's recipe gives the rest.
parameters:
  data: {value: cifar10-jpeg}
  budget: {value: 1e12 flops}
  try:
    values:
      - {model: vit, width: 32, depth: 2, init: identity}
      - {model: vit, width: 24, depth: 3, init: identity, lr: 0.01}
      - {model: vit, width: 32, depth: 3, image_size: 25, patch_size: 5, init: identity}
      - {model: vit, width: 32, depth: 2, heads: 4, mlp_ratio: 1.5, batch_size: 128, lr: 0.02, weight_decay: 0.2, init: identity}
      - {model: vit, width: 24, depth: 2, image_size: 32, patch_size: 4, init: identity}
      - {model: hybrid, width: 24, batch_size: 128, lr: 0.026, weight_decay: 0.25, init: identity}
      - {model: hybrid, width: 32, depth: 2, init: identity}
      - {model: hybrid, width: 32, conv_width: 16, mlp_ratio: 1, lr: 0.016, weight_decay: 0.2, init: identity}
      - {model: hybrid, width: 32, conv_width: 20, growth: 1.6, lr: 0.016, weight_decay: 0.2, label_smoothing: 0.2}
      - {model: hybrid, width: 32, downsample: max_pool, batch_size: 128, lr: 0.02, weight_decay: 0.25}
      - {model: resnet, init: identity}
      - {model: resnet, width: 16, growth: 2, init: identity, label_smoothing: 0.2, weight_decay: 0.15}
      - {model: resnet, width: 16, growth: 2, downsample: max_pool, init: identity}
      - {model: resnet, width: 16, batch_size: 128, lr: 0.02, weight_decay: 0.25, init: identity}
      - {model: resnet, width: 24, stages: 2, init: identity, weight_decay: 0.15}
      - {model: convnext, width: 16, depth: 2}
      - {model: convnext, width: 16, stages: 3}
      - {model: convnext, width: 16, image_size: 30, stem_stride: 3}
      - {model: convnext, width: 24, batch_size: 128, lr: 0.016, weight_decay: 0.2}
      - {model: convnext, width: 24, image_size: 24, stem_stride: 3, lr: 0.01}
