"""The MLP-Mixer (Tolstikhin et al. 2021)."""

from scaling.families.family import Family, Settings
from scaling.families.space import Choice
from scaling.families.tokens import (
    TRANSFORMER_SPACE,
    mlp_size,
    patch_recipe,
)


def recipe(budget: float, images: int, side: int, classes: int) -> Settings:
    # The last three are Mixer-S, Mixer-B and Mixer-L.
    depths = {0.25: 1, 1: 2, 4: 3, 5000: 8, 17_000: 12, 59_000: 24}
    return patch_recipe(budget, images, side, classes, depths, mixing_products=1)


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
