"""The residual network (He et al. 2016)."""

import math

from scaling.families.convolutions import TRUNK_SPACE, WIDTH, stem_grid, trunk_layers, trunk_settings, trunk_width
from scaling.families.family import Family, Settings
from scaling.families.space import Choice
from scaling.families.tokens import DEPTH, IMAGE_SIZE
from scaling.families.training import between, flops_per_image, pooling, size_of, training_settings


def _halvings(grid: int, settings: Settings) -> int:
    """Every stage halves the grid, down to 2 x 2 cells. Under strides the first does not, as published."""
    halving_stages = settings["stages"] - 1 if settings["downsample"] == "stride" else settings["stages"]
    return max(0, min(halving_stages, math.ceil(math.log2(grid / 2))))


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    size = size_of(budget, images)
    stride, grid = stem_grid(size, side)
    # Blocks a stage. The last two are the means of ResNet-50 and ResNet152x2.
    depth = DEPTH.nearest(between(size, {20: 1, 6000: 4, 60_000: 12}))
    trunk = trunk_settings(size) | {"stem_stride": stride, "stages": 4 if grid >= 32 else 3 if grid >= 14 else 2}
    halvings = _halvings(grid, trunk)
    width = trunk_width(flops_per_image(budget, images), trunk, grid, depth, halvings)
    features = math.ceil(grid / 2**halvings) ** 2 * round(width * trunk["growth"] ** (trunk["stages"] - 1))
    shape = {"image_size": stride * grid, "width": width, "depth": depth}
    return training_settings(budget, images, stride * grid) | trunk | shape | {"pool": pooling(features, classes, size)}


def layers(settings: Settings) -> Settings:
    halvings = _halvings(max(1, settings["image_size"] // settings["stem_stride"]), settings)
    trunk = trunk_layers(settings, settings["width"], settings["depth"], halvings)
    return trunk | {"stem_stride": settings["stem_stride"], "pool": settings["pool"]}


FAMILY = Family(
    name="resnet",
    definition="Stages of residual blocks of dense 3 x 3 and 1 x 1 convolutions, after a convolutional stem.",
    space=TRUNK_SPACE | {"image_size": IMAGE_SIZE, "width": WIDTH, "depth": DEPTH, "pool": Choice("flat", "avg")},
    recipe=recipe,
    layers=layers,
    title="ResNet",
    look=("#D55E00", "s"),
)
