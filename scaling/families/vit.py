"""The vision transformer (Dosovitskiy et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.tokens import (
    TRANSFORMER_SPACE,
    patch_recipe,
    positions,
    transformer_layers,
)
from scaling.families.training import DEARER_FOR_TIME, EFFICIENT_SIZE, in_larger_batches, size_of

# Blocks by size. The last three are ViT-S, ViT-B and ViT-H.
_DEPTHS = {0.25: 1, 1: 2, 4: 3, 6000: 12, 23_000: 12, 220_000: 32}
_DEPTHS_FOR_TIME = {0.25: 1, 1: 2, 4: 2, EFFICIENT_SIZE: 4}
# A block's four projections, and a little for attention itself.
_MIXING_PRODUCTS = 4.5


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    settings = patch_recipe(budget, images, side, classes, _DEPTHS, _MIXING_PRODUCTS)
    return settings | {"positions": positions(size_of(budget, images))}


def recipe_for_time(budget: float, images: int, side: int, classes: int) -> Settings:
    """A small ViT gets through its FLOPs half as fast again with wider and fewer blocks, and fewer steps."""
    size = size_of(budget, images)
    if size > EFFICIENT_SIZE:
        return recipe(budget, images, side, classes)
    settings = patch_recipe(budget, images, side, classes, _DEPTHS_FOR_TIME, _MIXING_PRODUCTS, DEARER_FOR_TIME)
    return in_larger_batches(settings, images) | {"positions": positions(size), "init": "identity"}


FAMILY = Family(
    name="vit",
    definition="Transformer blocks on patches, with no convolution but the patch projection.",
    space=TRANSFORMER_SPACE,
    recipe=recipe,
    recipe_for_time=recipe_for_time,
    layers=transformer_layers,
    title="ViT",
    look=("#0072B2", "o"),
)
