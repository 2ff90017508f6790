"""The numbers in a comparison of families. `summaries.py` puts them into words."""

from dataclasses import dataclass, field
from typing import Any

from scaling.stats.caution import Caution
from scaling.stats.exponents import Exponents
from scaling.stats.fit_results import Prediction
from scaling.stats.isoflop import IsoFlop
from scaling.stats.pairs import Crossover, Multiplier


@dataclass(frozen=True)
class Standing:
    """A family at the budget. `basis` is `measured`, `interpolated` or `extrapolated`.

    `model` is its best candidate within the budget, which scored `model_value` at `model_cost`. If that candidate was
    picked from close rivals, `value` is corrected for the luck of that pick (the winner's curse).
    """

    family: str
    value: float
    low: float | None
    high: float | None
    basis: str
    model: str
    model_value: float
    model_cost: float
    lr: float | None
    seeds: int
    run_ids: list[str]
    diverged_seeds: int = 0


@dataclass(frozen=True)
class Margin:
    """One family's lead over another, with its standard errors from the seeds and from the test images.

    If the lead is a mean of differences between runs of the same seed, `paired_seeds` is the number of those pairs.
    """

    value: float
    low: float | None
    high: float | None
    seed_error: float | None = None
    test_error: float | None = None
    paired_seeds: int = 0


@dataclass(frozen=True)
class Growth:
    """`error` has the exponents of error against cost (with no floor), over the `measured_range` that families share.

    `size` has the exponents of the best sizes in `isoflop`. `predictions` are for ten times the end of that range.
    """

    measured_range: tuple[float, float]
    error: Exponents
    size: Exponents
    isoflop: dict[str, list[IsoFlop]]
    predictions: dict[str, Prediction]


@dataclass(frozen=True)
class ComparisonResult:
    """The answers of `compare_families`. Under `by`, a "family" is a value of that column.

    `verdict` is `winner`, `within tolerance`, `too close to call`, `no interval`, `alone`, `incomplete` while some
    family is `unscored`, `not tuned` where more tuning might undo a clear lead, or `nothing learnt`. `ruled_out` are
    clearly behind another, and the leader is at most `max_regret` behind any. That and `tolerance` are in the metric's
    own units. `margin` is the leader's over the runner-up, and `margins` has each family's over those below it.
    """

    metric: str
    chosen_on: str
    cost: str
    budget: float
    level: float
    scope: dict[str, Any]
    ranking: list[Standing]
    verdict: str
    winner: str | None
    margin: Margin | None
    extrapolated: bool
    multipliers: list[Multiplier]
    crossovers: list[Crossover]
    cautions: list[Caution]
    ruled_out: list[str] = field(default_factory=list)
    max_regret: float | None = None
    tolerance: float | None = None
    unscored: dict[str, str] = field(default_factory=dict)
    by: str = "family"
    in_points: bool = True
    test_images: int | None = None
    test_groups: int | None = None
    reading: str = ""
    cross_validated_images: int = 0
    margins: dict[str, dict[str, Margin]] = field(default_factory=dict)
    growth: Growth | None = None
