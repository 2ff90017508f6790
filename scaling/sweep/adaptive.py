"""The keys of a sweep file that make later runs depend on earlier results: `metric` and `early_terminate`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scaling.errors import InputError, shown, suggestion

# Each score's direction: 1 where more is better, and -1 where less is.
_DIRECTIONS = {
    "accuracy": 1,
    "loss": -1,
    "top5_accuracy": 1,
    "balanced_accuracy": 1,
    "calibration_error": -1,
    "best_accuracy": 1,
}
_SPELLINGS = {"acc": "accuracy", "top1": "accuracy", "top5": "top5_accuracy"}
_HALVING_KEYS = ("type", "min_iter", "max_iter", "s", "eta", "strict")
_DEFAULT_RUNGS = 2
_DEFAULT_ETA = 3
# With the default eta, which is W&B's, the first of this many rungs is already under a six-thousandth of the budget.
_MAX_RUNGS = 8


@dataclass(frozen=True)
class Halving:
    """Successive halving. Runs are judged at 1/eta^rungs, ..., 1/eta of their budget, and one in `eta` goes on."""

    eta: float
    rungs: int

    @classmethod
    def of(cls, spec: Any) -> "Halving":
        if not isinstance(spec, Mapping) or str(spec.get("type")).lower() != "hyperband":
            raise InputError("early_terminate has one type. Write early_terminate: {type: hyperband, s: 2}.")
        for key, value in spec.items():
            if key not in _HALVING_KEYS:
                raise InputError(f"early_terminate has no key {shown(key)}. {suggestion(key, _HALVING_KEYS)}")
            if key in ("type", "strict"):
                continue
            minimum = 1.5 if key == "eta" else 1
            if not (type(value) in (int, float) and minimum <= value <= 1e9):
                raise InputError(f"early_terminate's {key} cannot be {shown(value)}. Give a number from {minimum} up.")
        eta = spec.get("eta", _DEFAULT_ETA)
        rungs = spec.get("s", _DEFAULT_RUNGS)
        if "s" not in spec and "min_iter" in spec and "max_iter" in spec:
            # The logarithm of an exact power can come out just under a whole number, which `int` would round down.
            rungs = math.log(spec["max_iter"] / spec["min_iter"], eta) + 1e-9
        return cls(eta, min(_MAX_RUNGS, max(1, int(rungs))))


def goal_of(metric: Any) -> tuple[str, int]:
    """Return the metric that a bayes search optimises, with 1 if more is better and -1 if less is."""
    metric = metric if isinstance(metric, Mapping) else {"name": metric}
    spelling = str(metric.get("name") or "val/accuracy")
    split, _, name = re.sub(r"[/.-]", "_", spelling.lower()).partition("_")
    name = _SPELLINGS.get(name, name)
    if split not in ("val", "valid", "validation") or name not in _DIRECTIONS:
        way_out = suggestion(spelling.replace("test", "val"), [f"val/{score}" for score in _DIRECTIONS])
        raise InputError(
            f"a bayes search chooses on a validation score, and metric {shown(spelling)} is not one. {way_out}"
        )
    right_goal = "maximize" if _DIRECTIONS[name] > 0 else "minimize"
    stated_goal = str(metric.get("goal") or right_goal).lower().replace("ise", "ize")
    if stated_goal != right_goal:
        raise InputError(f"the goal {shown(metric['goal'])} would seek the worst {spelling}. Write goal: {right_goal}.")
    return f"val/{name}", _DIRECTIONS[name]
