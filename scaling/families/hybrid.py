"""The hybrid of Dosovitskiy et al. 2021: a ResNet's first stages, whose cells are a transformer's tokens."""

from scaling.families.convolutions import TRUNK_SPACE, WIDTH, stem_grid, trunk_layers, trunk_settings, trunk_width
from scaling.families.family import Family, Settings
from scaling.families.tokens import (
    DEPTH,
    TRANSFORMER_SPACE,
    mlp_ratio,
    positions,
    rounded_width,
    transformer_layers,
    width_for,
)
from scaling.families.training import between, flops_per_image, pooling, size_of, training_settings


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    size = size_of(budget, images)
    stride, cells = stem_grid(size, side)
    # A small network's stages end at about 4 x 4 tokens, and a large one's three at R50+ViT-B/16's 14 x 14.
    halvings = 2 if cells >= 12 else 1
    grid = cells // 2**halvings
    patch = stride * 2**halvings
    trunk = trunk_settings(size) | {"stem_stride": stride}
    trunk["stages"] = halvings + 1 if trunk["downsample"] == "stride" else halvings
    # The trunk takes over half of a small network's FLOPs, and a fifth of R50+ViT-B/16's.
    trunk_flops = flops_per_image(budget, images) * between(size, {0.25: 0.75, 1: 0.6, 4: 0.6, 28_000: 0.2})
    # The last two are the hybrids of ViT-B and ViT-L.
    depth = DEPTH.nearest(between(size, {1: 1, 4: 2, 6000: 12, 28_000: 12, 85_000: 24}))
    ratio = mlp_ratio(size)
    hidden = grid**2 * depth * (5 + 2 * ratio)
    width = rounded_width(width_for(flops_per_image(budget, images) - trunk_flops, hidden))
    shape = {
        "image_size": patch * grid,
        "patch_size": patch,
        "conv_width": trunk_width(trunk_flops, trunk, cells, 1, halvings),
        "width": width,
        "depth": depth,
        "mlp_ratio": ratio,
        "pool": pooling(grid**2 * width, classes, budget, images),
        "positions": positions(size),
    }
    return training_settings(budget, images, patch * grid) | trunk | shape


def layers(settings: Settings) -> Settings:
    """The stem and the stages together shrink the image by the patch size. The stem takes what the stages cannot."""
    stride = settings["patch_size"]
    halvings = 0
    while halvings < settings["stages"] and stride % 2 == 0 and stride >= 2 * settings["stem_stride"]:
        stride //= 2
        halvings += 1
    trunk = trunk_layers(settings | {"stem_stride": stride}, settings["conv_width"], 1, halvings)
    return transformer_layers(settings) | trunk | {"stem_stride": stride}


FAMILY = Family(
    name="hybrid",
    definition="Transformer blocks on the feature map of a ResNet's first stages.",
    space=TRANSFORMER_SPACE | TRUNK_SPACE | {"conv_width": WIDTH},
    recipe=recipe,
    layers=layers,
    title="Hybrid",
    look=("#009E73", "^"),
)
