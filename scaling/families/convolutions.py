"""What the ResNet and the hybrid have in common: stages of residual blocks after a stem."""

from scaling.families.family import Settings
from scaling.families.space import Choice, Log
from scaling.families.tokens import PATCH_SIZE, fitted_grid, width_for
from scaling.families.training import between

WIDTH = Log(4, 1024, multiple_of=4)
TRUNK_SPACE: dict[str, Log | Choice] = {
    "stem_stride": PATCH_SIZE,
    "stages": Log(1, 5, multiple_of=1),
    "growth": Log(1, 3),
    "block": Choice("basic", "bottleneck"),
    "downsample": Choice("mixed", "max_pool", "stride"),
    "norm": Choice("batch", "group"),
}
# The published ResNets change from basic blocks to bottlenecks past 34 layers, which cost a little under this size.
PUBLISHED_SIZE = 2500
# Below this size a stem of 2 px gains 2 to 4 points on one of 4 px, on CIFAR-10 and EuroSAT. From it on, a ResNet also
# has a third stage.
MEDIUM_SIZE = 0.6

# Its width, its blocks, and the stride of the first of them.
Stage = tuple[int, int, int]


def stem_grid(size: float, side: int) -> tuple[int, int]:
    """Return the stem's stride and the cells a side after it, which end at ResNet's 4 px and 56."""
    grid = between(size, {0.01: 4, 0.07: 8, 0.4: 16, 10: 16, PUBLISHED_SIZE: 56})
    # So that the first halvings are of an even grid.
    unit = 4 if grid < 16 else 8
    # On small images, a finer grid comes from a finer stride.
    return fitted_grid(2 if size < MEDIUM_SIZE else 4, unit * round(grid / unit), side)


def trunk_settings(size: float) -> Settings:
    """A small network gains from a max-pool after a convolution on the finer grid. A large one is as published.

    That convolution costs four times a strided one, so only the first stage has it.
    """
    if size < PUBLISHED_SIZE:
        return {"block": "basic", "downsample": "mixed", "growth": 1.8, "norm": "batch"}
    return {"block": "bottleneck", "downsample": "stride", "growth": 2, "norm": "batch"}


def _strides(stages: int, halvings: int) -> list[int]:
    return [1] * (stages - halvings) + [2] * halvings


def _stem_channels(width: int, stride: int) -> int:
    """Half of the directions of a patch hold nearly all of its variance, and the next layer is the dearest."""
    return max(6, min(width, 3 * stride**2) // 2)


def trunk_layers(settings: Settings, width: int, depth: int, halvings: int) -> Settings:
    """Return the fields of a trunk whose last `halvings` stages halve the grid."""
    strides = _strides(settings["stages"], halvings)
    widths = [WIDTH.nearest(width * settings["growth"] ** stage) for stage in range(len(strides))]
    stages = tuple((stage_width, depth, stride) for stage_width, stride in zip(widths, strides, strict=True))
    return {key: settings[key] for key in ("block", "downsample", "norm")} | {
        "conv_width": _stem_channels(width, settings["stem_stride"]),
        "linear_stem": True,
        "conv_stages": stages,
    }


def trunk_width(flops: float, settings: Settings, grid: int, depth: int, halvings: int) -> int:
    """Return the first width at which a trunk costs about some FLOPs to train on an image."""
    products = 0.0
    # The stem's channels over the first width, roughly.
    before = 0.2 if settings["stem_stride"] < 4 else 0.5
    for stage, stride in enumerate(_strides(settings["stages"], halvings)):
        width = settings["growth"] ** stage
        cells = (grid / stride) ** 2
        if settings["block"] == "bottleneck":
            products += cells * width**2 * (17 * depth + 12)
        else:
            pools = settings["downsample"] == "max_pool" or (settings["downsample"] == "mixed" and not stage)
            first_cells = grid**2 if pools else cells
            products += 9 * (first_cells * before * width + cells * width**2 * (2 * depth - 1))
        grid //= stride
        before = width
    return WIDTH.nearest(width_for(flops, products))
