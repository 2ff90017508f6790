"""Exponents with their intervals, and tests of whether two differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from scaling.stats.decision import WINNER_LEVEL
from scaling.stats.estimate import Estimate, known
from scaling.stats.trend import Trend, TrendGap

# A crossing is looked for up to this many times beyond the runs.
CROSSING_REACH = 1000


@dataclass(frozen=True)
class Exponent:
    """A family's error, or its best size, goes as its cost to the power `value`, over so many `budgets`."""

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

    `differ` says that this is clear, allowing for the number of pairs, which `p_value` does not.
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
    """Those of the families that have one, and each pair's gap."""

    families: list[Exponent]
    gaps: list[ExponentGap]


def _ends(estimate: Estimate) -> tuple[float | None, float | None]:
    low, high = estimate.interval()
    return known(low), known(high)


def gap_of(family: str, reference: str, gap: Estimate, pairs: int) -> ExponentGap:
    low, high = _ends(gap)
    differ = gap.p_value < (1 - WINNER_LEVEL) / pairs
    return ExponentGap(family, reference, float(gap.value), low, high, known(gap.p_value), differ)


def _crossing(gap: TrendGap) -> LawCrossing | None:
    """Its interval is the stretch in which the gap's own interval holds zero, which is Fieller's."""
    measured = np.concatenate([gap.first.log_x, gap.second.log_x])
    reach = np.log(CROSSING_REACH)
    log_x = np.linspace(measured.min() - reach, measured.max() + reach, 4001)
    along = gap.at(log_x)
    if along.value[0] * along.value[-1] >= 0:
        return None
    at = np.abs(along.value).argmin()
    low, high = along.interval()
    is_clear = low * high > 0
    before, after = log_x[:at][is_clear[:at]], log_x[at + 1 :][is_clear[at + 1 :]]
    return LawCrossing(
        cost=float(np.exp(log_x[at])),
        low=float(np.exp(before[-1])) if len(before) else None,
        high=float(np.exp(after[0])) if len(after) else None,
        extrapolated=not measured.min() <= log_x[at] <= measured.max(),
    )


def exponents_of(trends: Mapping[str, Trend], falling: bool) -> Exponents:
    """Return the slopes of some lines. Those of errors are `falling`, and where two differ, they cross somewhere."""
    slopes = {family: trend.slope() for family, trend in trends.items()}
    sign = -1 if falling else 1
    steepest_first = sorted(slopes, key=lambda family: -sign * slopes[family].value)
    pairs = list(combinations(steepest_first, 2))
    gaps = []
    for family, reference in pairs:
        lines = TrendGap(trends[family], trends[reference])
        slope = lines.slope()
        gap = gap_of(family, reference, replace(slope, value=sign * slope.value), len(pairs))
        gaps.append(replace(gap, crossing=_crossing(lines)) if falling and gap.differ else gap)
    families = [
        Exponent(family, float(slopes[family].value), *_ends(slopes[family]), len(trends[family].log_x))
        for family in steepest_first
    ]
    return Exponents(families, gaps)
