"""Two families side by side: how much more one needs to match the other, and where they cross."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scaling.stats.decision import CLEAR_LEVEL, NO_INTERVAL, TOO_CLOSE
from scaling.stats.estimate import Estimate, known
from scaling.stats.frontier import Curve, ErrorScale, Frontier, improving
from scaling.stats.sampling_error import SamplingError

NO_CROSSING = "no crossing in the measured range"
# A smaller gap between two scores is only rounding.
_ROUNDING = 1e-12
# A multiplier is a mean over this many scores, evenly spaced in log error.
_GRID_SCORES = 65
# A curve is read at this many costs, evenly spaced in log cost, to find the area under it or where it crosses another.
_GRID_COSTS = 200


@dataclass(frozen=True)
class Multiplier:
    """`family` needs `value` times the cost of `reference` for the same score.

    `value` is the geometric mean over `score_range`, which both reach. `smallest` and `largest` are its extremes there.
    """

    family: str
    reference: str
    status: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    smallest: float | None = None
    largest: float | None = None
    score_range: tuple[float, float] | None = None


class _CostsToReach(NamedTuple):
    """The log costs at which a curve first reaches some scores, and their mean.

    `sensitivity` is how far that mean would move if all the curve's scores moved by 1.
    """

    log_costs: np.ndarray
    mean: Estimate
    sensitivity: float


def _costs_to_reach(curve: Curve, scale: ErrorScale, log_errors: np.ndarray) -> _CostsToReach:
    """Invert a curve at some evenly spaced log errors, which fall.

    The mean log cost is the area between the curve and the error axis, divided by the range of log errors. When a point
    of the curve moves, that area changes by as much as the area under the curve does. The area under the curve is a
    weighted sum of the points' log errors, so the variance of that sum gives the variance of the mean.
    """
    curve_log_errors = scale.to_log_error(curve.scores)
    is_new_best = improving(-curve_log_errors)
    # The errors are negated because np.interp needs them to rise.
    log_costs = np.interp(-log_errors, -curve_log_errors[is_new_best], curve.log_x[is_new_best])
    grid = np.linspace(log_costs[0], log_costs[-1], _GRID_COSTS)
    area_weights = curve.weights(grid).mean(axis=0, keepdims=True) * max(np.ptp(grid), 1e-12)
    weights = area_weights / np.ptp(log_errors)
    area = curve.log_error(weights, scale)
    mean = Estimate(log_costs.mean(), area.variance[0], area.degrees_of_freedom[0])
    return _CostsToReach(log_costs, mean, float((weights / scale.slope(curve.scores)).sum()))


def multiplier(curves: dict[str, Curve], first: str, second: str, sampling: SamplingError) -> Multiplier:
    """Compare the costs at which two frontiers reach equal scores. The result's `family` is the one that needs more."""
    pair = {name: curves[name] for name in (first, second)}
    # The curves need one scale. Each needs it to be linear below its own knee, and the larger knee does that for both.
    scale = max((curve.scale for curve in pair.values()), key=lambda scale: scale.knee)
    log_errors = {name: scale.to_log_error(curve.scores) for name, curve in pair.items()}
    # The errors that both curves pass through run from the better of their starts to the worse of their bests.
    shared_start = min(errors[0] for errors in log_errors.values())
    shared_end = max(errors.min() for errors in log_errors.values())
    if shared_start <= shared_end:
        worse, better = sorted(pair, key=lambda name: -log_errors[name].min())
        return Multiplier(worse, better, "no score that both reach in the measured range")

    shared_log_errors = np.linspace(shared_start, shared_end, _GRID_SCORES)
    costs = {name: _costs_to_reach(curve, scale, shared_log_errors) for name, curve in pair.items()}
    family, reference = sorted(pair, key=lambda name: -costs[name].mean.value)
    worst, best = scale.from_log_error(np.array([shared_start, shared_end]))
    # The test set moves all of a curve's scores together. Its error is taken at the middle of the shared range.
    middle_points = [pair[name].point_near(np.exp(costs[name].mean.value)) for name in pair]
    score_variance = sampling.paired_share(*middle_points) * sampling.variance((worst + best) / 2)
    test_variance = score_variance * (costs[family].sensitivity ** 2 + costs[reference].sensitivity ** 2)
    log_ratio = (costs[family].mean - costs[reference].mean).widened(test_variance, sampling.degrees_of_freedom)
    with np.errstate(over="ignore"):
        low, high = np.exp(log_ratio.interval())
    if np.isnan(low):
        status = NO_INTERVAL
    elif log_ratio.interval(CLEAR_LEVEL)[0] <= 0:
        status = TOO_CLOSE
    else:
        status = "measured"
    ratios = np.exp(costs[family].log_costs - costs[reference].log_costs)
    return Multiplier(
        family,
        reference,
        status,
        value=float(np.exp(log_ratio.value)),
        low=known(low),
        high=known(high),
        smallest=float(ratios.min()),
        largest=float(ratios.max()),
        score_range=(float(worst), float(best)),
    )


@dataclass(frozen=True)
class Crossover:
    """Where the lead passes from `before` to `after` along `axis`.

    With no crossing, both name the leader, unless the families share no `measured_range` and so have none. Under
    `too close to call` the lead is not clear on both sides, and `low` or `high` may just be where that range ends.
    """

    families: tuple[str, str]
    axis: str
    status: str
    measured_range: tuple[float, float] | None = None
    before: str | None = None
    after: str | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None


def _signs(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return 1 where an interval lies above zero, -1 where it lies below, and 0 where it holds zero."""
    return np.select([low > _ROUNDING, high < -_ROUNDING], [1, -1], 0)


def _lead_along(first: Curve, second: Curve, x: np.ndarray, sampling: SamplingError) -> Estimate:
    """Return how far the first curve is ahead of the second at some rising x."""
    first_scores = first.at(x)
    second_scores = second.at(x)
    gap = first_scores - second_scores if first.frontier.metric.sign > 0 else second_scores - first_scores
    middle = np.sqrt(x[0] * x[-1])
    share = sampling.paired_share(first.point_near(middle), second.point_near(middle))
    test_variance = share * (sampling.variance(first_scores.value) + sampling.variance(second_scores.value))
    return gap.widened(test_variance, sampling.degrees_of_freedom)


def _budgets_between(frontier: Frontier, start: float, stop: float) -> int:
    return len(set(frontier.budget_index[(frontier.x >= start) & (frontier.x <= stop)]))


class _Gap:
    """How far the first curve is ahead of the second, on a grid from `start` to `stop`. An index is into that grid.

    `lead` is 1 where the gap's interval puts the first curve ahead, -1 where it puts the second ahead, and else 0.
    `clear_lead` is the same at a stricter level. Without an interval, both are the sign of the gap.
    """

    def __init__(self, first: Curve, second: Curve, start: float, stop: float, sampling: SamplingError) -> None:
        self.start = start
        self.stop = stop
        corners = np.exp(np.concatenate([first.log_x, second.log_x]))
        x = np.union1d(np.geomspace(start, stop, _GRID_COSTS), corners[(corners > start) & (corners < stop)])
        self.log_x = np.log(x)
        gap = _lead_along(first, second, x, sampling)
        self.value = gap.value
        self.has_interval = bool(np.isfinite(gap.variance).all())
        self.low, self.high = gap.interval() if self.has_interval else (gap.value, gap.value)
        self.lead = _signs(self.low, self.high)
        self.clear_lead = self.lead
        if self.has_interval:
            # Bonferroni's correction: a lead is tested at every budget, and at least at both ends of the range.
            tests = max(2, *(_budgets_between(curve.frontier, start, stop) for curve in (first, second)))
            self.clear_lead = _signs(*gap.interval(1 - (1 - CLEAR_LEVEL) / tests))

    def stretches(self) -> Iterator[tuple[int, int]]:
        """Return the first and last index of each stretch, which ends at a clear lead or at an end of the grid."""
        return pairwise(np.union1d(np.flatnonzero(self.clear_lead), [0, len(self.value) - 1]))

    def sign_changes(self, left: int, right: int) -> np.ndarray:
        """Return the indices in a stretch after which the gap changes its sign. Ties are skipped."""
        untied = left + np.flatnonzero(np.abs(self.value[left : right + 1]) > _ROUNDING)
        differs_from_next = np.diff(np.sign(self.value[untied])) != 0
        return untied[:-1][differs_from_next]

    def zero_after(self, index: int, y: np.ndarray) -> float:
        """Return the x at which y passes zero between an index and the next."""
        share = y[index] / (y[index] - y[index + 1]) if y[index] != y[index + 1] else 0
        return float(np.exp(self.log_x[index] + share * (self.log_x[index + 1] - self.log_x[index])))

    def _bound_nearer_zero(self, index: int) -> np.ndarray:
        """Return the bound of the interval whose sign decides the lead at an index."""
        return self.low if self.lead[index] > 0 else self.high

    def interval_around(self, changes: np.ndarray) -> tuple[float, float]:
        """Return where the last lead before some changes of sign ends, and where the first one after them begins."""
        leads = np.flatnonzero(self.lead)
        earlier = leads[leads <= changes[0]]
        later = leads[leads > changes[-1]]
        low = self.zero_after(earlier[-1], self._bound_nearer_zero(earlier[-1])) if len(earlier) else self.start
        high = self.zero_after(later[0] - 1, self._bound_nearer_zero(later[0])) if len(later) else self.stop
        return low, high


def crossovers(curves: dict[str, Curve], first: str, second: str, sampling: SamplingError) -> list[Crossover]:
    """Find each crossing. Its interval is the range around it in which the gap's own interval holds zero."""
    names = (first, second)
    axis = curves[first].frontier.axis
    start = max(curves[name].frontier.lowest for name in names)
    stop = min(curves[name].frontier.highest for name in names)
    if start >= stop:
        return [Crossover(names, axis, NO_CROSSING)]
    gap = _Gap(curves[first], curves[second], start, stop, sampling)

    crossings = []
    for left, right in gap.stretches():
        changes = gap.sign_changes(left, right)
        if not len(changes):
            continue
        # Noise may change the sign several times between two clear leads. That is one crossing, at the middle change.
        crossing = Crossover(
            names,
            axis,
            status=NO_INTERVAL,
            measured_range=(start, stop),
            before=first if gap.value[changes[0]] > 0 else second,
            after=second if gap.value[changes[-1]] > 0 else first,
            value=gap.zero_after(changes[len(changes) // 2], gap.value),
        )
        if gap.has_interval:
            low, high = gap.interval_around(changes)
            has_opposite_leads = gap.clear_lead[left] * gap.clear_lead[right] < 0
            crossing = replace(crossing, status="crossing" if has_opposite_leads else TOO_CLOSE, low=low, high=high)
        crossings.append(crossing)
    if crossings:
        return crossings
    if not gap.clear_lead.any():
        return [Crossover(names, axis, TOO_CLOSE, (start, stop))]
    leader = second if gap.clear_lead.sum() < 0 else first
    return [Crossover(names, axis, NO_CROSSING, (start, stop), before=leader, after=leader)]
