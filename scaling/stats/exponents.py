"""Exponents with their intervals, and tests of whether two differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from scaling.stats.decision import CLEAR_LEVEL
from scaling.stats.estimate import known
from scaling.stats.trend import Trend, TrendGap

# A crossing is looked for up to this many times beyond the runs.
CROSSING_REACH = 1000
# The crossing and the ends of its interval are read off a grid of this many costs.
_GRID_COSTS = 4001


@dataclass(frozen=True)
class Exponent:
    """A family's error, or its best size, is proportional to cost^`value`. `budgets` counts the points of the fit."""

    family: str
    value: float
    low: float | None
    high: float | None
    budgets: int


@dataclass(frozen=True)
class LawCrossing:
    """The cost at which two lines cross. An end of its interval is None where that is open."""

    cost: float
    low: float | None
    high: float | None
    extrapolated: bool


@dataclass(frozen=True)
class ExponentGap:
    """The exponent of `family` is steeper than that of `reference`, by `value`.

    `differ` says that the gap is significant after correcting for the number of pairs. `p_value` is uncorrected.
    """

    family: str
    reference: str
    value: float
    low: float | None
    high: float | None
    p_value: float | None
    differ: bool
    crossing: LawCrossing | None = None


@dataclass(frozen=True)
class Exponents:
    """The exponent of each family that has one, and the gap between each pair."""

    families: list[Exponent]
    gaps: list[ExponentGap]


def _crossing(gap: TrendGap) -> LawCrossing | None:
    """Return where two lines cross, with Fieller's interval: the costs at which their gap's interval holds zero."""
    measured = np.concatenate([gap.first.log_x, gap.second.log_x])
    reach = np.log(CROSSING_REACH)
    log_x = np.linspace(measured.min() - reach, measured.max() + reach, _GRID_COSTS)
    gaps = gap.at(log_x)
    if gaps.value[0] * gaps.value[-1] >= 0:
        return None
    crossing = np.abs(gaps.value).argmin()
    low, high = gaps.interval()
    excludes_zero = low * high > 0
    clear_before = log_x[:crossing][excludes_zero[:crossing]]
    clear_after = log_x[crossing + 1 :][excludes_zero[crossing + 1 :]]
    return LawCrossing(
        cost=float(np.exp(log_x[crossing])),
        low=float(np.exp(clear_before[-1])) if len(clear_before) else None,
        high=float(np.exp(clear_after[0])) if len(clear_after) else None,
        extrapolated=not measured.min() <= log_x[crossing] <= measured.max(),
    )


def exponents_of(trends: Mapping[str, Trend], *, falling: bool) -> Exponents:
    """Return the trends' slopes and their gaps. `falling` trends (errors) whose slopes differ also get a crossing."""
    slopes = {family: trend.slope() for family, trend in trends.items()}
    sign = -1 if falling else 1
    steepest_first = sorted(slopes, key=lambda family: -sign * slopes[family].value)
    pairs = list(combinations(steepest_first, 2))
    gaps = []
    for family, reference in pairs:
        lines = TrendGap(trends[family], trends[reference])
        slope = lines.slope()
        gap = replace(slope, value=sign * slope.value)
        low, high = gap.known_interval()
        differ = gap.p_value < (1 - CLEAR_LEVEL) / len(pairs)
        crossing = _crossing(lines) if falling and differ else None
        gaps.append(ExponentGap(family, reference, float(gap.value), low, high, known(gap.p_value), differ, crossing))
    families = []
    for family in steepest_first:
        low, high = slopes[family].known_interval()
        families.append(Exponent(family, float(slopes[family].value), low, high, len(trends[family].log_x)))
    return Exponents(families, gaps)
