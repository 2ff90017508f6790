"""The vision transformer (Dosovitskiy et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.tokens import (
    DEPTH,
    TRANSFORMER_SPACE,
    mlp_ratio,
    patch_grid,
    positions,
    rounded_width,
    transformer_layers,
    width_for,
)
from scaling.families.training import between, flops_per_image, pooling, size_of, training_settings


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    size = size_of(budget, images)
    patch, grid = patch_grid(size, side)
    # The last three are ViT-S, ViT-B and ViT-H.
    depth = DEPTH.nearest(between(size, {0.25: 1, 1: 2, 4: 3, 6000: 12, 23_000: 12, 220_000: 32}))
    ratio = mlp_ratio(size)
    hidden = grid**2 * depth * (4.5 + 2 * ratio)
    width = rounded_width(width_for(flops_per_image(budget, images), hidden, outer=3 * (patch * grid) ** 2))
    return training_settings(budget, images, patch * grid) | {
        "image_size": patch * grid,
        "patch_size": patch,
        "width": width,
        "depth": depth,
        "mlp_ratio": ratio,
        "pool": pooling(grid**2 * width, classes, size, images),
        "positions": positions(size),
    }


FAMILY = Family(
    name="vit",
    definition="Transformer blocks on patches, with no convolution but the patch projection.",
    space=TRANSFORMER_SPACE,
    recipe=recipe,
    layers=transformer_layers,
    title="ViT",
    look=("#0072B2", "o"),
)
