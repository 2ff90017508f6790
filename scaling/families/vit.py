"""The vision transformer (Dosovitskiy et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.tokens import (
    TRANSFORMER_SPACE,
    patch_recipe,
    positions,
    transformer_layers,
)
from scaling.families.training import size_of


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    # The last three are ViT-S, ViT-B and ViT-H.
    depths = {0.25: 1, 1: 2, 4: 3, 6000: 12, 23_000: 12, 220_000: 32}
    settings = patch_recipe(budget, images, side, classes, depths, mixing_products=4.5)
    return settings | {"positions": positions(size_of(budget, images))}


FAMILY = Family(
    name="vit",
    definition="Transformer blocks on patches, with no convolution but the patch projection.",
    space=TRANSFORMER_SPACE,
    recipe=recipe,
    layers=transformer_layers,
    title="ViT",
    look=("#0072B2", "o"),
)
