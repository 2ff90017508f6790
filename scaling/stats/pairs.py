"""Two families side by side: how much more one needs to match the other, and where they cross."""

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
    """Invert a curve at some evenly spaced log errors."""
    reached = scale.to_log_error(curve.scores)
    falling = improving(-reached)
    log_costs = np.interp(-log_errors, -reached[falling], curve.log_x[falling])
    # The area beside the curve changes as the area under it does, which is linear in its points.
    along = np.linspace(log_costs[0], log_costs[-1], 200)
    weights = curve.weights(along).mean(axis=0, keepdims=True) * max(np.ptp(along), 1e-12) / np.ptp(log_errors)
    area = curve.log_error(weights, scale)
    mean = Estimate(log_costs.mean(), area.variance[0], area.degrees_of_freedom[0])
    return _CostsToReach(log_costs, mean, float((weights / scale.slope(curve.scores)).sum()))


def multiplier(curves: dict[str, Curve], family: str, reference: str, sampling: SamplingError) -> Multiplier:
    """Compare the costs at which two frontiers reach equal scores. The result's `family` is the one that needs more."""
    pair = {name: curves[name] for name in (family, reference)}
    scale = max((curve.scale for curve in pair.values()), key=lambda scale: scale.knee)
    reached = {name: scale.to_log_error(curve.scores) for name, curve in pair.items()}
    highest = min(log_errors[0] for log_errors in reached.values())
    lowest = max(log_errors.min() for log_errors in reached.values())
    if highest <= lowest:
        slower, faster = sorted(pair, key=lambda name: -reached[name].min())
        return Multiplier(slower, faster, "no score that both reach in the measured range")

    costs = {name: _costs_to_reach(curve, scale, np.linspace(highest, lowest, 65)) for name, curve in pair.items()}
    family, reference = sorted(pair, key=lambda name: -costs[name].mean.value)
    worst, best = scale.from_log_error(np.array([highest, lowest]))
    one, other = (pair[name].point_near(np.exp(costs[name].mean.value)) for name in pair)
    score_variance = sampling.paired_share(one, other) * sampling.variance((worst + best) / 2)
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
    """Where the lead passes from `before` to `after` along `axis`. With no crossing, both name the leader.

    Under `too close to call` the lead is not clear on both sides, and `low` or `high` may just be where the
    measured range ends.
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


def _zero(log_x: np.ndarray, y: np.ndarray, index: int) -> float:
    """Return the x at which y passes zero between an index and the next."""
    share = y[index] / (y[index] - y[index + 1]) if y[index] != y[index + 1] else 0
    return float(np.exp(log_x[index] + share * (log_x[index + 1] - log_x[index])))


def _signs(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return 1 where an interval lies above zero, -1 where it lies below, and 0 where it holds zero."""
    return np.select([low > _ROUNDING, high < -_ROUNDING], [1, -1], 0)


def _lead_along(one: Curve, other: Curve, x: np.ndarray, sampling: SamplingError) -> Estimate:
    """Return how far one curve is ahead of another at some rising x."""
    ours = one.at(x)
    theirs = other.at(x)
    gap = ours - theirs if one.frontier.metric.sign > 0 else theirs - ours
    middle = np.sqrt(x[0] * x[-1])
    share = sampling.paired_share(one.point_near(middle), other.point_near(middle))
    test_variance = share * (sampling.variance(ours.value) + sampling.variance(theirs.value))
    return gap.widened(test_variance, sampling.degrees_of_freedom)


def _budgets_between(frontier: Frontier, start: float, stop: float) -> int:
    return len(set(frontier.budget_index[(frontier.x >= start) & (frontier.x <= stop)]))


def crossovers(curves: dict[str, Curve], first: str, second: str, sampling: SamplingError) -> list[Crossover]:
    """Find each crossing. Its interval is the stretch around it in which the gap's own interval holds zero.

    A lead is looked for at every budget, so one counts as clear only at a level that allows for their number.
    """
    one = curves[first]
    other = curves[second]
    names = (first, second)
    axis = one.frontier.axis
    start = max(one.frontier.lowest, other.frontier.lowest)
    stop = min(one.frontier.highest, other.frontier.highest)
    if start >= stop:
        return [Crossover(names, axis, NO_CROSSING)]
    corners = np.exp(np.concatenate([one.log_x, other.log_x]))
    x = np.union1d(np.geomspace(start, stop, 200), corners[(corners > start) & (corners < stop)])
    log_x = np.log(x)
    gap = _lead_along(one, other, x, sampling)

    # `lead` says who is ahead at the intervals' usual level, and `clear` at the stricter one.
    has_interval = bool(np.isfinite(gap.variance).all())
    low, high = gap.interval() if has_interval else (gap.value, gap.value)
    lead = _signs(low, high)
    clear = lead
    if has_interval:
        looks = max(2, _budgets_between(one.frontier, start, stop), _budgets_between(other.frontier, start, stop))
        clear = _signs(*gap.interval(1 - (1 - CLEAR_LEVEL) / looks))

    def interval_around(changes: np.ndarray) -> tuple[float, float]:
        """Return where the last lead before some changes of sign ends, and where the first one after them begins."""
        before = np.flatnonzero(lead[: changes[0] + 1])
        after = changes[-1] + 1 + np.flatnonzero(lead[changes[-1] + 1 :])
        nearer_end = {1: low, -1: high}
        begins = _zero(log_x, nearer_end[lead[before[-1]]], before[-1]) if len(before) else start
        ends = _zero(log_x, nearer_end[lead[after[0]]], after[0] - 1) if len(after) else stop
        return begins, ends

    crossings = []
    # Each stretch runs from one clear lead to the next, or to an end of the range.
    for left, right in pairwise(np.union1d(np.flatnonzero(clear), [0, len(x) - 1])):
        nonzero = left + np.flatnonzero(np.abs(gap.value[left : right + 1]) > _ROUNDING)
        changes = nonzero[:-1][np.diff(np.sign(gap.value[nonzero])) != 0]
        if not len(changes):
            continue
        crossing = Crossover(
            names,
            axis,
            status=NO_INTERVAL,
            measured_range=(start, stop),
            before=second if gap.value[nonzero[0]] < 0 else first,
            after=second if gap.value[nonzero[-1]] < 0 else first,
            value=_zero(log_x, gap.value, changes[len(changes) // 2]),
        )
        if has_interval:
            begins, ends = interval_around(changes)
            status = "crossing" if clear[left] * clear[right] < 0 else TOO_CLOSE
            crossing = replace(crossing, status=status, low=begins, high=ends)
        crossings.append(crossing)
    if crossings:
        return crossings
    if not clear.any():
        return [Crossover(names, axis, TOO_CLOSE, (start, stop))]
    leader = second if clear.sum() < 0 else first
    return [Crossover(names, axis, NO_CROSSING, (start, stop), leader, leader)]
