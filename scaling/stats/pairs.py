"""Two families side by side: how much more one needs to match the other, and where they cross."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scaling.stats.decision import NO_INTERVAL, TOO_CLOSE, WINNER_LEVEL
from scaling.stats.estimate import Estimate, known
from scaling.stats.frontier import Curve, ErrorScale, improving
from scaling.stats.sampling_error import SamplingError

NO_CROSSING = "no crossing in the measured range"


@dataclass(frozen=True)
class Multiplier:
    """`family` needs `value` times the cost of `reference` for the same score.

    That is the geometric mean over `score_range`, which both reach. Along it, it runs from `smallest` to `largest`.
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


def _log_costs(curve: Curve, scale: ErrorScale, log_errors: np.ndarray) -> tuple[np.ndarray, Estimate, float]:
    """Return the log costs at which a curve first gets down to some evenly spaced log errors, and their mean.

    Last comes how far that mean would move if all the curve's scores moved by 1.
    """
    reached = scale.to_log_error(curve.scores)
    falling = improving(-reached)
    log_costs = np.interp(-log_errors, -reached[falling], curve.log_x[falling])
    # The area beside the curve changes as the area under it does, which is linear in its points.
    along = np.linspace(log_costs[0], log_costs[-1], 200)
    weights = curve.weights(along).mean(axis=0, keepdims=True) * max(np.ptp(along), 1e-12) / np.ptp(log_errors)
    area = curve.log_error(weights, scale)
    mean = Estimate(log_costs.mean(), area.variance[0], area.degrees_of_freedom[0])
    return log_costs, mean, float((weights / scale.slope(curve.scores)).sum())


def multiplier(curves: dict[str, Curve], family: str, reference: str, sampling: SamplingError) -> Multiplier:
    """Compare two frontiers sideways, naming the one that needs more as the `family`."""
    pair = {name: curves[name] for name in (family, reference)}
    scale = max((curve.scale for curve in pair.values()), key=lambda scale: scale.knee)
    reached = {name: scale.to_log_error(curve.scores) for name, curve in pair.items()}
    highest, lowest = min(each[0] for each in reached.values()), max(each.min() for each in reached.values())
    if highest <= lowest:
        slower, faster = sorted(pair, key=lambda name: -reached[name].min())
        return Multiplier(slower, faster, "no score that both reach in the measured range")
    found = {name: _log_costs(curve, scale, np.linspace(highest, lowest, 65)) for name, curve in pair.items()}
    family, reference = sorted(pair, key=lambda name: -found[name][1].value)
    (more, dearer, _), (fewer, cheaper, _) = found[family], found[reference]
    worst, best = scale.from_log_error(np.array([highest, lowest]))
    share = sampling.paired_share(*(pair[name].point_near(np.exp(found[name][1].value)) for name in pair))
    gap = (dearer - cheaper).widened(
        share * sampling.variance((worst + best) / 2) * sum(each[2] ** 2 for each in found.values()),
        sampling.degrees_of_freedom,
    )
    with np.errstate(over="ignore"):
        low, high = np.exp(gap.interval())
    return Multiplier(
        family,
        reference,
        status=NO_INTERVAL if np.isnan(low) else TOO_CLOSE if gap.interval(WINNER_LEVEL)[0] <= 0 else "measured",
        value=float(np.exp(gap.value)),
        low=known(low),
        high=known(high),
        smallest=float(np.exp(more - fewer).min()),
        largest=float(np.exp(more - fewer).max()),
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


def _zero(log_x: np.ndarray, y: np.ndarray, place: int) -> float:
    """Return the x at which y passes zero between a place and the next."""
    share = y[place] / (y[place] - y[place + 1]) if y[place] != y[place + 1] else 0
    return float(np.exp(log_x[place] + share * (log_x[place + 1] - log_x[place])))


def _signs(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (low > 1e-12).astype(int) - (high < -1e-12)


def crossovers(curves: dict[str, Curve], first: str, second: str, sampling: SamplingError) -> list[Crossover]:
    """Find each crossing. Its interval is the stretch around it in which the gap's own interval holds zero.

    A lead is looked for at every budget, so one counts as clear only at a level that allows for their number.
    """
    one, other, names = curves[first], curves[second], (first, second)
    axis, sign = one.frontier.axis, one.frontier.metric.sign
    start, stop = max(one.frontier.lowest, other.frontier.lowest), min(one.frontier.highest, other.frontier.highest)
    if start >= stop:
        return [Crossover(names, axis, NO_CROSSING)]
    corners = np.exp(np.concatenate([one.log_x, other.log_x]))
    x = np.union1d(np.geomspace(start, stop, 200), corners[(corners > start) & (corners < stop)])
    log_x, ours, theirs = np.log(x), one.at(x), other.at(x)
    share = sampling.paired_share(*(curve.point_near(np.sqrt(start * stop)) for curve in (one, other)))
    gap = (ours - theirs if sign > 0 else theirs - ours).widened(
        share * (sampling.variance(ours.value) + sampling.variance(theirs.value)), sampling.degrees_of_freedom
    )
    has_interval = bool(np.isfinite(gap.variance).all())
    looks = max(2, *(len(set(f.budget_index[(f.x >= start) & (f.x <= stop)])) for f in (one.frontier, other.frontier)))
    low, high = gap.interval() if has_interval else (gap.value, gap.value)
    lead = _signs(low, high)
    clear = _signs(*gap.interval(1 - (1 - WINNER_LEVEL) / looks)) if has_interval else lead

    found = []
    # Each stretch runs from one clear lead to the next, or to an end of the range.
    for left, right in pairwise(np.union1d(np.flatnonzero(clear), [0, len(x) - 1])):
        signed = left + np.flatnonzero(np.abs(gap.value[left : right + 1]) > 1e-12)
        changes = signed[:-1][np.diff(np.sign(gap.value[signed])) != 0]
        if not len(changes):
            continue
        before, after = (
            np.flatnonzero(lead[: changes[0] + 1]),
            changes[-1] + 1 + np.flatnonzero(lead[changes[-1] + 1 :]),
        )
        begins = _zero(log_x, low if lead[before[-1]] > 0 else high, before[-1]) if len(before) else start
        ends = _zero(log_x, low if lead[after[0]] > 0 else high, after[0] - 1) if len(after) else stop
        found.append(
            Crossover(
                names,
                axis,
                status=NO_INTERVAL if not has_interval else "crossing" if clear[left] * clear[right] < 0 else TOO_CLOSE,
                measured_range=(start, stop),
                before=names[int(gap.value[signed[0]] < 0)],
                after=names[int(gap.value[signed[-1]] < 0)],
                value=_zero(log_x, gap.value, changes[len(changes) // 2]),
                low=begins if has_interval else None,
                high=ends if has_interval else None,
            )
        )
    if found:
        return found
    if not clear.any():
        return [Crossover(names, axis, TOO_CLOSE, (start, stop))]
    leader = names[int(clear.sum() < 0)]
    return [Crossover(names, axis, NO_CROSSING, (start, stop), leader, leader)]
