"""The numbers in a fitted law. `fit_summary.py` puts them into words."""

from dataclasses import dataclass, field
from typing import Any

from scaling.stats.estimate import LEVEL
from scaling.stats.isoflop import IsoFlop
from scaling.stats.law import Backtest


@dataclass(frozen=True)
class Prediction:
    """The score of a new run at `x`, in the metric's own terms."""

    x: float | list[float]
    y: float
    low: float | None
    high: float | None
    extrapolated: bool


@dataclass(frozen=True)
class Requirement:
    """The `x` at which the law reaches `y`: None where it never does. `high` is None where it may never."""

    y: float
    x: float | None
    low: float | None
    high: float | None
    extrapolated: bool


@dataclass(frozen=True)
class Optimum:
    """The split of a budget between model size and images seen that a joint law favours."""

    train_flops: float
    params: float
    images_seen: float
    y: float
    extrapolated: bool


@dataclass(frozen=True)
class ComputeOptimal:
    """The best size is `coefficient * train_flops^exponent` parameters.

    `data_unit` is what the optima's `images_seen` count, and `assumption` says how their FLOPs were guessed, if so.
    """

    coefficient: float
    exponent: float
    budgets: list[Optimum]
    data_unit: str = "images seen"
    assumption: str = ""


@dataclass(frozen=True)
class FitResult:
    """One group's law. Where none could be fitted, `params` is empty and `problem` says why.

    `params` are the ones to quote. Predictions, requirements and the back-test come from `prediction_params`.
    `alpha_interval` is the interval of the best size's exponent, in an IsoFLOP fit.
    """

    group: dict[str, Any]
    form: str
    formula: str = ""
    params: dict[str, float] = field(default_factory=dict)
    points: int = 0
    level: float = LEVEL
    backtest: Backtest | None = None
    predictions: list[Prediction] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    compute_optimal: ComputeOptimal | None = None
    isoflop: list[IsoFlop] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    problem: str | None = None
    prediction_params: dict[str, float] = field(default_factory=dict)
    reading: str = ""
    alpha_interval: tuple[float | None, float | None] | None = None
