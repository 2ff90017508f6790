"""The Swin transformer (Liu et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.pyramids import PYRAMID_SPACE, pyramid_layers, pyramid_recipe
from scaling.families.tokens import MLP_RATIO, PATCH_SIZE, heads_for, mlp_ratio, mlp_size
from scaling.families.training import size_of


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    ratio = mlp_ratio(size_of(budget, images))
    return pyramid_recipe(budget, images, side, classes, "patch_size", 5 + 2 * ratio) | {"mlp_ratio": ratio}


def layers(settings: Settings) -> Settings:
    return pyramid_layers(settings, "patch_size") | {
        "heads": settings["heads"] or heads_for(settings["width"]),
        "mlp_size": mlp_size(settings),
    }


FAMILY = Family(
    name="swin",
    definition="Stages of transformer blocks that attend within windows, which shift in every second block.",
    space=PYRAMID_SPACE | {"patch_size": PATCH_SIZE, "mlp_ratio": MLP_RATIO},
    recipe=recipe,
    layers=layers,
    title="Swin",
    look=("#56B4E9", "v"),
)
