"""Numbers with their uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

# The confidence level of every interval that is shown. A verdict uses the stricter `WINNER_LEVEL`.
LEVEL = 0.90
# The degrees of freedom of a variance that is known: as good as infinite.
KNOWN = 1e6


@dataclass(frozen=True)
class Estimate:
    """A value, or an array of them, with its variance and that variance's degrees of freedom. NaN is unknown."""

    value: Any
    variance: Any
    degrees_of_freedom: Any

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Subtract an independent estimate, with Welch's degrees of freedom."""
        variance = self.variance + other.variance
        spread = self.variance**2 / self.degrees_of_freedom + other.variance**2 / other.degrees_of_freedom
        degrees_of_freedom = np.where(spread > 0, variance**2 / np.maximum(spread, 1e-300), 1.0)
        return Estimate(self.value - other.value, variance, degrees_of_freedom)

    def widened(self, variance: Any, degrees_of_freedom: float = KNOWN) -> "Estimate":
        """Add an independent error."""
        return self - Estimate(0.0, variance, degrees_of_freedom)

    def interval(self, level: float = LEVEL) -> tuple[Any, Any]:
        half_width = stdtrit(self.degrees_of_freedom, (1 + level) / 2) * np.sqrt(self.variance)
        return self.value - half_width, self.value + half_width

    def known_interval(self) -> tuple[float | None, float | None]:
        """Return a single value's interval as plain floats, with None for an end that is not known."""
        low, high = self.interval()
        return known(low), known(high)

    @property
    def p_value(self) -> float:
        """The chance of a value this far from zero, either way, if the truth is zero."""
        # Exact points have no variance, and then any difference but one of rounding is real.
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / np.sqrt(self.variance + 1e-18)))


def as_arrays(estimates: Sequence[Estimate]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, the variances and the degrees of freedom of some single estimates."""
    rows = [[estimate.value, estimate.variance, estimate.degrees_of_freedom] for estimate in estimates]
    values, variances, degrees_of_freedom = np.array(rows, float).T
    return values, variances, degrees_of_freedom


def known(value: float) -> float | None:
    """Return a plain float, or None for one that is not known."""
    return float(value) if np.isfinite(value) else None
