"""A Gaussian process over settings, with a fitted length scale for each."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel


class _Prior(NamedTuple):
    """A log-normal prior."""

    median: float
    log_deviation: float


# A few runs cannot settle many length scales, so each of the kernel's parameters has a prior.
# Length scales grow with the root of the dimension, as in Hvarfner et al. 2024 (arXiv 2402.02229).
_VARIANCE_PRIOR = _Prior(1.0, 0.7)
_LENGTH_PRIOR = _Prior(0.3, 0.7)
_NOISE_PRIOR = _Prior(0.03, 1.2)
# The noise's prior is narrower where the caller knows about how noisy a score is.
_KNOWN_NOISE_DEVIATION = 0.5
# The time to fit grows with the cube of the number of runs, so callers keep only this many.
MOST_RUNS = 200
# Shortfalls from the best score are warped by log(1 + shortfall / unit). The unit is the median shortfall, but at least
# this many times the noise.
_MIN_UNIT_IN_NOISE = 6
# A run that failed counts as this much worse, in warped score, than the worst that finished.
_FAILURE_PENALTY = 0.5
# `regret` is a mean over this many draws from the posterior.
_REGRET_DRAWS = 400


class Surrogate:
    """What the `scores` at some `points` say about other points. Higher is better, and NaN is a run that failed.

    Points are [runs, coordinates], and a coordinate's range of interest is about 1 long. Forecasts are of a warped
    score, in its standard deviations: a few disasters would otherwise hide the differences among good runs. `noise`
    is about how far one run's score is off by luck, if that is known.
    """

    def __init__(self, points: np.ndarray, scores: np.ndarray, noise: float = 0.0) -> None:
        finite = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
        best = finite.max()
        # If most runs tie with the best, the unit is the whole range. If all do, any unit serves.
        self._unit = max(best - np.median(finite), _MIN_UNIT_IN_NOISE * noise) or np.ptp(finite) or 1.0
        warped = -np.log1p((best - scores) / self._unit)
        warped[~np.isfinite(scores)] = -np.log1p(np.ptp(finite) / self._unit) - _FAILURE_PENALTY
        self._centre = warped.mean()
        self._spread = max(warped.std(), noise / self._unit) or 1.0
        noise_prior = _NOISE_PRIOR
        if noise:
            noise_prior = _Prior((noise / self._unit / self._spread) ** 2, _KNOWN_NOISE_DEVIATION)

        dimensions = points.shape[1]
        lengths = np.full(dimensions, _LENGTH_PRIOR.median * np.sqrt(dimensions))
        signal = ConstantKernel(_VARIANCE_PRIOR.median) * Matern(lengths, nu=2.5)
        kernel = signal + WhiteKernel(max(noise_prior.median, 1e-4))
        priors = [_VARIANCE_PRIOR] + [_LENGTH_PRIOR] * dimensions + [noise_prior]
        deviations = np.array([prior.log_deviation for prior in priors])
        self._process = GaussianProcessRegressor(kernel, optimizer=partial(_most_probable, deviations))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._process.fit(points, (warped - self._centre) / self._spread)
        # The fitted kernel is a sum, of the signal (k1) and the noise (k2).
        self.noise_variance = self._process.kernel_.k2.noise_level
        # Forecasts are of a setting's true score, without the luck of one run.
        self._process.kernel_ = self._process.kernel_.k1

    def forecast(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation at each point."""
        return self._process.predict(points, return_std=True)

    def joint_forecast(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and their covariance."""
        return self._process.predict(points, return_cov=True)

    def regret(self, points: np.ndarray) -> float:
        """Return by how much the best of some points may beat the first, as a root mean square of the score itself."""
        mean, covariance = self.joint_forecast(points)
        rng = np.random.default_rng(0)
        draws = rng.multivariate_normal(mean, covariance, size=_REGRET_DRAWS, check_valid="ignore", method="eigh")
        # Undo the warp, up to a constant.
        scores = -self._unit * np.expm1(-(self._centre + self._spread * draws))
        return float(np.sqrt(np.mean((scores.max(axis=1) - scores[:, 0]) ** 2)))


def _most_probable(
    deviations: np.ndarray,
    misfit: Callable[[np.ndarray], tuple[float, np.ndarray]],
    medians: np.ndarray,
    bounds: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Maximise the marginal likelihood times the priors, over the logs of the kernel's parameters.

    scikit-learn passes the last three arguments. Its starting values are the logs of the priors' medians.
    """

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = misfit(parameters)
        distances = (parameters - medians) / deviations
        return value + distances @ distances / 2, gradient + distances / deviations

    result = minimize(
        objective, medians, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25, "ftol": 1e-4}
    )
    return result.x, result.fun
