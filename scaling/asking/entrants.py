"""An entrant is one of the things compared: a family, a user's function, a named model or a pretrained one.

Each has a space of settings that the search may vary, and at each place a start, the settings that it tries first.
"""

import json
import math
from collections.abc import Callable
from functools import cache

from scaling.asking.runs import Runs, settings_id
from scaling.asking.score import Score
from scaling.asking.spaces import function_sizes, search_space, value_in
from scaling.errors import InputError, located
from scaling.families import find_family, resnet
from scaling.families.family import Settings
from scaling.families.space import Log
from scaling.families.tokens import STRIDE_KEYS
from scaling.families.training import SMALL_MUON, images_seen, training_settings
from scaling.models.other_families import divisors
from scaling.optimize.steps import is_ordered, stepped, steps_between
from scaling.study.augmentations import AUGMENTATIONS, with_mirror
from scaling.study.journal import Place, Trial
from scaling.study.recipes import recipe_for_family, recipe_settings
from scaling.study.run import Run

_OTHER_NAMES = {"bit": "resnet", "cnn": "resnet", "mlp-mixer": "mixer"}
# What experts change first. A family is not tuned until each of these that it has was tried at another value.
_MAIN_KEYS = (
    "optimizer",
    "freeze",
    "image_size",
    "pool",
    *STRIDE_KEYS,
    "depth",
    "augmentation",
    "weight_decay",
    "batch_size",
    "label_smoothing",
)
# A shorter run is mostly warm-up and cooldown.
FEWEST_STEPS = 12
# One pixel of 24, for a search that turns shifts on.
_FIRST_SHIFT = 0.042
# Rules of thumb. A pretrained model has few steps, and so a small batch.
_PRETRAINED: Settings = {"batch_size": 16, "warmup_steps": 5, "weight_decay": 0.01, "optimizer": "adamw"}
_PROBE = {"freeze": "body", "lr": 0.01, "layer_decay": 1.0}
_FINE_TUNE = {"freeze": "none", "lr": 0.001, "layer_decay": 0.75}
# A pretrained model's resolution is set so that the budget buys two epochs, or 300 steps if that is fewer.
_PRETRAINED_EPOCHS = 2
_MOST_PRETRAINED_STEPS = 300
# A smaller budget gets the recipe of this one.
_LEAST_RECIPE_FLOPS = 1e6
# While a model is resized, sizes that cannot be built are skipped, up to this many steps from the best so far.
_MOST_SKIPPED_STEPS = 3


def _nearest(options: list[float], value: float) -> float:
    """Return the option with the least relative difference from a value. Either may be zero."""
    return min(options, key=lambda option: abs(option - value) / (abs(option) + abs(value) or 1))


class Entrant:
    """One entry of `--models`. `main_keys` must be tried before it counts as tuned, and `size_key` sets its size.

    `latency` gives the seconds that a run's network takes for an image.
    """

    def __init__(self, model: str, runs: Runs, score: Score, latency: Callable[[Run], float]) -> None:
        self.runs = runs
        self._score = score
        self._latency = latency
        self.model = _OTHER_NAMES.get(model.lower(), model)
        self.model_keys: Settings = {"model": self.model}
        if score.wants_balance and "balance_classes" not in runs.question.settings:
            self.model_keys["balance_classes"] = True
        with located(f"--models {model}"):
            self.family = runs.resolve.family(self.model)
            # A short run, for what does not depend on the budget.
            self.sample = runs.estimate(self._keys(self._first_values()) | {"budget": "1000 steps"})
            self.space = search_space(self.model, self.sample, runs, self.named_recipe())
        self.name = self.sample.config.family or self.sample.architecture.family
        users_keys = [key for key in self.space if key.startswith("model_args.") or key in runs.question.value_lists]
        ordered_keys = [key for key in users_keys if key.startswith("model_args.") and is_ordered(self.space[key])]
        self.size_key = next((key for key in ("width", *ordered_keys, "depth") if key in self.space), None)
        self.main_keys = [key for key in dict.fromkeys([*_MAIN_KEYS, *users_keys]) if key in self.space]
        self.starts = cache(self._starts)

    @property
    def identity(self) -> str:
        """A text that changes when the user's code or the model's weights do."""
        code = [code.id for code in self.sample.user_code]
        return json.dumps([self.name, self.sample.config.model, code, self.sample.start_fingerprint])

    def _keys(self, settings: Settings) -> Settings:
        return self.runs.common | self.model_keys | settings

    def _first_values(self) -> Settings:
        first_listed = {key: values[0] for key, values in self.runs.question.value_lists.items()}
        return function_sizes(self.model, self.runs) | first_listed

    def named_recipe(self) -> Settings:
        recipe = self.runs.question.fixed.get("recipe")
        if recipe and self.family:
            return recipe_for_family(recipe, self.family.name, None)
        return recipe_settings(recipe, self.sample.config.model, None) if recipe else {}

    def repaired(self, settings: Settings, before: Settings) -> Settings:
        """Return `settings`, adjusted to be consistent with each other. `before` has them before the last change."""
        if not self.family and not self.sample.start and "recipe" not in self.runs.question.fixed:
            # A family's recipe adds Muon's settings by itself. Other models get them here.
            settings = {key: value for key, value in settings.items() if key not in SMALL_MUON}
            if (self.runs.common | settings).get("optimizer") == "muon":
                settings |= self._without_fixed(SMALL_MUON)
        return self._in_whole_patches(settings, before)

    def _in_whole_patches(self, settings: Settings, before: Settings) -> Settings:
        """Make the image a whole number of patches. A new patch size keeps the grid, if the resolution may vary."""
        keys = self.runs.common | settings
        stride_key = next((key for key in STRIDE_KEYS if keys.get(key)), None)
        if stride_key is None or "image_size" not in keys:
            return settings
        stride = keys[stride_key]
        side = keys["image_size"]
        sides = self.space.get("image_size")
        if isinstance(sides, Log) and "image_size" in before:
            keeps_grid = side == before["image_size"] and stride_key in before
            cells = round(side / (before[stride_key] if keeps_grid else stride))
            # The grid is at least 2 x 2 cells, if the largest image has room for that.
            max_cells = max(1, int(sides.high) // stride)
            return settings | {"image_size": stride * min(max(2, cells), max_cells)}
        if isinstance(self.space.get(stride_key), Log):
            return settings | {stride_key: min(divisors(side), key=lambda divisor: abs(math.log(divisor / stride)))}
        return settings

    def _resolved(self, settings: Settings, place: Place) -> Run:
        return self.runs.estimate(self._keys(settings) | self.runs.place_keys(place))

    def is_quick_enough(self, run: Run) -> bool:
        limit = self.runs.question.max_latency
        return limit is None or self._latency(run) <= limit

    def trial(self, settings: Settings, place: Place, reason: str = "") -> Trial | None:
        """Return a trial of some settings, or None if they cannot be trained there or are too slow in use."""
        trial = Trial(family=self.name, settings=settings, place=place, reason=reason)
        try:
            run = self.runs.run_of(trial)
        except InputError:
            return None
        trial.settings_id = settings_id(run)
        return trial if run.steps >= FEWEST_STEPS and self.is_quick_enough(run) else None

    def _values_in_space(self, run: Run, stated_values: Settings) -> Settings:
        """Return a run's value for each key of the space, with those of a `--set` list moved onto that list."""
        shape = run.architecture
        values = {}
        for key, allowed in self.space.items():
            value = value_in(run, key)
            if value is None and key in STRIDE_KEYS:
                value = shape.patch_size if key == "patch_size" else shape.first_stride
            if key == "max_shift" and AUGMENTATIONS[run.config.augmentation].crop != "shift":
                value = _FIRST_SHIFT
            if (options := self.runs.question.value_lists.get(key)) and value not in options:
                if is_ordered(allowed) and value is not None:
                    value = _nearest(options, value)
                else:
                    value = stated_values.get(key, options[0])
            values[key] = value
        return values

    def _from_family(self, place: Place) -> Settings:
        """Return a family's recipe. If `--set` lists values, the recipe is resolved again with the nearest of them."""
        place_keys = self.runs.place_keys(place)
        (run,) = self.runs.exact([self._keys(place_keys)])
        start = self._values_in_space(run, {})
        if listed_values := {key: start[key] for key in self.runs.question.value_lists}:
            (run,) = self.runs.exact([self._keys(listed_values | place_keys)])
            start = self._values_in_space(run, listed_values) | listed_values
        return start

    def _steps_and_flops(self, settings: Settings, place: Place) -> tuple[float, float]:
        """Return the steps that a budget buys, even if less than one, and their FLOPs."""
        run = self.runs.estimate(self._keys(settings) | {"budget": "1 steps"})
        in_flops = self.runs.question.budget_unit == "flops"
        steps = place.budget / (run.step_flops if in_flops else self.runs.timings.step_seconds(run))
        return steps, steps * run.step_flops

    def _sized(self, settings: Settings, key: str, place: Place, wanted_steps: Callable[[float], float]) -> Settings:
        """Move one key until the budget buys about `wanted_steps`, which is a function of the run's FLOPs."""

        def miss(candidate: Settings) -> float:
            steps, flops = self._steps_and_flops(candidate, place)
            return abs(math.log(steps / wanted_steps(flops)))

        best = settings
        for direction in (-1, 1):
            value = settings[key]
            while (moved := stepped(self.space[key], value, direction)) != value:
                value = moved
                candidate = self.repaired(settings | {key: value}, settings)
                try:
                    if miss(candidate) > miss(best):
                        break
                except InputError:
                    if abs(steps_between(self.space[key], best[key], value)) > _MOST_SKIPPED_STEPS:
                        break
                else:
                    best = candidate
        return best

    def reshaped(self, before: Settings, key: str, value: int, place: Place) -> Settings:
        """Change a resolution, patch, stride or depth, and resize the model so that a step costs as much as before."""
        settings = self.repaired(before | {key: value}, before)
        if key in STRIDE_KEYS and value < before[key]:
            # A finer patch is tried on the same pixels.
            settings = self.repaired(before | {key: value}, before | {key: value})
        if settings == before or self.size_key not in settings or not self.trial(settings, place):
            return settings
        steps, _ = self._steps_and_flops(before, place)
        return self._sized(settings, self.size_key, place, lambda _: steps)

    def _without_fixed(self, settings: Settings) -> Settings:
        return {key: value for key, value in settings.items() if key not in self.runs.question.fixed}

    def _completed(self, settings: Settings) -> Settings:
        """Return settings with a value for every key of the space, and only values that `--set` allows."""
        settings = self._without_fixed(settings)
        run = self.runs.estimate(self._keys(self._first_values() | settings) | {"budget": "1 steps"})
        return settings | self._values_in_space(run, self._first_values())

    def _from_scratch(self, place: Place) -> Settings:
        """Give a network that has no recipe the families' training, and a size and resolution to suit the budget."""
        question = self.runs.question
        source = self.runs.source
        start = self._completed({})
        flops = max(_LEAST_RECIPE_FLOPS, self._steps_and_flops(start, place)[1])
        if "recipe" not in question.fixed:
            side = resnet.recipe(flops, place.subset, source.image_size, len(source.classes))["image_size"]
            training = training_settings(flops, place.subset, side)
            # Whitening and stochastic depth are for our own layers, and `repaired` adds Muon's settings.
            dropped = ["whiten", "stochastic_depth", *SMALL_MUON]
            mirrors = AUGMENTATIONS[self.sample.config.augmentation].mirror
            training["augmentation"] = with_mirror(training["augmentation"], mirrors)
            start = self._completed({key: value for key, value in training.items() if key not in dropped})
            smaller = self.repaired(start | {"image_size": side}, start)
            if self.size_key and isinstance(self.space.get("image_size"), Log) and self.trial(smaller, place):
                start = smaller
        batch = value_in(self.runs.estimate(self._keys(start) | {"budget": "1 steps"}), "batch_size")
        if key := self.size_key or ("image_size" if "image_size" in self.space else None):
            start = self._sized(start, key, place, lambda flops: images_seen(flops, place.subset) / batch)
        return start

    def _pretrained(self, place: Place) -> list[Settings]:
        defaults = {} if "recipe" in self.runs.question.fixed else _PRETRAINED
        starts = [self._completed(defaults | method) for method in (_PROBE, _FINE_TUNE)]
        if "image_size" not in self.space:
            return starts
        sides = self.space["image_size"]
        if isinstance(sides, Log):
            starts = [start | {"image_size": sides.nearest(sides.high)} for start in starts]
        steps = _PRETRAINED_EPOCHS * place.subset / _PRETRAINED["batch_size"]
        steps = min(_MOST_PRETRAINED_STEPS, max(2 * FEWEST_STEPS, steps))
        return [self._sized(start, "image_size", place, lambda _: steps) for start in starts]

    def _within_latency(self, start: Settings, place: Place) -> Settings:
        """Shrink a start, two steps at a time, until it meets `--max-latency`: first in depth, last in resolution."""
        keys = [key for key in ("depth", self.size_key, "image_size") if key in self.space]
        while not self.is_quick_enough(run := self._resolved(start, place)):
            smaller = (self.repaired(start | {key: stepped(self.space[key], start[key], -2)}, start) for key in keys)
            if not (shrunk := next((settings for settings in smaller if settings != start), None)):
                raise InputError(
                    f"no {self.name} meets --max-latency: the quickest takes {1000 * self._latency(run):.3g} ms for an "
                    "image here. Raise the limit, or leave it out of --models."
                )
            start = shrunk
        return start

    def _starts(self, place: Place) -> list[Settings]:
        """Return where the search begins. The first is the recipe, and a pretrained model has a second."""
        if self.sample.start:
            starts = self._pretrained(place)
        else:
            starts = [self._from_family(place) if self.family else self._from_scratch(place)]
        return [self._within_latency(self.repaired(start, start), place) for start in starts]


def entrants_of(runs: Runs, score: Score, latency: Callable[[Run], float]) -> list[Entrant]:
    """Return the entrants under their families' names, or under their own where two share a family."""
    requested = (Entrant(model, runs, score, latency) for model in runs.question.models)
    entrants = list({entrant.identity + entrant.sample.config_id: entrant for entrant in requested}.values())
    names = [entrant.name for entrant in entrants]
    for entrant in entrants:
        if names.count(entrant.name) > 1 and not find_family(entrant.model):
            entrant.name = entrant.model_keys["family"] = entrant.model.lower()
        runs.models[entrant.name] = entrant.model_keys
    return entrants
