"""A family's best score as a function of cost or of data: chosen on validation data, reported on the metric."""

from functools import cached_property

import numpy as np
import pandas as pd

from scaling.laws.candidates import SAME_BUDGET, Candidates, levels
from scaling.laws.estimate import Estimate, resample


def _improving(choices: np.ndarray) -> np.ndarray:
    """Mark the entries that beat all before them."""
    return np.append(True, choices[1:] > np.maximum.accumulate(choices)[:-1])


class Frontier:
    """The best candidate at each level of `axis`, joined by power laws.

    With `pareto`, as for a cost, a level that does not beat the cheaper ones is skipped. Every resample makes
    these choices anew, so an interval includes the doubt about which candidate is best.
    """

    def __init__(self, family: Candidates, axis: str, pareto: bool = True) -> None:
        self.family, self.axis, self.pareto, self.metric = family, axis, pareto, family.metric
        self.x = family.points[axis].to_numpy(float)
        self.level = levels(self.x, SAME_BUDGET if pareto else 0)
        self.lowest, self.highest = float(self.x[self.level == 0].max()), float(self.x.max())
        self.resamples = resample(family)

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """The candidates on the frontier, for the data as measured and then for each resample."""
        choices = self.resamples.choices
        by_level = np.split(np.argsort(self.level, kind="stable"), np.cumsum(np.bincount(self.level))[:-1])
        winners = np.column_stack([rivals[choices[:, rivals].argmax(axis=1)] for rivals in by_level])
        if not self.pareto:
            return list(winners)
        return [best[_improving(row[best])] for best, row in zip(winners, choices, strict=True)]

    @cached_property
    def _curves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        heights = self.metric.to_log_error(self.resamples.scores)
        return [(np.log(self.x[best]), row[best]) for best, row in zip(self._members, heights, strict=True)]

    @property
    def points(self) -> pd.DataFrame:
        return self.family.points.iloc[self._members[0]]

    @property
    def score_range(self) -> tuple[float, float]:
        """The first and the best score of the frontier, on the straightened scale."""
        heights = self._curves[0][1]
        return float(heights[0]), float(heights.max())

    def at(self, x: float | np.ndarray) -> Estimate:
        """Return the score at some costs or amounts of data. It stays level beyond the ends."""
        heights = np.array([np.interp(np.log(x), *curve) for curve in self._curves])
        return self.resamples.estimate(self.metric.from_log_error(heights))

    def within(self, x: float) -> Estimate:
        """Return the score of the best candidate that costs at most `x`."""
        last = [best[max(0, int((self.x[best] <= x).sum()) - 1)] for best in self._members]
        return self.resamples.estimate(self.resamples.scores[np.arange(len(last)), last])

    def log_costs(self, heights: np.ndarray) -> np.ndarray:
        """Return [1 + draws, heights]: the log cost at which each resample first reaches some straightened scores."""
        log_x, measured = self._curves[0]
        # A resample may start above a score or end below it. It is then continued at the frontier's mean slope.
        slope = (log_x[measured.argmax()] - log_x[0]) / max(measured.max() - measured[0], 1e-12)
        rows = []
        for log_x, reached in self._curves:
            rising = _improving(reached)
            beyond = heights - np.clip(heights, reached[0], reached.max())
            rows.append(np.interp(heights, reached[rising], log_x[rising]) + slope * beyond)
        return np.array(rows)
