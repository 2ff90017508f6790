"""A family's best score as a function of cost or of data: chosen on validation data, reported on the metric."""

from functools import cached_property

import numpy as np
import pandas as pd

from scaling.laws.candidates import SAME_BUDGET, Candidates, budget_indices
from scaling.laws.estimate import Estimate, resample


def _improving(choices: np.ndarray) -> np.ndarray:
    """Mark the entries that beat all before them."""
    return np.append(True, choices[1:] > np.maximum.accumulate(choices)[:-1])


class Frontier:
    """The best candidate at each value of `axis`, joined by power laws.

    With `pareto`, as for a cost, a budget that does not beat the cheaper ones is skipped. Every resample makes
    these choices anew, so an interval includes the uncertainty about which candidate is best.
    """

    def __init__(self, family: Candidates, axis: str, pareto: bool = True) -> None:
        self.family, self.axis, self.pareto, self.metric = family, axis, pareto, family.metric
        self.x = family.points[axis].to_numpy(float)
        self.budget_index = budget_indices(self.x, SAME_BUDGET if pareto else 0)
        self.lowest, self.highest = float(self.x[self.budget_index == 0].max()), float(self.x.max())
        self.resamples = resample(family)

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """The candidates on the frontier, for the data as measured and then for each resample."""
        choices = self.resamples.choices
        by_budget = np.split(
            np.argsort(self.budget_index, kind="stable"), np.cumsum(np.bincount(self.budget_index))[:-1]
        )
        winners = np.column_stack([rivals[choices[:, rivals].argmax(axis=1)] for rivals in by_budget])
        if not self.pareto:
            return list(winners)
        return [best[_improving(row[best])] for best, row in zip(winners, choices, strict=True)]

    @cached_property
    def _curves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        log_errors = self.metric.to_log_error(self.resamples.scores)
        return [(np.log(self.x[best]), row[best]) for best, row in zip(self._members, log_errors, strict=True)]

    @property
    def points(self) -> pd.DataFrame:
        return self.family.points.iloc[self._members[0]]

    @property
    def log_error_range(self) -> tuple[float, float]:
        """The first and the lowest log error of the frontier."""
        log_errors = self._curves[0][1]
        return float(log_errors[0]), float(log_errors.min())

    def at(self, x: float | np.ndarray) -> Estimate:
        """Return the score at some costs or amounts of data. It stays level beyond the ends."""
        log_errors = np.array([np.interp(np.log(x), *curve) for curve in self._curves])
        return self.resamples.estimate(self.metric.from_log_error(log_errors))

    def within(self, x: float) -> Estimate:
        """Return the score of the best candidate that costs at most `x`."""
        last = [best[max(0, int((self.x[best] <= x).sum()) - 1)] for best in self._members]
        return self.resamples.estimate(self.resamples.scores[np.arange(len(last)), last])

    def log_costs(self, log_errors: np.ndarray) -> np.ndarray:
        """Return [1 + draws, log errors]: the log cost at which each resample first gets down to each."""
        log_x, measured = self._curves[0]
        # A resample may start below an error or end above it. It is then continued at the frontier's mean slope.
        slope = (log_x[measured.argmin()] - log_x[0]) / max(measured[0] - measured.min(), 1e-12)
        rows = []
        for log_x, reached in self._curves:
            falling = _improving(-reached)
            beyond = np.clip(log_errors, reached.min(), reached[0]) - log_errors
            rows.append(np.interp(-log_errors, -reached[falling], log_x[falling]) + slope * beyond)
        return np.array(rows)
