"""The vision transformer (Dosovitskiy et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.tokens import (
    TRANSFORMER_SPACE,
    patch_recipe,
    positions,
    transformer_layers,
)
from scaling.families.training import DEARER_FOR_TIME, EFFICIENT_SIZE, SLOW_OUTER_RATE, in_larger_batches, size_of

# Blocks by size. The last three are ViT-S, ViT-B and ViT-H.
_DEPTHS = {0.25: 1, 1: 2, 4: 3, 6000: 12, 23_000: 12, 220_000: 32}
# Under a budget in time. Measured on CIFAR-10 on a CPU: at 23 seconds wide blocks in large batches gain a point, and at
# 130 seconds a third block, a shift of one pixel and slower outer layers gain more.
_DEPTHS_FOR_TIME = {0.25: 1, 1: 2, 2: 3, EFFICIENT_SIZE: 4}
_DEEPER_FROM_SIZE = 1.5
# A block's four projections, and a little for attention itself.
_MIXING_PRODUCTS = 4.5


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    settings = patch_recipe(budget, images, side, classes, _DEPTHS, _MIXING_PRODUCTS)
    return settings | {"positions": positions(size_of(budget, images))}


def recipe_for_time(budget: float, images: int, side: int, classes: int) -> Settings:
    """A small ViT gets through its FLOPs faster with wider blocks, and so fewer steps."""
    size = size_of(budget, images)
    if size > EFFICIENT_SIZE:
        return recipe(budget, images, side, classes)
    settings = patch_recipe(budget, images, side, classes, _DEPTHS_FOR_TIME, _MIXING_PRODUCTS, DEARER_FOR_TIME)
    settings |= {"positions": positions(size), "init": "identity"}
    if size < _DEEPER_FROM_SIZE:
        return in_larger_batches(settings, images)
    if settings["augmentation"] == "flip":
        settings |= {"augmentation": "pad_crop", "max_shift": round(1 / settings["image_size"], 3)}
    return settings | {"outer_rate": SLOW_OUTER_RATE}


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
