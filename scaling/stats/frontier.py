"""A family's best score as a function of cost or of data: chosen on validation data, reported on the metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from scaling.stats.candidates import Candidates
from scaling.stats.estimate import Estimate, as_arrays
from scaling.stats.noise import Noise
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.metric import Metric

# An error that falls this many times over, from one budget to the next, has hit zero and follows no power law.
_STEEPEST_FALL = 10


def improving(values: np.ndarray) -> np.ndarray:
    """Mark the entries that beat all before them."""
    return np.append(True, values[1:] > np.maximum.accumulate(values)[:-1])


@dataclass(frozen=True)
class ErrorScale:
    """The log of a metric's error, in which a power law in cost is a straight line. Lower is better.

    Below the error `knee` the scale is linear, so that it is also defined for a perfect score or a negative loss.
    """

    metric: Metric
    knee: float

    @classmethod
    def fitting(cls, metric: Metric, scores: np.ndarray) -> "ErrorScale":
        """Return the scale for a frontier's scores, which come cheapest first."""
        errors = cls(metric, knee=1).error(scores)
        if errors[0] <= 0:
            # With the knee above every error, the scale is linear throughout.
            return cls(metric, knee=max(1.0, 2 * float(np.abs(errors).max())))
        before_steep_falls = np.flatnonzero(errors[1:] * _STEEPEST_FALL < errors[:-1])
        if len(before_steep_falls):
            return cls(metric, knee=float(errors[before_steep_falls[0]]))
        # With the knee below every error, the scale is logarithmic throughout.
        return cls(metric, knee=float(errors.min() / 2))

    @property
    def _perfect_score(self) -> float:
        return 1.0 if self.metric.kind == "accuracy" else 0.0

    def error(self, scores: Any) -> np.ndarray:
        return self._perfect_score - self.metric.sign * np.asarray(scores, float)

    def score(self, errors: Any) -> Any:
        return self.metric.sign * (self._perfect_score - errors)

    def to_log_error(self, scores: Any) -> np.ndarray:
        ratio = self.error(scores) / self.knee
        return np.where(ratio > 1, np.log(np.maximum(ratio, 1)), ratio - 1)

    def from_log_error(self, log_errors: Any) -> np.ndarray:
        errors = self.knee * np.where(log_errors > 0, np.exp(log_errors), np.add(log_errors, 1))
        return self.score(errors)

    def slope(self, scores: Any) -> np.ndarray:
        """Return how far a score moves for a unit of log error."""
        return np.maximum(self.error(scores), self.knee)


class Frontier:
    """The best candidate at each value of `axis`, joined by power laws.

    With `pareto`, as for a cost, a budget that does not beat the cheaper ones is skipped.
    `x` and `budget_index` have an entry for each of the family's candidates, on the frontier or not.
    """

    def __init__(self, family: Candidates, axis: str, pareto: bool = True) -> None:
        self.family = family
        self.axis = axis
        self.pareto = pareto
        self.metric = family.metric
        self.x = family.points[axis].to_numpy(float)
        self.budget_index = budget_indices(self.x, SAME_BUDGET if pareto else 0)
        self.lowest = float(self.x[self.budget_index == 0].max())
        self.highest = float(self.x.max())
        self._rows = family.points.index.to_numpy()
        self._choices = family.points["choice"].to_numpy()
        # Sorted by budget and then best first, each budget's first candidate is its best.
        ranked = np.lexsort((-self._choices, self.budget_index))
        _, first_of_budget = np.unique(self.budget_index[ranked], return_index=True)
        best = ranked[first_of_budget]
        self._members = best[improving(self._choices[best])] if pareto else best

    @property
    def points(self) -> pd.DataFrame:
        return self.family.points.iloc[self._members]

    def best_within(self, x: float, noise: Noise) -> tuple[pd.Series, Estimate]:
        """Return the best candidate that costs at most `x`, and its score after allowing for luck."""
        rivals = np.flatnonzero(self.x <= x)
        rivals = rivals[np.argsort(self.x[rivals], kind="stable")]
        best = rivals[self._choices[rivals].argmax()]
        return self.family.points.iloc[best], noise.estimate(self._rows[best], self._rows[rivals])

    def curve(self, noise: Noise) -> "Curve":
        estimates = []
        for member in self._members:
            budget = self.budget_index[member]
            is_rival = self.budget_index <= budget if self.pareto else self.budget_index == budget
            estimates.append(noise.estimate(self._rows[member], self._rows[is_rival]))
        values, variances, degrees = as_arrays(estimates)
        covariance = np.sqrt(np.outer(variances, variances)) * noise.correlation_matrix(self._rows[self._members])
        return Curve(self, np.log(self.x[self._members]), values, covariance, degrees)


@dataclass(frozen=True)
class Curve:
    """A frontier's scores after allowing for luck, with their covariance over seeds."""

    frontier: Frontier
    log_x: np.ndarray
    scores: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: np.ndarray

    @cached_property
    def scale(self) -> ErrorScale:
        return ErrorScale.fitting(self.frontier.metric, self.scores)

    def weights(self, log_x: np.ndarray) -> np.ndarray:
        """Return the [len(log_x), points] weights that interpolate the curve. It stays level beyond its ends."""
        position = np.interp(log_x, self.log_x, np.arange(len(self.log_x)))
        return np.maximum(0, 1 - np.abs(position[:, None] - np.arange(len(self.log_x))))

    def log_error(self, weights: np.ndarray, scale: ErrorScale) -> Estimate:
        """Return weighted sums of the points' log errors."""
        scaled = weights / scale.slope(self.scores)
        uses_unknown_variance = weights @ np.isnan(self.covariance.diagonal()) > 0
        variance = np.where(uses_unknown_variance, np.nan, 0)
        variance += (scaled @ np.nan_to_num(self.covariance) * scaled).sum(axis=1)
        degrees_of_freedom = weights @ np.nan_to_num(self.degrees_of_freedom, nan=1) / weights.sum(axis=1)
        return Estimate(weights @ scale.to_log_error(self.scores), variance, degrees_of_freedom)

    def at(self, x: np.ndarray) -> Estimate:
        """Return the score at some costs, or amounts of data."""
        log_error = self.log_error(self.weights(np.log(x)), self.scale)
        scores = self.scale.from_log_error(log_error.value)
        return Estimate(scores, log_error.variance * self.scale.slope(scores) ** 2, log_error.degrees_of_freedom)

    def point_near(self, x: float) -> pd.Series:
        return self.frontier.points.iloc[np.abs(self.log_x - np.log(x)).argmin()]
