"""One parameter of a W&B sweep: the values that a grid visits, or the distribution that a random search draws from."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from scaling.errors import InputError, ScalingWarning, listed, shown, suggestion

_BOUNDS = {"min": None, "max": None}
_NORMAL = {"mu": 0, "sigma": 1}
# Each distribution's numbers, with W&B's defaults. A `q_` in front of a name rounds it to multiples of `q`.
_ROUNDABLE: dict[str, dict[str, Any]] = {
    "uniform": _BOUNDS,
    "log_uniform": _BOUNDS,
    "log_uniform_values": _BOUNDS,
    "normal": _NORMAL,
    "log_normal": _NORMAL,
    "beta": {"a": 1, "b": 1},
}
_NUMBERS: dict[str, dict[str, Any]] = {
    **_ROUNDABLE,
    **{f"q_{name}": numbers | {"q": 1} for name, numbers in _ROUNDABLE.items()},
    "int_uniform": _BOUNDS,
    "inv_log_uniform": _BOUNDS,
    "inv_log_uniform_values": _BOUNDS,
}
# The keys that a parameter may have beside `distribution`.
_FIELDS = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    **{name: tuple(numbers) for name, numbers in _NUMBERS.items()},
}


@dataclass(frozen=True)
class Choice:
    """A list of values."""

    values: Sequence[Any]
    probabilities: Sequence[float] | None = None

    def grid(self, limit: int) -> Sequence[Any]:
        if self.probabilities:
            raise InputError("a grid cannot use probabilities. Remove them, or use method: random.")
        return self.values

    def quantile(self, share: float) -> Any:
        edges = np.cumsum(self.probabilities or [1] * len(self.values))
        return self.values[np.searchsorted(edges, share * edges[-1], side="right")]


@dataclass(frozen=True)
class Distribution:
    """One of W&B's numeric distributions."""

    name: str
    numbers: dict[str, float]

    def grid(self, limit: int) -> Sequence[Any]:
        if self.name not in ("int_uniform", "q_uniform"):
            raise InputError(f"a grid cannot cover the distribution {self.name}. List values, or use method: random.")
        low, high = self.numbers["min"], self.numbers["max"]
        q = self.numbers.get("q", 1)
        if (high - low) / q > limit:
            raise InputError(f"it has more than {limit:,} values. Narrow it, or use method: random.")
        # As in W&B's grid search, int_uniform includes its maximum and q_uniform does not.
        stop = high + 1 if self.name == "int_uniform" else high
        values = np.arange(low, stop, q).tolist()
        return [value if isinstance(value, int) else float(f"{value:.12g}") for value in values]

    def quantile(self, share: float) -> float:
        try:
            value = self._unrounded(share)
        except OverflowError:
            raise InputError(f"{self.name} gives a number too large to hold. Its bounds are exponents.") from None
        q = self.numbers.get("q")
        return round(value / q) * q if q else value

    def _unrounded(self, share: float) -> float:
        name = self.name.removeprefix("q_")
        numbers = self.numbers
        if name == "beta":
            from scipy.special import betaincinv

            return float(betaincinv(numbers["a"], numbers["b"], share))
        if name.endswith("normal"):
            value = NormalDist(numbers["mu"], numbers["sigma"]).inv_cdf(share)
            return math.exp(value) if name == "log_normal" else value
        low, high = numbers["min"], numbers["max"]
        if name == "int_uniform":
            return int(low) + int(share * (high - low + 1))
        if name.endswith("_values"):
            return low * (high / low) ** share
        value = low + share * (high - low)
        if name == "log_uniform":
            return math.exp(value)
        if name == "inv_log_uniform":
            return math.exp(-value)
        return float(value)


Parameter = Choice | Distribution


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _are_probabilities(shares: Any, count: int) -> bool:
    return (
        isinstance(shares, list)
        and len(shares) == count
        and all(_is_number(share) and share >= 0 for share in shares)
        and math.isclose(sum(shares), 1, abs_tol=1e-6)
    )


def _choice(values: object, probabilities: Any) -> Choice:
    if not isinstance(values, list) or not values:
        raise InputError(f"values must be a list with something in it, not {shown(values)}. Write values: [a, b].")
    if probabilities is not None and not _are_probabilities(probabilities, len(values)):
        raise InputError("probabilities must be one number for each value, and sum to 1.")
    return Choice(values, probabilities)


def _distribution(key: str, name: str, spec: dict[str, Any]) -> Distribution:
    numbers = {field: spec.get(field, default) for field, default in _NUMBERS[name].items()}
    for field, value in numbers.items():
        if not _is_number(value):
            raise InputError(f"{name} needs a number for {field}, not {shown(value)}.")
        if value <= 0 and (field in ("q", "sigma", "a", "b") or name.endswith("_values")):
            raise InputError(f"{name} needs {field} above 0, not {value}.")
        if name == "int_uniform" and value != int(value):
            raise InputError(f"int_uniform needs a whole number for {field}, not {value}.")
    if "min" in numbers and numbers["min"] >= numbers["max"]:
        raise InputError(f"min {numbers['min']} is not below max {numbers['max']}. Swap them, or use value.")
    if name.endswith("log_uniform"):
        warnings.warn(
            f"{key}: as in W&B, the bounds of {name} are natural logarithms, so min {numbers['min']} stands for "
            f"e^{numbers['min']}. To give the values themselves, use {name}_values.",
            ScalingWarning,
            stacklevel=2,
        )
    return Distribution(name, numbers)


def parse_parameter(key: str, spec: object) -> Parameter:
    """Read what a sweep file says under one key."""
    if not isinstance(spec, dict):
        field = "values" if isinstance(spec, list) else "value"
        raise InputError(f"W&B needs a mapping here. Write {key}: {{{field}: {shown(spec)}}}.")
    if "distribution" in spec:
        name = str(spec["distribution"]).lower() if isinstance(spec["distribution"], str) else ""
        if name not in _FIELDS:
            raise InputError(f"unknown distribution {shown(spec['distribution'])}. {suggestion(name, _FIELDS)}")
    elif "values" in spec or "value" in spec:
        name = "categorical" if "values" in spec else "constant"
    elif "min" in spec and "max" in spec:
        name = "int_uniform" if isinstance(spec["min"], int) and isinstance(spec["max"], int) else "uniform"
    else:
        raise InputError(f"it has {listed(map(shown, spec), 'and')}, but needs value, values, or min and max.")
    if extra := [field for field in spec if field not in ("distribution", *_FIELDS[name])]:
        raise InputError(
            f"{shown(extra[0])} has no meaning beside {_FIELDS[name][0]}. Remove it; if it comes from a comma inside "
            "a value, write the number without one."
        )
    if name == "constant":
        return Choice([spec.get("value")])
    if name == "categorical":
        return _choice(spec.get("values"), spec.get("probabilities"))
    return _distribution(key, name, spec)
