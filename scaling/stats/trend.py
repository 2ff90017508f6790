"""Straight lines in log-log space, through points whose own errors are partly known."""

from dataclasses import dataclass, replace

import numpy as np

from scaling.stats.estimate import KNOWN, Estimate
from scaling.tables.budgets import SAME_BUDGET

# A line fits any two points, so it takes a third to show the scatter.
FEWEST_POINTS = 3


@dataclass(frozen=True)
class Trend:
    """The least-squares line of `log_y` on `log_x`. `covariance` has what is known of the errors in `log_y`."""

    log_x: np.ndarray
    log_y: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: float = KNOWN

    @property
    def _slope_weights(self) -> np.ndarray:
        centred = self.log_x - self.log_x.mean()
        return centred / (centred @ centred)

    def _height_weights(self, log_x: np.ndarray) -> np.ndarray:
        """Return the [len(log_x), points] weights on `log_y` that give the line's height at some log x."""
        return 1 / len(self.log_x) + np.outer(log_x - self.log_x.mean(), self._slope_weights)

    def _scatter(self) -> float:
        """Return the variance about the line that the known errors do not explain."""
        to_residuals = np.eye(len(self.log_x)) - self._height_weights(self.log_x)
        residuals = to_residuals @ self.log_y
        excess = residuals @ residuals - np.trace(to_residuals @ self.covariance)
        return max(0.0, excess / (len(self.log_x) - 2))

    def _weighted_sum(self, weights: np.ndarray) -> Estimate:
        known_variance = (weights @ self.covariance * weights).sum(axis=-1)
        estimate = Estimate(weights @ self.log_y, known_variance, self.degrees_of_freedom)
        estimate = estimate.widened(self._scatter() * (weights**2).sum(axis=-1), len(self.log_x) - 2)
        # A few points may lie near a line by luck, however well their own errors are known.
        return replace(estimate, degrees_of_freedom=np.minimum(estimate.degrees_of_freedom, len(self.log_x)))

    def slope(self) -> Estimate:
        return self._weighted_sum(self._slope_weights)

    def at(self, log_x: np.ndarray) -> Estimate:
        return self._weighted_sum(self._height_weights(log_x))


@dataclass(frozen=True)
class TrendGap:
    """The difference of two lines. At equal budgets it is fitted to the points' differences, so shared bends cancel."""

    first: Trend
    second: Trend

    def _of_differences(self) -> Trend | None:
        """Return the line through the differences of the points, if both lines have the same budgets."""
        first = self.first
        second = self.second
        if len(first.log_x) != len(second.log_x):
            return None
        if not np.allclose(first.log_x, second.log_x, rtol=0, atol=SAME_BUDGET):
            return None
        # These two estimates serve only to give Welch's degrees of freedom for the difference.
        first_errors = Estimate(0.0, np.trace(first.covariance), first.degrees_of_freedom)
        second_errors = Estimate(0.0, np.trace(second.covariance), second.degrees_of_freedom)
        degrees_of_freedom = float((first_errors - second_errors).degrees_of_freedom)
        return Trend(first.log_x, first.log_y - second.log_y, first.covariance + second.covariance, degrees_of_freedom)

    def slope(self) -> Estimate:
        paired = self._of_differences()
        return paired.slope() if paired else self.first.slope() - self.second.slope()

    def at(self, log_x: np.ndarray) -> Estimate:
        paired = self._of_differences()
        return paired.at(log_x) if paired else self.first.at(log_x) - self.second.at(log_x)
