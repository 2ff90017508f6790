"""A Gaussian process over runs, as a sum of effects that each depend on a few of their features."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel

from scaling.tables.budgets import budget_indices

# A column for each feature, with a number for each run.
Features = Mapping[str, np.ndarray]
# The length scale of a feature that numbers things which have nothing in common, such as families.
APART = 0.01
_NOISE_FOR_SHORTFALL = 0.15
# The effects' sizes and the noise are each known up to a factor. The results choose these, with a prior on their logs.
_FACTORS, _FACTOR_SPREAD = tuple(itertools.product((0.4, 0.65, 1.0, 1.6), (1.0, 1.7, 2.8))), 0.5


@dataclass(frozen=True)
class Effect:
    """A smooth function with the standard deviation `size`, which changes over the `scales` of some features."""

    size: float
    scales: Mapping[str, float]


class _Sum(Kernel):
    """One kernel for all the effects, since scikit-learn's own are given every feature and are slow to nest."""

    def __init__(self, effects: Sequence[Effect], names: list[str], factor: float) -> None:
        self.effects, self.names, self.factor = effects, names, factor

    def __call__(self, X: np.ndarray, Y: np.ndarray | None = None, eval_gradient: bool = False) -> np.ndarray:
        Y = X if Y is None else Y
        total = np.zeros((len(X), len(Y)))
        for effect in self.effects:
            at, scales = [self.names.index(name) for name in effect.scales], list(effect.scales.values())
            # Capped, since the exponential is slow where it underflows.
            distances = np.minimum(cdist(X[:, at] / scales, Y[:, at] / scales, "sqeuclidean"), 80)
            total += effect.size**2 * np.exp(-distances / 2)
        return self.factor**2 * total

    def diag(self, X: np.ndarray) -> np.ndarray:
        return np.full(len(X), self.factor**2 * sum(effect.size**2 for effect in self.effects))

    def is_stationary(self) -> bool:
        return True


def _shortfalls(scores: np.ndarray, features: Features) -> np.ndarray:
    """Return how far each score is below the best with its effort and data. Poor runs are noisier, and matter less."""
    alike = [budget_indices(np.exp(features["effort"])), features["data"]]
    return (pd.Series(scores).groupby(alike).transform("max") - scores).to_numpy()


class Surrogate:
    """What some `scores`, with the standard deviations `noise`, say about other runs. Higher is better.

    The feature `guess` is the prior mean, and `effort` and `data` are logs. `luck` is an effect on the scores that
    forecasts leave out.
    """

    def __init__(
        self,
        effects: Sequence[Effect],
        features: Features,
        scores: np.ndarray,
        noise: np.ndarray,
        luck: Effect | None = None,
    ) -> None:
        seen = [*effects, *filter(None, [luck])]
        self._names = list(dict.fromkeys(name for effect in seen for name in effect.scales))
        self._process, self._level = GaussianProcessRegressor(_Sum(effects, self._names, 1.0)), 0.0
        self.noise_factor = 1.0
        if not len(scores):
            return
        behind = _shortfalls(scores, features)
        residuals, rows = scores - features["guess"], self._matrix(features)
        self._level = float(np.average(residuals, weights=1 / (noise**2 + (_NOISE_FOR_SHORTFALL * behind) ** 2)))

        def fitted(factors: tuple[float, float]) -> tuple[float, tuple[float, float], GaussianProcessRegressor]:
            variances = (factors[1] * noise) ** 2 + (_NOISE_FOR_SHORTFALL * behind) ** 2
            process = GaussianProcessRegressor(_Sum(seen, self._names, factors[0]), alpha=variances, optimizer=None)
            evidence = process.fit(rows, residuals - self._level).log_marginal_likelihood_value_
            return evidence - (np.log(factors) ** 2).sum() / _FACTOR_SPREAD**2 / 2, factors, process

        _, (factor, self.noise_factor), self._process = max(map(fitted, _FACTORS), key=lambda fit: fit[0])
        self._process.kernel_ = _Sum(effects, self._names, factor)

    def _matrix(self, features: Features) -> np.ndarray:
        return np.column_stack([features[name] for name in self._names]).astype(float)

    def forecast(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each run's true score."""
        mean, deviation = self._process.predict(self._matrix(features), return_std=True)
        return mean + self._level + features["guess"], deviation

    def joint(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the covariance of some runs' true scores."""
        mean, covariance = self._process.predict(self._matrix(features), return_cov=True)
        return mean + self._level + features["guess"], covariance
