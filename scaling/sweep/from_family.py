"""The settings of a run whose model is a family. The family's recipe fills in what the sweep leaves out."""

import json
import math
from collections.abc import Mapping
from typing import Any

from scipy.optimize import brentq

from scaling.errors import InputError, listed, shown
from scaling.families.family import Family, Settings
from scaling.families.space import Choice
from scaling.families.tokens import STRIDE_KEYS
from scaling.families.training import batch_size, images_seen, training_settings
from scaling.models.other_families import divisors
from scaling.study.config import RunConfig, parse_config
from scaling.study.units import Budget, parse_budget

# These belong to the recipe's optimiser, and would be wrong or refused under another.
_OPTIMIZER_KEYS = ("optimizer_args", "momentum")
# These belong to the recipe's augmentation.
_AUGMENTATION_KEYS = ("max_shift", "mixup")
# The bracket for the root finder, wider than any real budget.
_MIN_FLOPS = 1e6
_MAX_FLOPS = 1e30


def flops_for(budget: Budget, images: int, batch: int | None) -> float:
    """Convert a budget in images, epochs or steps to the FLOPs at which the recipes would train for that long."""
    amount = float(budget.amount)
    if budget.unit == "flops":
        return min(max(amount, _MIN_FLOPS), _MAX_FLOPS)

    def excess(log_flops: float) -> float:
        flops = math.exp(log_flops)
        images_per_unit = {"images": 1, "epochs": images, "steps": batch or batch_size(flops, images)}[budget.unit]
        return images_seen(flops, images) / images_per_unit - amount

    low = math.log(_MIN_FLOPS)
    high = math.log(_MAX_FLOPS)
    if excess(low) >= 0:
        return _MIN_FLOPS
    if excess(high) <= 0:
        return _MAX_FLOPS
    # Rounded, so that no run's id hangs on the solver's last digits.
    return float(f"{math.exp(brentq(excess, low, high)):.3g}")


def _fitted_together(recipe: Settings, config: RunConfig) -> Settings:
    """If the sweep sets only one of the image size and the patch size (or stride), adjust the other to fit it."""
    key = next((key for key in STRIDE_KEYS if key in recipe), None)
    if key is None or "image_size" not in recipe:
        return recipe
    stride = getattr(config, key)
    if config.image_size and not stride:
        scaled_stride = recipe[key] * config.image_size / recipe["image_size"]
        nearest = min(divisors(config.image_size), key=lambda divisor: abs(math.log(divisor / scaled_stride)))
        return recipe | {key: nearest}
    if stride and not config.image_size:
        patches_per_side = max(2, round(recipe["image_size"] / stride))
        return recipe | {"image_size": stride * patches_per_side}
    return recipe


def with_recipe(
    family: Family, settings: Mapping[str, Any], flops: float, images: int, side: int, classes: int
) -> RunConfig:
    """Return a run's config, for `flops` of training on `images` images whose side is `side` pixels."""
    config = parse_config(settings)
    side = config.image_size or side
    is_timed = parse_budget(config.budget).unit == "seconds"
    rules = family.recipe_for_time if is_timed and family.recipe_for_time else family.recipe
    recipe = rules(flops, images, side, classes)
    # Whitening sets the first convolution. Only a family that is built from our `layers` is sure to begin with one.
    shared = training_settings(flops, images, recipe.get("image_size", side)) | {"whiten": bool(family.layers)}
    recipe = _fitted_together(shared | recipe, config)
    if "optimizer" in settings and config.optimizer != recipe["optimizer"]:
        recipe = {key: value for key, value in recipe.items() if key not in _OPTIMIZER_KEYS}
    if "augmentation" in settings:
        recipe = {key: value for key, value in recipe.items() if key not in _AUGMENTATION_KEYS}
    if family.layers:
        for key, values in family.space.items():
            if isinstance(values, Choice) and key in settings and getattr(config, key) not in values:
                raise InputError(f"{family.name} has no {key} {shown(settings[key])}. Use {listed(values.values)}.")
        return parse_config(recipe | dict(settings))
    # A network of the user's takes the keys of its space as arguments.
    merged = recipe | dict(settings)
    space_arguments = {key: merged.pop(key) for key in family.space if key in merged and key != "image_size"}
    stated_arguments = json.loads(parse_config(merged).model_args or "{}")
    return parse_config(merged | {"model_args": space_arguments | stated_arguments})
