"""ConvNeXt (Liu et al. 2022)."""

from functools import partial

from scaling.families.family import Family, Settings
from scaling.families.pyramids import PYRAMID_SPACE, pyramid_layers, pyramid_recipe
from scaling.families.tokens import PATCH_SIZE


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    settings = pyramid_recipe(budget, images, side, classes, "stem_stride", block_products=9)
    # A random 7 x 7 filter scrambles a small grid. With four stages the blocks start switched off, as published.
    return settings | {"init": "identity" if settings["stages"] < 4 else "random"}


FAMILY = Family(
    name="convnext",
    definition="Stages of blocks with a depthwise 7 x 7 convolution and an MLP of four times the width.",
    space=PYRAMID_SPACE | {"stem_stride": PATCH_SIZE},
    recipe=recipe,
    layers=partial(pyramid_layers, step_key="stem_stride"),
    title="ConvNeXt",
    look=("#CC79A7", "D"),
)
