"""The keys of a sweep file that make later runs depend on earlier results: `metric` and `early_terminate`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scaling.errors import InputError, shown, suggestion

# Each score's direction: 1 where more is better, and -1 where less is.
_SCORES = {
    "accuracy": 1,
    "loss": -1,
    "top5_accuracy": 1,
    "balanced_accuracy": 1,
    "calibration_error": -1,
    "best_accuracy": 1,
}
_SPELLINGS = {"acc": "accuracy", "top1": "accuracy", "top5": "top5_accuracy"}
_HALVING_KEYS = ("type", "min_iter", "max_iter", "s", "eta", "strict")
_USUAL_RUNGS = 2
# With W&B's eta of 3, the first of this many rungs is already under a six-thousandth of the budget.
_MOST_RUNGS = 8


@dataclass(frozen=True)
class Halving:
    """Runs are judged at 1/eta^rungs, ..., 1/eta of their budget, and one in `eta` goes on each time."""

    eta: float
    rungs: int

    @classmethod
    def of(cls, spec: Any) -> "Halving":
        if not isinstance(spec, Mapping) or str(spec.get("type")).lower() != "hyperband":
            raise InputError("early_terminate has one type. Write early_terminate: {type: hyperband, s: 2}.")
        for key, value in spec.items():
            if key not in _HALVING_KEYS:
                raise InputError(f"early_terminate has no key {shown(key)}. {suggestion(key, _HALVING_KEYS)}")
            least = 1.5 if key == "eta" else 1
            if key not in ("type", "strict") and not (type(value) in (int, float) and least <= value <= 1e9):
                raise InputError(f"early_terminate's {key} cannot be {shown(value)}. Give a number from {least} up.")
        eta = spec.get("eta", 3)
        rungs = spec.get("s", _USUAL_RUNGS)
        if "s" not in spec and "min_iter" in spec and "max_iter" in spec:
            rungs = math.log(spec["max_iter"] / spec["min_iter"], eta) + 1e-9
        return cls(eta, min(_MOST_RUNGS, max(1, int(rungs))))


def goal_of(metric: Any) -> tuple[str, int]:
    """Return the metric that a bayes search optimises, with 1 if more is better and -1 if less is."""
    metric = metric if isinstance(metric, Mapping) else {"name": metric}
    spelling = str(metric.get("name") or "val/accuracy")
    split, _, name = re.sub(r"[/.-]", "_", spelling.lower()).partition("_")
    name = _SPELLINGS.get(name, name)
    if split not in ("val", "valid", "validation") or name not in _SCORES:
        way_out = suggestion(spelling.replace("test", "val"), [f"val/{score}" for score in _SCORES])
        raise InputError(
            f"a bayes search chooses on a validation score, and metric {shown(spelling)} is not one. {way_out}"
        )
    usual = "maximize" if _SCORES[name] > 0 else "minimize"
    if str(metric.get("goal") or usual).lower().replace("ise", "ize") != usual:
        raise InputError(f"the goal {shown(metric['goal'])} would seek the worst {spelling}. Write goal: {usual}.")
    return f"val/{name}", _SCORES[name]
