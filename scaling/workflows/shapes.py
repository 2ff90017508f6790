"""The models that `ask` may try, each resolved as a run so that its cost is known."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scaling.data.transforms.framing import SMALL_IMAGE
from scaling.errors import InputError, listed, located
from scaling.search.affordable import excess_images
from scaling.search.ladders import LADDERS, TUNINGS, Settings, coarseness, pretrained_resolutions, resolutions
from scaling.search.question import Shape
from scaling.study.config import READING_KEYS
from scaling.study.run import DESCRIBING_KEYS, OBSERVING_KEYS, SHAPE_KEYS, Run
from scaling.study.timings import RUN_SECONDS, Timings
from scaling.sweep.resolve import Resolver

Filter = Callable[[Settings], bool]
# Gives the seconds that a shape takes for an image, if that is too long, and else 0.
TooSlow = Callable[[Settings], float]
MAX_SHAPES = 3000
_FAMILY_NAMES = {"bit": "resnet", "cnn": "resnet", "mlp-mixer": "mixer"} | {family: family for family in LADDERS}
# A shape that would see this many times the images that suit the budget is too small to be worth forecasting.
_MOST_IMAGES = 30
_PROBE_RATE = 0.01
# A pretrained model has few steps and large images, so it takes a smaller batch and a shorter warm-up.
_PRETRAINED_SHARE = 4
# It gains from enlarging small images, up to about so many times.
_MOST_ENLARGED = 4
_TUNING_KEYS = ("freeze", "layer_decay")
_OF_THE_MODEL = {"model", "image_size", "pre_logits", "pretrained", "model_args", *SHAPE_KEYS}
_NOT_OF_THE_RECIPE = {
    *("data", "budget", "recipe", "subset", "seed", "lr", "weight_decay", "augmentation"),
    *(
        "eval_every",
        "max_val_images",
        "max_test_images",
        *READING_KEYS,
        *OBSERVING_KEYS,
        *DESCRIBING_KEYS,
        *_OF_THE_MODEL,
    ),
}


@dataclass(frozen=True)
class Prices:
    """Turns a run's steps into the units of the budget and of the spend. `pace` is wall time over a worker's time."""

    budget_unit: str
    spend_unit: str
    timings: Timings
    val_images: int
    test_images: int
    pace: float = 1.0

    def of(self, run: Run) -> dict[str, float]:
        timed = "seconds" in (self.budget_unit, self.spend_unit)
        step = {"flops": run.step_flops, "seconds": timed and self.timings.step_seconds(run)}
        if self.spend_unit == "flops":
            return {"step_budget": step[self.budget_unit], "step_price": run.step_flops}
        return {
            "step_budget": step[self.budget_unit],
            "step_price": self.pace * step["seconds"],
            "run_price": self.pace * (RUN_SECONDS + self.timings.scoring_seconds(run, self.val_images)),
            "test_price": self.pace * self.timings.scoring_seconds(run, self.test_images),
        }


def family_of(run: Run) -> str:
    return run.config.family or run.architecture.family


def recipe_of(run: Run) -> str:
    """Return all that decides a run's result, but for its model and what the search varies."""
    more = run.start_fingerprint, run.teacher_fingerprint, run.objective_code and run.objective_code.id
    return json.dumps([run.config.model_dump(exclude=_NOT_OF_THE_RECIPE, exclude_defaults=True), more])


def _first_guesses(run: Run) -> dict[str, Any]:
    """Return where the search starts. SGD and Adam add the decay to the gradient, so they want far less."""
    config, optimizer, lr = run.config, run.config.optimizer, 0.01 if run.architecture.family == "resnet" else 0.004
    # The best rate falls steeply among the smallest models, and slowly from there to the paper's.
    lr *= (min(run.params, 3e5) / 3e4) ** -0.5 * max(run.params / 3e5, 1) ** -0.05 * (config.batch_size / 64) ** 0.25
    if config.freeze == "body":
        lr = _PROBE_RATE
    elif run.start:
        # The rate is the head's, and under layer decay the rest get less.
        lr *= (0.7 if run.architecture.family == "resnet" else 0.15) / config.layer_decay**4
    return {
        "usual_lr": lr * (20 if "sgd" in optimizer else 1),
        "usual_decay": 3e-4 if optimizer in ("sgd", "adam") else 0.1,
    }


class Shapes:
    """The shapes of some `models`, which are families or names. Each is tried with every one of the `variants`."""

    def __init__(
        self, models: Sequence[str], common: Settings, variants: Mapping[str, list[Any]], resolve: Resolver
    ) -> None:
        self.common, self._resolve, self._given = common, resolve, {*common, *variants}
        if math.prod(map(len, variants.values())) > MAX_SHAPES // 30:
            raise InputError(
                f"the lists of {listed(variants, 'and')} have over {MAX_SHAPES // 30} combinations. Shorten them."
            )
        self._variants = [dict(zip(variants, values, strict=True)) for values in itertools.product(*variants.values())]
        self._unknown = [
            key for key in variants if key not in _OF_THE_MODEL or key in ("model_args", "pool", "positions")
        ]
        self._runs: dict[str, Run] = {}
        self._listed: dict[tuple[object, str], Settings] = {}
        self._ladders = self._ladders_of(models)

    def run(self, settings: Settings) -> Run:
        """Return one step of a shape."""
        if (key := json.dumps(settings, sort_keys=True)) not in self._runs:
            self._runs[key] = self._resolve(self.common | settings | {"budget": "1 steps"})
        return self._runs[key]

    def forget(self) -> None:
        """Resolve every shape anew, since the common settings have changed."""
        self._runs.clear()

    def _first(self, size: Settings) -> Run:
        return self.run(size | {key: value for key, value in self._variants[0].items() if key not in SHAPE_KEYS})

    def _ladders_of(self, models: Sequence[str]) -> dict[str, list[Settings]]:
        """Return each entrant's sizes, under its family's name, or under its own where two share a family."""
        named = {name: _FAMILY_NAMES.get(name.lower()) for name in dict.fromkeys(name.strip() for name in models)}
        ladders = {family: LADDERS[family] for family in named.values() if family}
        singles = {}
        for name in (name for name, family in named.items() if not family):
            with located(f"--models {name}"):
                singles[name] = self._first({"model": name})
                if singles[name].from_recipe:
                    raise InputError(
                        "`ask` does not search this family. Give it as `model` in a sweep, to train its recipe."
                    )
        families = [*ladders, *map(family_of, singles.values())]
        for name, run in singles.items():
            own = families.count(family_of(run)) > 1
            label = name.lower() if own else family_of(run)
            ladders[label] = [{"model": name} | ({"family": label} if own else {})]
        return ladders

    @property
    def families(self) -> list[str]:
        return list(self._ladders)

    def identity(self) -> list[str]:
        """Return what changes when the user's code or a model's weights do."""
        identity = []
        for family, sizes in sorted(self._ladders.items()):
            # A search's folder is named after this, so it must not follow what `auto` means today.
            is_small = self._first(sizes[0]).architecture.image_size <= SMALL_IMAGE
            pinned = {} if "recipe" in self.common else {"augmentation": "pad_crop" if is_small else "inception"}
            identity.append(f"{family} {self._first(sizes[0] | pinned).config_id}")
        return identity

    def _views(self, family: str, size: Settings, native: int) -> Iterator[list[Settings]]:
        """Yield, for each resolution, one size's shapes from the cheapest up."""
        kind, is_free, sides, tunings = family, True, resolutions(native), list[Settings]()
        if len(self._ladders[family]) == 1:
            run = self._first(size)
            kind, sides = run.architecture.family, resolutions(run.architecture.image_size)
            is_free = run.architecture.is_ours and not run.start and "/" not in size["model"]
            if run.start:
                sides, tunings = self._for_pretrained(run)
        given = [variant["image_size"] for variant in self._variants if "image_size" in variant]
        for side in dict.fromkeys(given or sides):
            views = list(coarseness(kind, side)) if is_free else tunings
            for variant in (variant for variant in self._variants if variant.get("image_size", side) == side):
                yield [size | {"image_size": side} | view | variant for view in views or [{}]]

    def _for_pretrained(self, run: Run) -> tuple[list[int], list[Settings]]:
        """Return the resolutions to try, and the ways to tune. What the user has set stays."""
        shape = run.architecture
        is_fixed = shape.factory or shape.takes_image_size or (shape.is_ours and shape.family in ("swin", "mixer"))
        sides = [shape.image_size] if is_fixed else pretrained_resolutions(shape.image_size, shape.patch_size)
        small = {key: getattr(run.config, key) // _PRETRAINED_SHARE for key in ("batch_size", "warmup_steps")}
        small = {key: value for key, value in small.items() if self._given.isdisjoint([key, "recipe"])}
        return sides, [small | own for own in (TUNINGS if self._given.isdisjoint(_TUNING_KEYS) else [{}])]

    def _within(
        self, views: list[Settings], too_slow: TooSlow, fits: Filter, refusals: list[str], slow: list[float]
    ) -> Iterator[Settings]:
        """Yield shapes up to the first that is too dear or too slow, and note why any others cannot be."""
        for settings in views:
            try:
                run = self.run(settings)
            except InputError as error:
                refusals.append(str(error))
                continue
            if _cannot_learn(run) and "stem_stride" not in self._variants[0]:
                continue
            if not fits(settings):
                return
            if seconds := too_slow(settings):
                slow.append(seconds)
                return
            yield settings

    def list_for(self, lowest: float, highest: float, native: int, prices: Prices, too_slow: TooSlow) -> None:
        """Find the shapes that could suit a budget between two, up to the first size that is too dear or too slow."""
        self._listed.clear()
        found: list[Settings] = []

        def fits(settings: Settings) -> bool:
            return not found or self.shape(settings, prices).steps(highest) >= fewest_steps(self.run(settings))

        for family, sizes in self._ladders.items():
            found.clear()
            refusals, slow = [""], list[float]()
            for size in sizes:
                before = len(found)
                for views in self._views(family, size, native):
                    found.extend(self._within(views, too_slow, fits, refusals, slow))
                if len(found) == before and (before or slow):
                    break
            if slow and not found:
                raise InputError(
                    f"no {family} meets --max-latency: the quickest takes {1000 * min(slow):.3g} ms for an image here. "
                    "Raise the limit, or leave it out of --models."
                )
            if not found:
                raise InputError(f"{family} has no model with these settings: {refusals[-1]}")
            excess = [excess_images(self.shape(settings, prices), lowest) for settings in found]
            for settings, own in zip(found, excess, strict=True):
                if own <= _MOST_IMAGES * max(1, min(excess)):
                    self._listed.setdefault((self.run(settings).architecture, recipe_of(self.run(settings))), settings)
        if len(self._listed) > MAX_SHAPES:
            raise InputError(f"these settings give over {MAX_SHAPES:,} shapes of model. Shorten the lists in --set.")

    def settings_of(self, run: Run, too_slow: TooSlow) -> Settings | None:
        """Return the shape of a run that someone else chose, if it bears on this question. A new one is listed."""
        key = run.architecture, recipe_of(run)
        if key in self._listed:
            return self._listed[key]
        shape = run.architecture
        is_open = len(self._ladders.get(shape.family, ())) > 1 and _OF_THE_MODEL.isdisjoint(self._variants[0])
        # Its name is resolved below as if the user had typed it, so a stored one must not name code or a download.
        if not is_open or not shape.is_ours or run.start or run.from_recipe or ":" in run.config.model:
            return None
        own = run.config.model_dump(include=_OF_THE_MODEL, exclude_defaults=True)
        for settings in (own | variant for variant in self._variants):
            if (self.run(settings).architecture, recipe_of(self.run(settings))) == key and not too_slow(settings):
                return self._listed.setdefault(key, settings)
        return None

    def listed(self) -> list[Settings]:
        return sorted(
            self._listed.values(),
            key=lambda own: (self.families.index(family_of(self.run(own))), self.run(own).step_flops),
        )

    def shape(self, settings: Settings, prices: Prices) -> Shape:
        run = self.run(settings)
        unknown = [settings.get(key) for key in (*self._unknown, *_TUNING_KEYS * bool(run.start))]
        found = shape_of(run, settings, json.dumps(unknown), prices.of(run))
        if not run.start:
            return found
        learnt_at = self._first({"model": settings["model"]}).architecture.image_size
        return replace(found, usual_side=min(learnt_at, _MOST_ENLARGED * self._resolve.open(run.config)[1].image_size))


def shape_of(run: Run, settings: Settings, variant: str, prices: Mapping[str, Any]) -> Shape:
    shape, config = run.architecture, run.config
    return Shape(
        family=family_of(run),
        settings=settings,
        params=run.params,
        image_size=shape.image_size,
        grid=shape.image_size / (shape.patch_size or shape.first_stride or 8),
        batch_size=config.batch_size,
        step_flops=run.step_flops,
        fewest_steps=fewest_steps(run),
        cooldown=config.cooldown_fraction if config.schedule == "wsd" and run.resumes_exactly else 1,
        variant=variant,
        **_first_guesses(run),
        **prices,
    )


def fewest_steps(run: Run) -> int:
    """A shorter run is mostly warm-up, and says little of a longer one."""
    return max(12 if run.start else 50, round(2.5 * run.config.warmup_steps))


def _cannot_learn(run: Run) -> bool:
    """A narrow ResNet that ends in one cell normalises pairs of numbers, which leaves only their order."""
    shape, halvings = run.architecture, 2 ** max(0, len(run.architecture.conv_blocks) - 1)
    is_narrow = shape.family == "resnet" and 0 < 4 * shape.conv_width * halvings <= 64
    return is_narrow and shape.image_size <= (shape.first_stride or 1) * halvings and shape.image_size > 4
