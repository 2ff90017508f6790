"""From what a user asks to a question that the search can take, with its runs in a study."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scaling.errors import InputError, located, shown
from scaling.families import PAPER_FAMILIES
from scaling.search.ladders import Settings
from scaling.study.config import ARGUMENT_KEYS, READING_KEYS, check_key, check_value, our_setting
from scaling.study.run import SHAPE_KEYS
from scaling.study.units import Budget, parse_budget, parse_latency
from scaling.sweep.file import plain

MAX_GOALS, MAX_FAMILIES = 24, 12
_OWN_FLAGS = {"data": "DATA", "model": "--models", "budget": "--budget", "subset": "--subset"}
_NOT_TO_SET = {
    "seed": "the search chooses its seeds",
    "refit": "the search needs the validation images",
    "family": "each of --models is a family",
}
_SEARCHED = ("lr", "weight_decay", "augmentation")
# These say what is scored and how the data is read, so all runs must agree on them.
_ONE_VALUE = (*READING_KEYS, "max_val_images", "max_test_images", "subset_seed", "stratified", "mirror")
_SMALL_BUDGET, _SMALL_BATCH, _LARGEST_BATCH = 1e13, 64, 4096


def _flops_or_time(text: object, flag: str) -> Budget:
    way_out = "Give FLOPs or a time, as in '2e11 flops' or '20 minutes'."
    try:
        amount = parse_budget(str(text))
    except InputError:
        raise InputError(f"{flag} {shown(text)} is not a number with a unit. {way_out}") from None
    if amount.unit not in ("flops", "seconds"):
        raise InputError(f"{flag} {shown(text)}: {amount.unit} cost each model a different amount. {way_out}")
    if amount.amount <= 0:
        raise InputError(f"{flag} {shown(text)} pays for nothing. Give more than 0.")
    return amount


def _as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _settings(overrides: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return each key's values, as a run would have them."""
    found = {}
    for given, value in plain(overrides).items():
        with located(f"--set {given}"):
            check_key(key := our_setting(given)[0])
            if key in _OWN_FLAGS or key in _NOT_TO_SET:
                way_out = (
                    f"Give it as {_OWN_FLAGS[key]}." if key in _OWN_FLAGS else f"Leave it out: {_NOT_TO_SET[key]}."
                )
                raise InputError(f"`ask` does not take this as a setting. {way_out}")
            values = [value] if key == "transfer" or not isinstance(value, list) else value
            checked = [check_value(key, each) for each in values]
            if not values or (len(values) > 1 and key in _ONE_VALUE):
                raise InputError(
                    "it takes one value here. Ask once for each." if values else "the list is empty. Give a value."
                )
            if key == "max_test_images" and checked == [0]:
                raise InputError("the answer needs test images. Leave it out: the search itself never reads them.")
            found[key] = (
                values if key.partition(".")[0] in (*ARGUMENT_KEYS, "transfer") else list(dict.fromkeys(checked))
            )
    return found


@dataclass(frozen=True)
class Asked:
    """A user's question, checked as far as it can be without the data. Without `budgets`, one is to be chosen."""

    data: str
    spend: float
    spend_unit: str
    budgets: tuple[float, ...]
    budget_unit: str
    subsets: tuple[str, ...]
    models: tuple[str, ...]
    tolerance: float
    max_latency: float | None
    settings: dict[str, list[Any]]

    @classmethod
    def checked(
        cls,
        data: Any,
        spend: str,
        budgets: Any,
        subsets: Any,
        models: Any,
        tolerance: float,
        max_latency: str | None,
        overrides: Mapping[str, Any],
    ) -> "Asked":
        total, each = _flops_or_time(spend, "--spend"), [_flops_or_time(own, "--budget") for own in _as_list(budgets)]
        if len({budget.unit for budget in each}) > 1:
            raise InputError("--budget has both FLOPs and times, which cannot be ranked together. Ask once for each.")
        sizes = tuple(dict.fromkeys(str(check_value("subset", own)) for own in _as_list(subsets))) or ("all",)
        if (goals := max(1, len(each)) * len(sizes)) > MAX_GOALS:
            raise InputError(
                f"these budgets and subsets make {goals} questions, and the limit is {MAX_GOALS}. Drop some."
            )
        names = tuple(part for name in _as_list(plain(models)) for part in str(name).split(",") if part.strip())
        if len(names) > MAX_FAMILIES:
            raise InputError(f"--models has {len(names)} entries, and the limit is {MAX_FAMILIES}. Drop some.")
        if not 0 <= tolerance < 100:
            raise InputError(f"--tolerance cannot be {shown(tolerance)}. Give points of accuracy, such as 0.5.")
        with located("--max-latency"):
            latency = None if max_latency is None else parse_latency(max_latency)
        return cls(
            data=plain({"data": data})["data"],
            spend=float(total.amount),
            spend_unit=total.unit,
            budgets=tuple(sorted({float(budget.amount) for budget in each})),
            budget_unit=each[0].unit if each else "flops",
            subsets=sizes,
            models=names or PAPER_FAMILIES,
            tolerance=tolerance,
            max_latency=latency,
            settings=_settings(overrides),
        )

    @property
    def is_timed(self) -> bool:
        return "seconds" in (self.spend_unit, self.budget_unit)

    @property
    def variants(self) -> dict[str, list[Any]]:
        """The settings that belong to a model's shape: those of its architecture, and any with a list."""
        of_shape = ("image_size", *SHAPE_KEYS)
        return {k: v for k, v in self.settings.items() if k not in _SEARCHED and (len(v) > 1 or k in of_shape)}

    @property
    def fixed(self) -> Settings:
        return {key: own[0] for key, own in self.settings.items() if key not in (*_SEARCHED, *self.variants)}

    def name(self, subsets: Sequence[int], fingerprint: str, models: Sequence[str]) -> str:
        """Return a hash of what makes it another question. The spend and the tolerance do not."""
        settings = {key: value for key, value in self.settings.items() if key not in READING_KEYS}
        identity = [fingerprint, models, self.budgets, self.budget_unit, subsets, self.max_latency, settings]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def batch_and_warmup(flops: float) -> Settings:
    """Return what suits a budget. The batch doubles with each eightfold, which keeps the steps in bounds."""
    batch_size = min(_LARGEST_BATCH, _SMALL_BATCH * 2 ** max(0, math.ceil(math.log(flops / _SMALL_BUDGET, 8))))
    return {"batch_size": batch_size, "warmup_steps": 20 * batch_size // _SMALL_BATCH}


def augmentations_for(image_size: int, flops: float) -> tuple[str, ...]:
    """Return those worth a try, the usual one first. `deit` pays only in long runs, and is slow on a CPU."""
    return ("flip", "none", "pad_crop", *["inception"] * (image_size > 64), *["deit"] * (flops > 10 * _SMALL_BUDGET))
