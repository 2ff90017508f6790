"""Two families side by side: how much more one needs to match the other, and where they cross."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scaling.laws.estimate import Estimate
from scaling.laws.frontier import Frontier

NO_CROSSING = "no crossing in the measured range"
TOO_CLOSE = "too close to call"
NO_INTERVAL = "no interval"


def known(value: float) -> float | None:
    """Return a plain float, or None for one that is not known."""
    return float(value) if np.isfinite(value) else None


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


def multiplier(frontiers: dict[str, Frontier], family: str, reference: str) -> Multiplier:
    """Compare two frontiers sideways, naming the one that needs more as the `family`."""
    first, second = frontiers[family], frontiers[reference]
    starts, ends = zip(first.log_error_range, second.log_error_range, strict=True)
    highest, lowest = min(starts), max(ends)
    if highest <= lowest:
        slower, faster = sorted((family, reference), key=lambda name: -frontiers[name].log_error_range[1])
        return Multiplier(slower, faster, "no score that both reach in the measured range")
    log_errors = np.linspace(highest, lowest, 65)
    costs = [frontier.log_costs(log_errors) for frontier in (first, second)]
    if costs[0][0].mean() < costs[1][0].mean():
        family, reference, first, second, costs = reference, family, second, first, costs[::-1]
    gap = first.resamples.estimate(costs[0].mean(axis=1)) - second.resamples.estimate(costs[1].mean(axis=1))
    with np.errstate(over="ignore"):
        low, high = np.exp(gap.interval())
    along = np.exp(costs[0][0] - costs[1][0])
    worst, best = first.metric.from_log_error([highest, lowest])
    return Multiplier(
        family,
        reference,
        status=NO_INTERVAL if np.isnan(low) else TOO_CLOSE if low <= 1 else "measured",
        value=float(np.exp(gap.value)),
        low=known(low),
        high=known(high),
        smallest=float(along.min()),
        largest=float(along.max()),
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


def crossovers(frontiers: dict[str, Frontier], first: str, second: str) -> list[Crossover]:
    """Find each crossing. Its interval is the stretch around it in which the gap's own interval holds zero."""
    one, other, names = frontiers[first], frontiers[second], (first, second)
    start, stop = max(one.lowest, other.lowest), min(one.highest, other.highest)
    if start >= stop:
        return [Crossover(names, one.axis, NO_CROSSING)]
    corners = np.concatenate([one.points[one.axis], other.points[one.axis]]).astype(float)
    x = np.union1d(np.geomspace(start, stop, 200), corners[(corners > start) & (corners < stop)])
    log_x = np.log(x)
    gap: Estimate = one.at(x) - other.at(x) if one.metric.sign > 0 else other.at(x) - one.at(x)
    has_interval = bool(np.isfinite(gap.variance).all())
    low, high = gap.interval() if has_interval else (gap.value, gap.value)
    lead = (low > 1e-12).astype(int) - (high < -1e-12)

    found = []
    # Each stretch runs from one clear lead to the next, or to an end of the range.
    edges = np.union1d(np.flatnonzero(lead), [0, len(x) - 1])
    for left, right in pairwise(edges):
        signed = left + np.flatnonzero(np.abs(gap.value[left : right + 1]) > 1e-12)
        changes = signed[:-1][np.diff(np.sign(gap.value[signed])) != 0]
        if not len(changes):
            continue
        begins = _zero(log_x, low if lead[left] > 0 else high, left) if lead[left] else start
        ends = _zero(log_x, low if lead[right] > 0 else high, right - 1) if lead[right] else stop
        clear = lead[left] * lead[right] < 0
        found.append(
            Crossover(
                names,
                one.axis,
                status=NO_INTERVAL if not has_interval else "crossing" if clear else TOO_CLOSE,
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
    if not lead.any():
        return [Crossover(names, one.axis, TOO_CLOSE, (start, stop))]
    leader = names[int(lead.sum() < 0)]
    return [Crossover(names, one.axis, NO_CROSSING, (start, stop), leader, leader)]
