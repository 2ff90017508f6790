"""ConvNeXt (Liu et al. 2022)."""

from functools import partial

from scaling.families.family import Family
from scaling.families.pyramids import PYRAMID_SPACE, pyramid_layers, pyramid_recipe
from scaling.families.tokens import PATCH_SIZE

FAMILY = Family(
    name="convnext",
    definition="Stages of blocks with a depthwise 7 x 7 convolution and an MLP of four times the width.",
    space=PYRAMID_SPACE | {"stem_stride": PATCH_SIZE},
    recipe=partial(pyramid_recipe, step_key="stem_stride", block_products=9),
    layers=partial(pyramid_layers, step_key="stem_stride"),
    title="ConvNeXt",
    look=("#CC79A7", "D"),
)
