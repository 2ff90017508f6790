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
_FEWEST_FLOPS = 1e6
_MOST_FLOPS = 1e30


def flops_for(budget: Budget, images: int, batch: int | None) -> float:
    """Convert a budget in images, epochs or steps to the FLOPs at which the recipes would train for that long."""
    amount = float(budget.amount)
    if budget.unit == "flops":
        return min(max(amount, _FEWEST_FLOPS), _MOST_FLOPS)

    def excess(log_flops: float) -> float:
        flops = math.exp(log_flops)
        unit = {"images": 1, "epochs": images, "steps": batch or batch_size(flops, images)}[budget.unit]
        return images_seen(flops, images) / unit - amount

    low = math.log(_FEWEST_FLOPS)
    high = math.log(_MOST_FLOPS)
    if excess(low) >= 0:
        return _FEWEST_FLOPS
    if excess(high) <= 0:
        return _MOST_FLOPS
    # Rounded, so that no run's id hangs on the solver's last digits.
    return float(f"{math.exp(brentq(excess, low, high)):.3g}")


def _fitted_together(recipe: Settings, config: RunConfig) -> Settings:
    """If the sweep sets only one of the image size and the patch size (or stride), adjust the other to fit it."""
    key = next((key for key in STRIDE_KEYS if key in recipe), None)
    if key is None or "image_size" not in recipe:
        return recipe
    stride = getattr(config, key)
    if config.image_size and not stride:
        wanted = recipe[key] * config.image_size / recipe["image_size"]
        return recipe | {key: min(divisors(config.image_size), key=lambda divisor: abs(math.log(divisor / wanted)))}
    if stride and not config.image_size:
        return recipe | {"image_size": stride * max(2, round(recipe["image_size"] / stride))}
    return recipe


def with_recipe(
    family: Family, settings: Mapping[str, Any], flops: float, images: int, side: int, classes: int
) -> RunConfig:
    """Return a run's config. `side` is that of the data's images."""
    config = parse_config(settings)
    side = config.image_size or side
    is_timed = parse_budget(config.budget).unit == "seconds"
    rules = family.recipe_for_time if is_timed and family.recipe_for_time else family.recipe
    recipe = rules(flops, images, side, classes)
    # A user's network need not begin with a convolution.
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
    arguments = {key: merged.pop(key) for key in family.space if key in merged and key != "image_size"}
    return parse_config(merged | {"model_args": arguments | json.loads(parse_config(merged).model_args or "{}")})
