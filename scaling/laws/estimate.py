"""Numbers with their uncertainty, and the resampling of seeds that gives it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from scaling.laws.candidates import Candidates

LEVEL = 0.90
DRAWS = 400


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

    def interval(self, level: float = LEVEL) -> tuple[Any, Any]:
        # Student's t matters here: with three seeds, plain bootstrap percentiles would cover about 70%.
        half = stdtrit(self.degrees_of_freedom, (1 + level) / 2) * np.sqrt(self.variance)
        return self.value - half, self.value + half


@dataclass(frozen=True)
class Resamples:
    """One family's candidate means as [1 + draws, candidates]: first as measured, then under other seeds."""

    scores: np.ndarray
    choices: np.ndarray
    degrees_of_freedom: float

    def estimate(self, statistic: np.ndarray) -> Estimate:
        """Summarise a statistic that was computed for every row."""
        variance = statistic[1:].var(axis=0) if len(statistic) > 1 else np.full_like(statistic[0], np.nan)
        return Estimate(statistic[0], variance, self.degrees_of_freedom)


def _weights(rng: np.random.Generator, blocks: int) -> np.ndarray:
    """Return [draws, blocks] normal weights, made exactly uncorrelated so that the draws add no noise of their own."""
    weights = rng.standard_normal((DRAWS, blocks))
    if blocks >= DRAWS // 2:
        return weights
    return np.linalg.qr(weights - weights.mean(axis=0))[0] * np.sqrt(DRAWS)


def _redrawn(replicates: np.ndarray, weights: np.ndarray, spare: np.ndarray) -> np.ndarray:
    means, counts = np.nanmean(replicates, axis=1), np.isfinite(replicates).sum(axis=1)
    residuals = np.nan_to_num(replicates - means[:, None]) / np.sqrt(np.maximum(1, counts * (counts - 1)))[:, None]
    variances = (residuals**2).sum(axis=1) * counts
    # A candidate with one seed, or whose seeds happen to tie, borrows its family's mean variance.
    borrowed = np.where(variances < 1e-24, np.sqrt(variances[counts > 1].mean() / counts), 0)
    return np.vstack([means, means + weights @ residuals.T + spare * borrowed])


def resample(family: Candidates) -> Resamples:
    """Redraw a family's means by a wild cluster bootstrap.

    Each replicate, with all its trunks and their branches, gets one random weight on its deviations from the
    means. That keeps every correlation within it. Without repeated seeds there are no draws.
    """
    points = family.points
    scores, choices = family.scores[points.index], family.choices[points.index]
    repeated = points["seeds"][points["seeds"] > 1]
    if repeated.empty:
        return Resamples(points["value"].to_numpy()[None], points["choice"].to_numpy()[None], np.nan)
    rng = np.random.default_rng(0)
    weights = _weights(rng, scores.shape[1])
    configs = np.unique(points["config_id"], return_inverse=True)[1]
    spare = rng.standard_normal((DRAWS, configs.max() + 1))[:, configs]
    return Resamples(_redrawn(scores, weights, spare), _redrawn(choices, weights, spare), repeated.median() - 1)
