"""Stepping through a search space, and measuring how many steps apart two settings are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from scaling.families.space import Choice, Log
from scaling.optimize.coordinates import indicators

Space = Mapping[str, Log | Choice]
Point = dict[str, Any]
# This many steps make a distance of 1 in the surrogate's coordinates.
_STEPS_PER_RANGE = 3


def is_ordered(values: Log | Choice) -> bool:
    return isinstance(values, Log) or all(type(value) in (int, float) for value in values.values)


def stepped(values: Log | Choice, value: float, steps: int) -> Any:
    """Return the value some steps above or below another, or that value itself where the space ends."""
    if isinstance(values, Choice):
        # The values in the direction of the steps, nearest first.
        beyond = sorted((other for other in values.values if (other - value) * steps > 0), reverse=steps < 0)
        return beyond[: abs(steps)][-1] if beyond else value
    moved = values.nearest(value * values.step**steps)
    # Rounding to a multiple may have undone the move. Then take the next multiple.
    if (moved - value) * steps <= 0 and values.multiple_of:
        moved = values.nearest(value + math.copysign(values.multiple_of, steps))
    return moved if (moved - value) * steps > 0 else value


def alternatives(values: Log | Choice, value: Any) -> list[Any]:
    """Return the values that are one step from another, the higher one first."""
    if isinstance(values, Choice) and not is_ordered(values):
        return [other for other in values.values if other != value]
    return [other for other in (stepped(values, value, 1), stepped(values, value, -1)) if other != value]


def steps_between(values: Log | Choice, start: float, end: float) -> float:
    if isinstance(values, Log):
        # A zero lies one step below the range.
        floor = values.low / values.step
        return math.log(max(end, floor) / max(start, floor), values.step)
    ranks = np.interp([start, end], sorted(values.values), range(len(values.values)))
    return float(ranks[1] - ranks[0])


def carried(space: Space, point: Point, origin: Point, target: Point) -> Point:
    """Return `target`, changed in the ways in which `point` differs from `origin`."""
    moved = dict(target)
    for key, values in space.items():
        if key not in point or point[key] == origin[key]:
            continue
        if isinstance(values, Log):
            moved[key] = values.nearest(target[key] * values.step ** steps_between(values, origin[key], point[key]))
        else:
            moved[key] = point[key]
    return moved


def positions(space: Space, points: Sequence[Point], origins: Sequence[Point]) -> np.ndarray:
    """Return [points, coordinates]: how each point differs from its origin. A missing key is no difference."""
    columns = []
    for key, values in space.items():
        pairs = [(origin[key], (origin | point)[key]) for point, origin in zip(points, origins, strict=True)]
        if is_ordered(values):
            steps = [steps_between(values, start, end) for start, end in pairs]
            columns.append(np.array(steps) / _STEPS_PER_RANGE)
        else:
            columns += indicators(pd.Series(["" if start == end else repr(end) for start, end in pairs]))
    return np.column_stack([column for column in columns if np.ptp(column)] or [np.zeros(len(points))])
