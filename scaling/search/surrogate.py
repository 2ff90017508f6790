"""A Gaussian process over runs, as a sum of effects that each depend on a few of their features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel

# A column for each feature, with a number for each run.
Features = Mapping[str, np.ndarray]
# The length scale of a feature that numbers things which have nothing in common, such as families.
APART = 0.01
# The effects' sizes are known up to a common factor. The results choose among these, with a prior on its log.
_FACTORS, _FACTOR_SPREAD = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0), 0.5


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


def shortfalls(scores: np.ndarray, *groups: np.ndarray) -> np.ndarray:
    """Return how far each score is below the best of its group. Poor runs are noisier, and matter less."""
    return (pd.Series(scores).groupby(list(groups)).transform("max") - scores).to_numpy()


class Surrogate:
    """What some `scores`, with the standard deviations `noise`, say about other runs. Higher is better.

    The feature `guess` is the prior mean. `luck` is an effect on the scores that forecasts leave out.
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
        if not len(scores):
            return
        residuals, rows = scores - features["guess"], self._matrix(features)
        self._level = float(np.average(residuals, weights=noise**-2.0))

        def fitted(factor: float) -> tuple[float, float, GaussianProcessRegressor]:
            process = GaussianProcessRegressor(_Sum(seen, self._names, factor), alpha=noise**2, optimizer=None)
            evidence = process.fit(rows, residuals - self._level).log_marginal_likelihood_value_
            return evidence - np.log(factor) ** 2 / _FACTOR_SPREAD**2 / 2, factor, process

        _, factor, self._process = max(map(fitted, _FACTORS), key=lambda fit: fit[0])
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
