"""What the families that work on a grid of tokens have in common."""

import math

from scaling.families.family import Settings
from scaling.families.space import Choice, Log
from scaling.families.training import between, flops_per_image, pooling, size_of, training_settings

WIDTH = Log(8, 1664, multiple_of=8)
DEPTH = Log(1, 48, multiple_of=1)
MLP_RATIO = Log(1, 8)
IMAGE_SIZE = Log(4, 512, multiple_of=1)
PATCH_SIZE = Log(1, 32, multiple_of=1)
# The keys that give a model's first step over the image. A hybrid has both, and its patch size is the one that counts.
STRIDE_KEYS = ("patch_size", "stem_stride")
TRANSFORMER_SPACE: dict[str, Log | Choice] = {
    "image_size": IMAGE_SIZE,
    "patch_size": PATCH_SIZE,
    "width": WIDTH,
    "depth": DEPTH,
    "mlp_ratio": MLP_RATIO,
    "pool": Choice("flat", "avg", "token"),
    "positions": Choice("relative", "sincos", "learned", "learned_2d", "none"),
}
# Below this patch size it is better to have fewer tokens than finer ones.
_USUAL_SMALL_STEP = 4


def fitted_grid(step: float, grid: float, side: int) -> tuple[int, int]:
    """Return a patch size or stride, and the cells a side, as near to the wanted ones as images of this side allow."""
    fitting = min(int(step), side // round(grid))
    if fitting >= min(step, _USUAL_SMALL_STEP):
        return fitting, round(grid)
    # Smaller images are taken whole, in finer steps. A step of one pixel would leave the first layer only colours.
    steps = [each for each in range(2, int(step) + 1) if side % each == 0] or [2]
    fitting = min(steps, key=lambda each: abs(math.log(side / each / grid)))
    return fitting, side // fitting


def patch_grid(size: float, side: int) -> tuple[int, int]:
    """Return the patch size and the tokens a side, which end at ViT's 16 px and 14."""
    patch = between(size, {4: 4, 2500: 16})
    return fitted_grid(round(patch), between(size, {0.02: 3, 0.25: 5, 1: 6, 4: 6.4, 2500: 14}), side)


def positions(size: float) -> str:
    """A small network has no time to learn to look nearby, and is told. A large one has ViT-S/16's plain sincos."""
    return "relative" if size < 100 else "sincos"


def mlp_ratio(size: float) -> float:
    """Return the MLP's width over the block's, in halves. It ends at the published 4."""
    return round(2 * between(size, {4: 2, 2500: 4})) / 2


def width_for(flops: float, hidden: float, outer: float = 0) -> float:
    """Return the width at which a network costs about some FLOPs to train on an image. The run's own are traced.

    Its forward multiply-adds are `hidden` times the width squared, and in its first and last layer `outer` times it.
    """
    return (math.sqrt(outer**2 + 4 * hidden * flops / 6) - outer) / (2 * hidden)


def rounded_width(width: float) -> int:
    """Return a width that splits into whole heads, and suits a GPU where it is large."""
    unit = 64 if width > 256 else 32 if width > 128 else 8
    return WIDTH.nearest(round(width / unit) * unit)


def patch_recipe(
    budget: float,
    images: int,
    side: int,
    classes: int,
    depths: dict[float, int],
    mixing_products: float,
    dearer: float = 1,
) -> Settings:
    """Return the recipe of equal blocks on patches, given their `depths` at some sizes.

    `mixing_products` is a block's multiply-adds outside its MLP, for one token, over its width squared.
    """
    size = size_of(budget, images)
    patch, grid = patch_grid(size, side)
    depth = DEPTH.nearest(between(size, dict(depths)))
    ratio = mlp_ratio(size)
    hidden = grid**2 * depth * (mixing_products + 2 * ratio)
    width = rounded_width(width_for(dearer * flops_per_image(budget, images), hidden, outer=3 * (patch * grid) ** 2))
    return training_settings(budget, images, patch * grid) | {
        "image_size": patch * grid,
        "patch_size": patch,
        "width": width,
        "depth": depth,
        "mlp_ratio": ratio,
        "pool": pooling(grid**2 * width, classes, budget, images),
    }


def heads_for(width: int) -> int:
    """Return as many heads as are about 16 wide in a narrow network, and 64 wide from ViT-S on."""
    head_width = between(width, {32: 16, 384: 64})
    divisors = [count for count in range(1, width + 1) if width % count == 0]
    return min(divisors, key=lambda count: abs(math.log(width / count / head_width)))


def mlp_size(settings: Settings) -> int:
    return settings["mlp_size"] or round(settings["mlp_ratio"] * settings["width"])


def transformer_layers(settings: Settings) -> Settings:
    return {key: settings[key] for key in ("patch_size", "width", "depth", "pool", "positions")} | {
        "heads": settings["heads"] or heads_for(settings["width"]),
        "mlp_size": mlp_size(settings),
    }
