"""Which settings mattered: pairs of a search's runs, at one budget and subset, that differ in one setting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from scaling.asking.tuning import Tuning
from scaling.optimize.steps import is_ordered, steps_between
from scaling.study.journal import Trial


@dataclass(frozen=True)
class Effect:
    """Moving a `setting` away from the recipe, from `start` to `end`, changed the validation score by `change`.

    `direction` is `up` or `down`, or empty for a choice. `noise` is the standard deviation of a change by luck alone.
    """

    family: str
    setting: str
    start: Any
    end: Any
    direction: str
    budget: float
    subset: int
    change: float
    noise: float
    run_ids: list[str]


def _only_difference(tuning: Tuning, first: Trial, second: Trial) -> str | None:
    """Return the one searched setting in which two trials differ, or None if there is no such one."""
    keys = [key for key in ("model", *tuning.entrant.space) if first.settings.get(key) != second.settings.get(key)]
    # The resolution follows a patch size or a stride, so that the grid stays.
    if len(keys) == 2 and {"patch_size", "stem_stride"} & set(keys):
        keys = [key for key in keys if key != "image_size"]
    if len(keys) != 1:
        return None
    (key,) = keys
    return key if key in tuning.entrant.space and key in first.settings and key in second.settings else None


def _direction(tuning: Tuning, key: str, first: Trial, second: Trial) -> str | None:
    """Return "up" or "down" ("" for an unordered key) if `second` is further from the recipe than `first`, or None."""
    values = tuning.entrant.space[key]
    origin = tuning.origin(first.place)[key]
    if not is_ordered(values):
        return "" if first.settings[key] == origin else None
    near, far = (steps_between(values, origin, trial.settings[key]) for trial in (first, second))
    if near * far < 0 or abs(far) <= abs(near):
        return None
    return "up" if far > 0 else "down"


def effects_of(tuning: Tuning, sign: int) -> Iterator[Effect]:
    """Yield an effect for each pair of runs that differ in one setting. `sign` is -1 for a loss, and else 1."""
    for place in tuning.places:
        scored = [trial for trial in tuning.at(place) if math.isfinite(trial.score)]
        for first, second in permutations(scored, 2):
            key = _only_difference(tuning, first, second)
            if key and (direction := _direction(tuning, key, first, second)) is not None:
                yield Effect(
                    family=tuning.entrant.name,
                    setting=key,
                    start=first.settings[key],
                    end=second.settings[key],
                    direction=direction,
                    budget=place.budget,
                    subset=place.subset,
                    change=float(sign * (second.score - first.score)),
                    noise=math.sqrt(2) * tuning.noise(scored),
                    run_ids=[first.run_id, second.run_id],
                )
