"""What ConvNeXt and Swin have in common: stages that each halve the grid and double the width."""

from scaling.errors import InputError
from scaling.families.family import Settings
from scaling.families.space import Choice, Log
from scaling.families.tokens import DEPTH, IMAGE_SIZE, WIDTH, fitted_grid, width_for
from scaling.families.training import SLOW_OUTER_RATE, between, flops_per_image, pooling, size_of, training_settings

STAGES = Log(1, 4, multiple_of=1)
PYRAMID_SPACE: dict[str, Log | Choice] = {
    "image_size": IMAGE_SIZE,
    "width": WIDTH,
    "depth": DEPTH,
    "stages": STAGES,
    "pool": Choice("flat", "avg"),
}
# Below this size, about 1e12 FLOPs, a network with a flat head gains from a lower rate in its first and last layer.
_SLOW_OUTER_SIZE = 0.9


def stage_blocks(depth: int, stages: int) -> tuple[int, ...]:
    """Return each stage's blocks. As published, the third of four has three times as many as the others."""
    return (depth, depth, 3 * depth, depth) if stages == 4 else (depth,) * stages


def _pyramid(size: float, side: int) -> tuple[int, int, int]:
    """Return the stem's stride, the cells a side after it, and the number of stages."""
    # The last stage has about 4 x 4 cells in a small network, and the published 7 x 7 in a large one.
    step, grid = fitted_grid(4, between(size, {0.02: 4, 0.25: 6, 1: 8, 4: 16, 2500: 56}), side)
    stages = 4 if grid >= 32 else 3 if grid >= 12 else 2
    return step, grid - grid % 2 ** (stages - 1), stages


def pyramid_recipe(
    budget: float, images: int, side: int, classes: int, step_key: str, block_products: float, one_stage: bool = False
) -> Settings:
    """`step_key` names the stem's stride. `block_products` is a block's multiply-adds over its width squared."""
    size = size_of(budget, images)
    if one_stage:
        step, grid = fitted_grid(4, between(size, {0.07: 3, 0.25: 5}), side)
        stages = 1
    else:
        step, grid, stages = _pyramid(size, side)
    # The last two are ConvNeXt-T and ConvNeXt-B.
    depth = DEPTH.nearest(between(size, {10: 1, 6000: 3, 20_000: 6}))
    # Every block costs the same, since its stage has a quarter of the cells at twice the width.
    products = grid**2 * (sum(stage_blocks(depth, stages)) * block_products + 2 * (stages - 1))
    width = WIDTH.nearest(width_for(flops_per_image(budget, images), products, outer=3 * (step * grid) ** 2))
    features = grid**2 * width // 2 ** (stages - 1)
    pool = pooling(features, classes, budget, images)
    training = training_settings(budget, images, step * grid)
    if pool == "flat" and size < _SLOW_OUTER_SIZE:
        training["outer_rate"] = SLOW_OUTER_RATE
    return training | {
        # With two or three times a ViT's blocks, Swin-S drops 0.3 of them and ConvNeXt-B 0.5.
        "stochastic_depth": min(0.5, 2 * training["stochastic_depth"]),
        "image_size": step * grid,
        step_key: step,
        "width": width,
        "depth": depth,
        "stages": stages,
        "pool": pool,
    }


def pyramid_layers(settings: Settings, step_key: str) -> Settings:
    grid = settings["image_size"] // settings[step_key]
    if grid < 2 ** (settings["stages"] - 1):
        raise InputError(
            f"{settings['stages']} stages halve the grid more often than its {grid} cells a side allow. "
            f"Lower stages or {step_key}."
        )
    return {
        step_key: settings[step_key],
        "width": settings["width"],
        "stages": stage_blocks(settings["depth"], settings["stages"]),
        "pool": settings["pool"],
    }
