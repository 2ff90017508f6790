"""The vision transformer (Dosovitskiy et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.tokens import (
    TRANSFORMER_SPACE,
    patch_recipe,
    positions,
    transformer_layers,
)
from scaling.families.training import (
    DEARER_FOR_TIME,
    EFFICIENT_SIZE,
    FIVE_ITERATIONS,
    MINUTES_SIZE,
    SLOW_OUTER_RATE,
    pooling,
    quick_width,
    size_of,
    training_for_time,
)

# Blocks by size. The last three are ViT-S, ViT-B and ViT-H.
_DEPTHS = {0.25: 1, 1: 2, 4: 3, 6000: 12, 23_000: 12, 220_000: 32}
# Under a budget in time. Measured on CIFAR-10 on a CPU: at 23 seconds wide blocks in large batches gain a point, and at
# 130 seconds a third block, slower outer layers and all of Muon's iterations gain more.
_DEPTHS_FOR_TIME = {0.25: 1, 1: 2, 2: 3, EFFICIENT_SIZE: 4}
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
    if size >= MINUTES_SIZE:
        width = quick_width(settings["width"], size)
        tokens = (settings["image_size"] // settings["patch_size"]) ** 2
        pool = pooling(tokens * width, classes, budget, images)
        settings |= {"width": width, "pool": pool, "outer_rate": SLOW_OUTER_RATE, "optimizer_args": FIVE_ITERATIONS}
    return training_for_time(settings, size, images)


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
