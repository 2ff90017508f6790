"""What a user asks, checked as far as it can be without the data."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scaling.errors import InputError, listed, located, shown
from scaling.families import ANY_CNN, PAPER_FAMILIES
from scaling.study.config import ARGUMENT_KEYS, READING_KEYS, check_key, check_value, our_setting
from scaling.study.units import Budget, format_flops, parse_budget, parse_latency
from scaling.sweep.settings import plain

MAX_GOALS = 24
MAX_FAMILIES = 12
METRICS = ("accuracy", "balanced_accuracy", "f1", "auroc", "loss")
YEAR_SECONDS = 365 * 86400
# The lowest spend and the highest, in each unit. Starting the workers and writing the report take the lowest time, and
# the highest FLOPs are past any training run so far.
_LIMITS = {"seconds": (20, YEAR_SECONDS), "flops": (1e6, 1e27)}
_FLAGS_FOR_KEYS = {"data": "DATA", "model": "--models", "budget": "--budget", "subset": "--subset"}
_NOT_TO_SET = {
    "seed": "the search chooses its seeds",
    "refit": "the search needs the validation images",
    "family": "each of --models is a family",
}
# These say what is scored and how the data is read, so all runs must agree on them.
_ONE_VALUE = (*READING_KEYS, "max_val_images", "max_test_images", "subset_seed", "stratified", "mirror", "recipe")


def as_typed(amount: float, unit: str) -> str:
    """Write a spend or a budget as it is typed, rounded up."""
    if unit == "flops":
        # Two significant digits. The 1e-9 keeps a round amount from being raised by the division's rounding error.
        step = 10 ** (math.floor(math.log10(amount)) - 1)
        return f"{format_flops(math.ceil(amount / step - 1e-9) * step)} flops"
    for name, seconds in (("hours", 3600), ("minutes", 60)):
        if amount > 3 * seconds:
            return f"{math.ceil(amount / seconds)} {name}"
    return f"{math.ceil(amount)} seconds"


def _flops_or_time(text: object, flag: str) -> Budget:
    way_out = "Give FLOPs or a time, as in '2e11 flops' or '20 minutes'."
    try:
        budget = parse_budget(str(text))
    except InputError:
        raise InputError(f"{flag} {shown(text)} is not a number with a unit. {way_out}") from None
    if budget.unit not in _LIMITS:
        raise InputError(f"{flag} {shown(text)}: {budget.unit} would give each model unequal compute. {way_out}")
    minimum, maximum = _LIMITS[budget.unit]
    if budget.amount <= 0:
        raise InputError(f"{flag} {shown(text)} pays for nothing. Give more than 0.")
    if flag == "--spend" and budget.amount < minimum:
        raise InputError(
            f'{flag} {shown(text)} is too small to train anything. Give "{as_typed(minimum, budget.unit)}" or more.'
        )
    if budget.amount > maximum:
        raise InputError(f'{flag} {shown(text)} is past the limit of "{as_typed(maximum, budget.unit)}". Lower it.')
    return budget


def _as_list(typed: Any) -> list[Any]:
    if typed is None:
        return []
    return list(typed) if isinstance(typed, list | tuple) else [typed]


def _values(key: str, typed: Any) -> list[Any]:
    if key in _FLAGS_FOR_KEYS:
        raise InputError(f"`ask` does not take this as a setting. Give it as {_FLAGS_FOR_KEYS[key]}.")
    if key in _NOT_TO_SET:
        raise InputError(f"`ask` does not take this as a setting. Leave it out: {_NOT_TO_SET[key]}.")
    # A list of transfer tasks is one value, and not a choice among them.
    values = [typed] if key == "transfer" or not isinstance(typed, list) else typed
    checked = [check_value(key, value) for value in values]
    if not values:
        raise InputError("the list is empty. Give a value.")
    if len(values) > 1 and key in _ONE_VALUE:
        raise InputError("it takes one value here. Ask once for each.")
    if key == "max_test_images" and checked == [0]:
        raise InputError("the answer needs test images. Leave it out: the search itself never reads them.")
    is_kept_as_typed = key.partition(".")[0] in (*ARGUMENT_KEYS, "transfer")
    return values if is_kept_as_typed else list(dict.fromkeys(checked))


def _settings(overrides: Mapping[str, Any]) -> dict[str, list[Any]]:
    settings = {}
    for name, typed in plain(overrides).items():
        with located(f"--set {name}"):
            key = our_setting(name)[0]
            check_key(key)
            settings[key] = _values(key, typed)
    return settings


def _metric(typed: str | None) -> str | None:
    if typed is None:
        return None
    kind, _, class_name = typed.strip().partition(":")
    kind = kind.lower().removeprefix("test/").replace("-", "_").replace(" ", "_")
    if kind == "recall" and class_name:
        return f"recall:{class_name.strip()}"
    if kind not in METRICS or class_name:
        raise InputError(f"--metric cannot be {shown(typed)}. Use {listed([*METRICS, 'recall:CLASS'])}.")
    return kind


@dataclass(frozen=True)
class Question:
    """The checked flags. `ask` chooses any of `budgets`, `metric` and `tolerance` that is missing.

    `settings` has the values that `--set` allows for each key, always as a list.
    """

    data: str
    spend: float
    spend_unit: str
    budgets: tuple[float, ...]
    budget_unit: str
    subsets: tuple[str, ...]
    models: tuple[str, ...]
    metric: str | None
    tolerance: float | None
    max_latency: float | None
    settings: dict[str, list[Any]]
    pretrained: bool = False

    @classmethod
    def checked(
        cls,
        data: Any,
        spend: str,
        budgets: Any = None,
        subsets: Any = None,
        models: Any = None,
        metric: str | None = None,
        tolerance: float | None = None,
        max_latency: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        pretrained: bool = False,
    ) -> "Question":
        total = _flops_or_time(spend, "--spend")
        amounts = [_flops_or_time(budget, "--budget") for budget in _as_list(budgets)]
        if len({budget.unit for budget in amounts}) > 1:
            raise InputError("--budget has both FLOPs and times, which cannot be ranked together. Ask once for each.")
        sizes = tuple(dict.fromkeys(str(check_value("subset", subset)) for subset in _as_list(subsets))) or ("all",)
        if (goals := max(1, len(amounts)) * len(sizes)) > MAX_GOALS:
            raise InputError(
                f"these budgets and subsets make {goals} questions, and the limit is {MAX_GOALS}. Drop some."
            )
        names = [part.strip() for name in _as_list(plain(models)) for part in str(name).split(",") if part.strip()]
        if len(names) > MAX_FAMILIES:
            raise InputError(f"--models has {len(names)} entries, and the limit is {MAX_FAMILIES}. Drop some.")
        if tolerance is not None and not 0 <= tolerance < 100:
            raise InputError(f"--tolerance cannot be {shown(tolerance)}. Give points of accuracy, such as 0.5.")
        with located("--max-latency"):
            latency = None if max_latency is None else parse_latency(max_latency)
        return cls(
            data=plain({"data": data})["data"],
            spend=float(total.amount),
            spend_unit=total.unit,
            budgets=tuple(sorted({float(budget.amount) for budget in amounts})),
            budget_unit=amounts[0].unit if amounts else "flops",
            subsets=sizes,
            models=tuple(dict.fromkeys(names)) or ((ANY_CNN, "vit") if pretrained else PAPER_FAMILIES),
            metric=_metric(metric),
            tolerance=tolerance,
            max_latency=latency,
            settings=_settings(overrides or {}),
            pretrained=pretrained,
        )

    @property
    def spend_is_time(self) -> bool:
        return self.spend_unit == "seconds"

    @property
    def is_timed(self) -> bool:
        return "seconds" in (self.spend_unit, self.budget_unit)

    @property
    def fixed(self) -> dict[str, Any]:
        """The settings that `--set` gives one value."""
        return {key: values[0] for key, values in self.settings.items() if len(values) == 1}

    @property
    def value_lists(self) -> dict[str, list[Any]]:
        """The settings that `--set` gives several values, for the search to choose among."""
        return {key: values for key, values in self.settings.items() if len(values) > 1}

    def folder_name(self, fingerprint: str, subsets: Sequence[int], models: Sequence[str], metric: str) -> str:
        """Return a hash that identifies the question. The spend and the tolerance are no part of it."""
        settings = {key: value for key, value in self.settings.items() if key not in READING_KEYS}
        identity = [fingerprint, sorted(models), self.budgets, self.budget_unit, subsets, self.max_latency, settings]
        return hashlib.sha256(json.dumps([*identity, metric], sort_keys=True).encode()).hexdigest()[:12]
