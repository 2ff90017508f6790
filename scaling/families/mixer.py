"""The MLP-Mixer (Tolstikhin et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.space import Choice
from scaling.families.tokens import DEPTH, TRANSFORMER_SPACE, mlp_ratio, mlp_size, patch_grid, rounded_width, width_for
from scaling.families.training import between, flops_per_image, pooling, size_of, training_settings


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    size = size_of(budget, images)
    patch, grid = patch_grid(size, side)
    # The last three are Mixer-S, Mixer-B and Mixer-L.
    depth = DEPTH.nearest(between(size, {0.25: 1, 1: 2, 4: 3, 5000: 8, 17_000: 12, 59_000: 24}))
    ratio = mlp_ratio(size)
    hidden = grid**2 * depth * (1 + 2 * ratio)
    width = rounded_width(width_for(flops_per_image(budget, images), hidden, outer=3 * (patch * grid) ** 2))
    return training_settings(budget, images, patch * grid) | {
        "image_size": patch * grid,
        "patch_size": patch,
        "width": width,
        "depth": depth,
        "mlp_ratio": ratio,
        "pool": pooling(grid**2 * width, classes, size, images),
    }


def layers(settings: Settings) -> Settings:
    return {key: settings[key] for key in ("patch_size", "width", "depth", "pool")} | {"mlp_size": mlp_size(settings)}


FAMILY = Family(
    name="mixer",
    definition="Blocks of two MLPs on patches, one across the tokens and one across the channels.",
    space={key: values for key, values in TRANSFORMER_SPACE.items() if key != "positions"}
    | {"pool": Choice("flat", "avg")},
    recipe=recipe,
    layers=layers,
    title="Mixer",
    look=("#E69F00", "P"),
)
