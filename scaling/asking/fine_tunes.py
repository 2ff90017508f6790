"""How `ask --pretrained` fine-tunes a backbone: with which settings, and on how many images.

A variant is one combination of the settings that are tried: a learning rate, and a value from each list in `--set`.
"""

import itertools
import math
from typing import NamedTuple

from scaling.asking.backbone_prices import STEP_PASSES, Prices
from scaling.asking.question import Question
from scaling.asking.runs import Runs
from scaling.families.family import Settings
from scaling.study.journal import Place

# AdamW, with the layer-wise decay of ConvNeXt's and BEiT's fine-tuning. A recipe that `--set` names replaces it.
OPTIMIZER_SETTINGS: Settings = {"optimizer": "adamw", "weight_decay": 0.01, "layer_decay": 0.8, "schedule": "cosine"}
# A small spend tries only the first rate.
_RATES = (2e-4, 6e-4, 7e-5)
_BATCH_SIZE = 32
_STEPS_PER_WARMUP_STEP = 10
# A full fine-tune takes ten epochs, or 100 steps of the default batch if that is longer.
_FULL_EPOCHS = 10
_FULL_IMAGES = 100 * _BATCH_SIZE
# Fine-tuning is left out unless the spend affords two epochs, or 300 steps of the default batch if that is shorter.
_SHORTEST_EPOCHS = 2
_SHORTEST_IMAGES = 300 * _BATCH_SIZE
# A fine-tune that costs too much is shortened by this factor until it fits.
_SHORTENING = 0.9


class FineTuningPlan(NamedTuple):
    """The variants to train, and the number of images that each of them trains on, counting repeats."""

    variants: list[Settings]
    images: int


def _variants(question: Question, rates: tuple[float, ...]) -> list[Settings]:
    # The resolution is not varied, since a fine-tune keeps that of its probe.
    options = {key: values for key, values in question.value_lists.items() if key != "image_size"}
    if "lr" not in question.settings:
        options["lr"] = list(rates)
    return [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]


def plan_fine_tuning(runs: Runs, prices: Prices, place: Place, remaining_spend: float) -> FineTuningPlan | None:
    """Return the longest fine-tuning that leaves enough of the spend to test the best variant with fresh seeds."""
    flops_per_image = place.budget
    full_images = max(_FULL_EPOCHS * place.subset, _FULL_IMAGES)
    max_images = min(full_images, prices.images_within_budget(flops_per_image, STEP_PASSES))
    min_images = min(_SHORTEST_EPOCHS * place.subset, _SHORTEST_IMAGES)
    # The fresh seeds score the test images and the variants do not, so every run is charged for half of them.
    scored_images = runs.held_out_images("val") + runs.held_out_images("test") / 2

    def price(images: float, count: int) -> float:
        return prices.of_runs(flops_per_image, images, scored_images, STEP_PASSES, count)

    def longest_plan(rates: tuple[float, ...], seeds: int, at_least: float) -> FineTuningPlan | None:
        variants = _variants(runs.question, rates)
        images = max_images
        while images >= at_least:
            if price(images, len(variants)) + price(images, seeds) <= remaining_spend:
                return FineTuningPlan(variants, int(images))
            images *= _SHORTENING
        return None

    # Several rates at half the length are preferred to one rate at the full length.
    with_all_rates = longest_plan(_RATES, seeds=2, at_least=max(min_images, max_images / 2))
    return with_all_rates or longest_plan(_RATES[:1], seeds=1, at_least=min_images)


def fine_tune_settings(question: Question, probe: Settings, variant: Settings, images: int) -> Settings:
    """Return the settings that fine-tune a probe's backbone on about `images` images, starting from its head."""
    batch_size = (question.fixed | variant).get("batch_size", _BATCH_SIZE)
    steps = math.ceil(images / batch_size)
    defaults: Settings = {"init": "probe"}
    if "recipe" not in question.fixed:
        defaults |= OPTIMIZER_SETTINGS
    defaults |= {"batch_size": batch_size, "warmup_steps": math.ceil(steps / _STEPS_PER_WARMUP_STEP)}
    defaults = {key: value for key, value in defaults.items() if key not in question.fixed}
    return {"model": probe["model"], "image_size": probe["image_size"], "budget": f"{steps} steps"} | defaults | variant
