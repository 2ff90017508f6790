"""Numbers with their uncertainty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.90
# As good as infinite, for a variance that is known.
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
        half = stdtrit(self.degrees_of_freedom, (1 + level) / 2) * np.sqrt(self.variance)
        return self.value - half, self.value + half

    @property
    def p_value(self) -> float:
        """The chance of a value this far from zero, either way, if the truth is zero."""
        # Exact points have no variance, and then any difference but one of rounding is real.
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / np.sqrt(self.variance + 1e-18)))


def known(value: float) -> float | None:
    """Return a plain float, or None for one that is not known."""
    return float(value) if np.isfinite(value) else None
