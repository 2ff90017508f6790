"""ConvNeXt (Liu et al. 2022)."""

from functools import partial

from scaling.families.family import Family, Settings
from scaling.families.pyramids import PYRAMID_SPACE, pyramid_layers, pyramid_recipe
from scaling.families.tokens import PATCH_SIZE
from scaling.families.training import between, size_of

# Below this size, about 2e11 FLOPs, one stage with a flat head beats two narrower ones. With a pooled head it loses.
_TWO_STAGE_SIZE = 0.4


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    pyramid = partial(pyramid_recipe, budget, images, side, classes, "stem_stride", block_products=9)
    size = size_of(budget, images)
    one_stage = pyramid(one_stage=True)
    if size < _TWO_STAGE_SIZE and one_stage["pool"] == "flat":
        # On CIFAR-10, half the shared rate gains 2.6 points at 1e11 FLOPs, and loses 1.3 at 1e10.
        settings = one_stage | {"lr": round(between(size, {0.07: 0.014, 0.25: 0.007}), 4)}
    else:
        settings = pyramid()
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
