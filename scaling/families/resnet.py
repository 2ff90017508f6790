"""The residual network (He et al. 2016)."""

import math

from scaling.families.convolutions import (
    MEDIUM_SIZE,
    PUBLISHED_SIZE,
    TRUNK_SPACE,
    WIDTH,
    stem_grid,
    trunk_layers,
    trunk_settings,
    trunk_width,
)
from scaling.families.family import Family, Settings
from scaling.families.space import Choice
from scaling.families.tokens import DEPTH, IMAGE_SIZE
from scaling.families.training import (
    DEARER_FOR_TIME,
    EFFICIENT_SIZE,
    between,
    flops_per_image,
    images_seen,
    pooling,
    quick_width,
    size_of,
    training_for_time,
    training_settings,
)

# From this size on its last cells see the whole image, so that it can average them.
_DEEP_SIZE = 2


def _halvings(grid: int, settings: Settings) -> int:
    """Every stage halves the grid, down to 2 x 2 cells. Under strides the first does not, as published."""
    halving_stages = settings["stages"] - 1 if settings["downsample"] == "stride" else settings["stages"]
    return max(0, min(halving_stages, math.ceil(math.log2(grid / 2))))


def _training(budget: float, images: int, side: int) -> Settings:
    size = size_of(budget, images)
    shared = training_settings(budget, images, side)
    if "max_shift" in shared:
        # At 32 epochs of CIFAR-10 or EuroSAT it gains a point from the customary eighth, and a ViT does not.
        shared["max_shift"] = round(min(0.125, images_seen(budget, images) / images / 256), 3)
    if not _DEEP_SIZE < size < PUBLISHED_SIZE:
        return shared
    # At 1e13 FLOPs these did a little better than the shared rules.
    return shared | {"label_smoothing": 0.2, "init": "identity"}


def _calmer(training: Settings, size: float) -> Settings:
    """At 1e13 FLOPs a lower rate and more decay do a little better, though not in the batches of a budget in time."""
    calm = between(size, {_DEEP_SIZE: 1, 3.5: 1.5, PUBLISHED_SIZE: 1})
    return training | {
        "lr": float(f"{training['lr'] / calm:.2g}"),
        "weight_decay": float(f"{min(1, training['weight_decay'] * calm**2.5):.2g}"),
    }


def _shape(budget: float, images: int, side: int, classes: int, for_time: bool) -> Settings:
    size = size_of(budget, images)
    stride, grid = stem_grid(size, side)
    # Blocks a stage. The last two are the means of ResNet-50 and ResNet152x2.
    depth = DEPTH.nearest(between(size, {20: 1, 6000: 4, 60_000: 12}))
    trunk = trunk_settings(size) | {
        "stem_stride": stride,
        "stages": 4 if grid >= 32 else 3 if grid >= 14 and size >= MEDIUM_SIZE else 2,
        "growth": 2 if for_time else round(between(size, {1: 1.8, 4: 1.7, PUBLISHED_SIZE: 2}), 1),
    }
    halvings = _halvings(grid, trunk)
    # From 1e11 to 1e13 FLOPs it is best a fifth dearer than the shared rule says.
    dearer = DEARER_FOR_TIME if for_time else between(size, {4: 1.2, PUBLISHED_SIZE: 1})
    width = trunk_width(dearer * flops_per_image(budget, images), trunk, grid, depth, halvings)
    if for_time:
        width = quick_width(width, size)
    features = math.ceil(grid / 2**halvings) ** 2 * round(width * trunk["growth"] ** (trunk["stages"] - 1))
    pool = pooling(features, classes, budget, images) if size < _DEEP_SIZE else "avg"
    return trunk | {"image_size": stride * grid, "width": width, "depth": depth, "pool": pool}


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    shape = _shape(budget, images, side, classes, for_time=False)
    return _calmer(_training(budget, images, shape["image_size"]), size_of(budget, images)) | shape


def recipe_for_time(budget: float, images: int, side: int, classes: int) -> Settings:
    """A small network gets through its FLOPs up to three times as fast with wider layers and fewer steps."""
    size = size_of(budget, images)
    if size > EFFICIENT_SIZE:
        return recipe(budget, images, side, classes)
    shape = _shape(budget, images, side, classes, for_time=True)
    return training_for_time(_training(budget, images, shape["image_size"]) | shape, size, images)


def layers(settings: Settings) -> Settings:
    halvings = _halvings(max(1, settings["image_size"] // settings["stem_stride"]), settings)
    trunk = trunk_layers(settings, settings["width"], settings["depth"], halvings)
    return trunk | {"stem_stride": settings["stem_stride"], "pool": settings["pool"]}


FAMILY = Family(
    name="resnet",
    definition="Stages of residual blocks of dense 3 x 3 and 1 x 1 convolutions, after a convolutional stem.",
    space=TRUNK_SPACE | {"image_size": IMAGE_SIZE, "width": WIDTH, "depth": DEPTH, "pool": Choice("flat", "avg")},
    recipe=recipe,
    recipe_for_time=recipe_for_time,
    layers=layers,
    title="ResNet",
    look=("#D55E00", "s"),
)
