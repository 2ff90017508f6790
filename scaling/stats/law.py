"""Power laws, y = e + a / x^alpha (+ b / z^beta), fitted in log space, with intervals for new points.

`theta` is a law's parameters as one vector: a log coefficient for each axis, an exponent for each axis, and then the
floor e if the law has one.
"""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, nnls

from scaling.errors import InputError
from scaling.stats.estimate import Estimate
from scaling.tables.budgets import SAME_BUDGET

# The loss has local minima, so the solver starts from the best few of a grid of exponents.
_START_EXPONENTS = (0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 2.0)
_STARTS = 3
# Without a bound, one high first point is fitted by a term that vanishes at once.
_HIGHEST_EXPONENT = 5.0
# Residuals beyond 2% of the error count linearly, so that one bad run cannot bend the law.
_ROBUST_SCALE = 0.02
# The robust scale of Hoffmann et al. 2022 and its replications. It is close to least absolute deviations.
_PUBLISHED_SCALE = 1e-3
# Where neighbouring residuals agree, a penalty pulls a forecast's exponent towards 1, the rate at which a fixed model
# nears its floor (Bahri et al. 2021). benchmarks/forecasts.py cross-validates the strength.
_PULL = 2.0
# With this few points, noise can look like a plateau, so the floor gets a prior. Its mean and standard deviation are
# shares of the lowest error, and were set with benchmarks/exponents.py.
_FEW_POINTS = 6
_PRIOR_FLOOR = 0.1
_PRIOR_FLOOR_DEVIATION = 0.35
# The scatter of ln y that is assumed where there are too few points to show one.
_ASSUMED_SCATTER = 0.01
# The back-test holds out the last doubling, with some slack for runs that stop a step short of their budgets.
_BACKTEST_REACH = 1.9
# No form is exactly right, so a tenth of the change that a law predicts outside its data counts as uncertain. If it
# levels off, the change is taken from a straight line through its points instead.
_FORM_UNCERTAINTY = 0.1
# A prediction's variance is a sum of rough parts. Their own degrees of freedom, often 1, would make it far too wide.
_DEGREES_OF_FREEDOM = 6


def _terms(theta: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    """Return [points, axes] values of the power terms."""
    axes = log_x.shape[1]
    log_coefficients = theta[:axes]
    exponents = theta[axes : 2 * axes]
    # The clip keeps the solver's trial steps from overflowing.
    return np.exp(np.clip(log_coefficients - exponents * log_x, -200, 200))


def _log_y(theta: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    floor = theta[2 * log_x.shape[1] :].sum()  # 0 for a law without one.
    return np.log(_terms(theta, log_x).sum(axis=1) + floor)


def _gradient(theta: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    """Return [points, parameters] derivatives of ln y."""
    terms = _terms(theta, log_x)
    floor = np.ones((len(log_x), len(theta) - 2 * log_x.shape[1]))
    return np.hstack([terms, -log_x * terms, floor]) / np.exp(_log_y(theta, log_x))[:, None]


class _Penalties(NamedTuple):
    """The strengths of two penalties, which pull a fit towards an exponent of 1 and towards the prior's floor."""

    exponent: float = 0.0
    floor: float = 0.0

    def residuals(self, theta: np.ndarray, axes: int) -> np.ndarray:
        return np.array([self.exponent * np.log(theta[axes] + 1e-9), self.floor * (theta[-1] - _PRIOR_FLOOR)])

    def gradient(self, theta: np.ndarray, axes: int) -> np.ndarray:
        units = np.eye(len(theta))
        return np.array([self.exponent / (theta[axes] + 1e-9) * units[axes], self.floor * units[-1]])


_NO_PENALTIES = _Penalties()


class PointErrors(NamedTuple):
    """For each point, the variance of ln y over seeds (or NaN), and how far more tuning might lower ln y."""

    seed_variance: np.ndarray
    tuning_gain: np.ndarray

    def where(self, kept: np.ndarray) -> "PointErrors":
        return PointErrors(self.seed_variance[kept], self.tuning_gain[kept])


def _weights(log_x: np.ndarray) -> np.ndarray:
    """Weigh points by size: a law is used beyond its largest points, and the smallest often precede its regime."""
    size = log_x.mean(axis=1)
    # Over very many decades, or with few points, the weights are flattened, or only the last one or two would count.
    # The largest weight is at most 4 times the smallest for up to four points, 16 times for five, and so on to 1000.
    max_ratio = min(1000, 4.0 ** min(5, max(1, len(size) - 3)))
    weights = np.exp((size - size.max()) * min(1.0, np.log(max_ratio) / max(np.ptp(size), 1e-9)))
    return weights / weights.mean()


def _solve(
    log_x: np.ndarray,
    y: np.ndarray,
    floor: bool,
    weights: np.ndarray,
    scale: float,
    penalties: _Penalties = _NO_PENALTIES,
) -> np.ndarray:
    """Minimise the weighted soft-L1 loss of the log residuals, plus the squares of the penalties."""
    axes = log_x.shape[1]
    root_weights = np.sqrt(weights)

    def start(exponents: tuple[float, ...]) -> tuple[float, np.ndarray]:
        # With its exponents fixed, the law is linear in the rest.
        columns = np.hstack([np.exp(-np.array(exponents) * log_x), np.ones((len(y), int(floor)))])
        coefficients, misfit = nnls(columns * (root_weights / y)[:, None], root_weights, maxiter=100)
        return misfit, np.concatenate([np.log(np.maximum(coefficients[:axes], 1e-6)), exponents, coefficients[axes:]])

    def residuals(theta: np.ndarray) -> np.ndarray:
        return np.append(_log_y(theta, log_x) - np.log(y), penalties.residuals(theta, axes))

    def jacobian(theta: np.ndarray) -> np.ndarray:
        return np.vstack([_gradient(theta, log_x), penalties.gradient(theta, axes)])

    def loss(squares: np.ndarray) -> np.ndarray:
        """Return [3, residuals]: each one's loss, with its first and second derivatives. The penalties stay squares."""
        z = squares[: len(y)]
        soft_l1 = weights * np.array([2 * (np.sqrt(1 + z) - 1), (1 + z) ** -0.5, -0.5 * (1 + z) ** -1.5])
        of_penalties = squares[len(y) :]
        return np.hstack([soft_l1, [of_penalties, np.ones_like(of_penalties), np.zeros_like(of_penalties)]])

    lower = [-np.inf] * axes + [0.0] * axes
    upper = [np.inf] * axes + [_HIGHEST_EXPONENT] * axes
    if floor:
        lower.append(0.0)
        upper.append(np.inf)
    starts = sorted(map(start, itertools.product(_START_EXPONENTS, repeat=axes)), key=lambda pair: pair[0])
    solutions = [
        least_squares(
            residuals,
            theta,
            jacobian,
            (lower, upper),
            loss=loss,
            f_scale=scale,
            x_scale="jac",
            gtol=1e-12,
            max_nfev=300,
        )
        for _, theta in starts[:_STARTS]
    ]
    return min(solutions, key=lambda solution: solution.cost).x


def _shared_misfit(theta: np.ndarray, log_x: np.ndarray, y: np.ndarray) -> float:
    """Return the size of the misfit that neighbours share. It is about 0 where points merely scatter about the law."""
    residuals = _log_y(theta, log_x) - np.log(y)
    # Each of these, when squared, is its residual's soft-L1 loss.
    softened = np.sign(residuals) * _ROBUST_SCALE * np.sqrt(2 * np.hypot(1, residuals / _ROBUST_SCALE) - 2)
    ordered = (np.sqrt(_weights(log_x)) * softened)[np.argsort(log_x[:, 0])]
    return float(np.sqrt(max(0, ordered[1:] @ ordered[:-1])))


def _named(theta: np.ndarray, x_scale: np.ndarray, y_scale: float) -> dict[str, float]:
    """Return a law's parameters under their letters, in the units of the data."""
    axes = len(x_scale)
    params = {"e": float(round(theta[-1], 12) * y_scale)} if len(theta) > 2 * axes else {}
    for axis, (coefficient, exponent) in enumerate((("a", "alpha"), ("b", "beta"))[:axes]):
        power = theta[axes + axis]
        params[coefficient] = float(y_scale * np.exp(theta[axis] + power * np.log(x_scale[axis])))
        params[exponent] = float(power)
    return params


@dataclass(frozen=True)
class Backtest:
    """How well the same form predicted the largest `points` without seeing them: the RMS error of ln y."""

    error: float
    points: int


@dataclass(frozen=True)
class Law:
    """A fitted law. Inside, x is measured against `x_scale` and y against `y_scale`, so that units do not matter.

    `x_scale` is the largest x measured, and `smallest` the smallest. `noise` is the variance of ln y about the law.
    `slopes` are those of a straight line through its points in log-log space, with the weights of the fit.
    `if_tuned` is the law that the points would give if all were tuned alike.
    """

    theta: np.ndarray
    x_scale: np.ndarray
    y_scale: float
    covariance: np.ndarray
    noise: float
    smallest: np.ndarray
    slopes: np.ndarray
    drift: float = 0.0
    backtest: Backtest | None = None
    if_tuned: "Law | None" = None

    @property
    def params(self) -> dict[str, float]:
        return _named(self.theta, self.x_scale, self.y_scale)

    def covers(self, x: np.ndarray) -> bool:
        """Tell whether a point lies within the measured range of every axis."""
        return bool(np.all((x >= self.smallest * (1 - SAME_BUDGET)) & (x <= self.x_scale * (1 + SAME_BUDGET))))

    def predict(self, x: np.ndarray) -> Estimate:
        """Return ln y of a new point at each of [points, axes].

        Its variance adds the scatter about the law, the uncertainty about its parameters, what more tuning would do,
        and a drift away from the law that grows with the distance, at the rate that the back-test showed.
        """
        log_x = np.log(x / self.x_scale)
        gradient = _gradient(self.theta, log_x)
        uncertainty = np.einsum("pi,ij,pj->p", gradient, self.covariance, gradient)
        # The nearest x within the measured range, from which the law is extrapolated.
        log_inside = np.log(np.clip(x, self.smallest, self.x_scale) / self.x_scale)
        log_y = _log_y(self.theta, log_x)
        change_on_law = np.abs(log_y - _log_y(self.theta, log_inside))
        change_on_line = np.abs((log_x - log_inside) @ self.slopes)
        form_error = _FORM_UNCERTAINTY * np.maximum(change_on_law, change_on_line)
        drift = self.drift * np.linalg.norm(log_x - log_inside, axis=1)
        variance = self.noise + np.maximum(uncertainty, 0) + drift**2 + form_error**2
        log_y += np.log(self.y_scale)
        if self.if_tuned:
            # All of that gain is the most to expect, so it counts as two standard deviations.
            variance += ((self.if_tuned.predict(x).value - log_y) / 2) ** 2
        return Estimate(log_y, variance, np.full(len(x), _DEGREES_OF_FREEDOM))


def _variance_inflation(residuals: np.ndarray) -> float:
    """Return the factor by which correlated neighbours inflate a variance, taking the residuals to be AR(1)."""
    # The cap on the correlation keeps the factor finite.
    correlation = np.clip(residuals[1:] @ residuals[:-1] / max(residuals @ residuals, 1e-300), 0, 0.95)
    return float((1 + correlation) / (1 - correlation))


def _influence(
    theta: np.ndarray, log_x: np.ndarray, penalties: _Penalties = _NO_PENALTIES
) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters' sensitivity to each point's ln y, as [parameters, points], and to the floor's prior."""
    root_weights = np.sqrt(_weights(log_x))
    rows = np.vstack([_gradient(theta, log_x) * root_weights[:, None], penalties.gradient(theta, log_x.shape[1])])
    inverse = np.linalg.pinv(rows, rcond=1e-8)
    return inverse[:, : len(root_weights)] * root_weights, inverse[:, -1]


def _scatter(theta: np.ndarray, log_x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the variance of ln y about a law, and its residuals' variance inflation."""
    if len(y) <= max(3, len(theta)):
        return np.nan, 1.0
    weights = _weights(log_x)
    gradient = _gradient(theta, log_x)
    influence, _ = _influence(theta, log_x)
    residuals = np.sqrt(weights) * (_log_y(theta, log_x) - np.log(y))
    leverage = np.einsum("pi,ip->p", gradient, influence)
    # What the squared residuals would sum to under unit noise.
    expected = weights @ (1 - 2 * leverage + np.einsum("pi,ij,pj->p", gradient, influence @ influence.T, gradient))
    return residuals @ residuals / max(expected, 1e-9), _variance_inflation(residuals[np.lexsort(log_x.T)])


def _line_slopes(log_x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the slopes of the weighted least-squares line of ln y on ln x."""
    root_weights = np.sqrt(weights)
    design = np.column_stack([log_x, np.ones(len(y))]) * root_weights[:, None]
    slopes_and_intercept = np.linalg.lstsq(design, np.log(y) * root_weights)[0]
    return slopes_and_intercept[:-1]


def _fit(x: np.ndarray, y: np.ndarray, floor: bool, pull: float, point_errors: PointErrors) -> Law:
    """Fit a law. One with a floor and a single x is then fitted again, with a penalty that the first fit sizes."""
    x_scale = x.max(axis=0)
    y_scale = float(y.min())
    log_x = np.log(x / x_scale)
    y = y / y_scale
    weights = _weights(log_x)
    theta = _solve(log_x, y, floor, weights, _ROBUST_SCALE)
    noise, inflation = _scatter(theta, log_x, y)
    # A few points may lie on a curve by luck, closer than their seeds allow.
    if np.isfinite(noise) and np.isfinite(point_errors.seed_variance).any():
        noise = max(noise, np.nanmean(point_errors.seed_variance))
    penalties = _NO_PENALTIES
    if floor and x.shape[1] == 1:
        if len(y) > _FEW_POINTS:
            penalties = _Penalties(exponent=pull * _shared_misfit(theta, log_x, y))
        else:
            scatter = np.sqrt(np.nan_to_num(noise, nan=_ASSUMED_SCATTER**2) + np.var(point_errors.tuning_gain))
            penalties = _Penalties(floor=scatter / _PRIOR_FLOOR_DEVIATION)
        theta = _solve(log_x, y, floor, weights, _ROBUST_SCALE, penalties)
    points_influence, floor_influence = _influence(theta, log_x, penalties)
    covariance = noise * inflation * points_influence @ points_influence.T
    covariance += (penalties.floor * _PRIOR_FLOOR_DEVIATION) ** 2 * np.outer(floor_influence, floor_influence)
    slopes = _line_slopes(log_x, y, weights)
    return Law(theta, x_scale, y_scale, covariance, noise, smallest=x.min(axis=0), slopes=slopes)


def _parameter_count(axes: int, floor: bool) -> int:
    return 2 * axes + 1 if floor else 2 * axes


def _can_fit(x: np.ndarray, floor: bool) -> bool:
    each_axis_varies = all(len(np.unique(column)) >= _parameter_count(1, floor) for column in x.T)
    return each_axis_varies and len(np.unique(x, axis=0)) >= _parameter_count(x.shape[1], floor)


def fit_law(
    x: np.ndarray, y: np.ndarray, floor: bool = True, pull: float = _PULL, point_errors: PointErrors | None = None
) -> Law:
    """Fit a law to predict positive y, which falls with each column of positive [points, axes] x. `floor` adds e."""
    if not _can_fit(x, floor):
        axes = x.shape[1]
        way_out = "Add runs, or use --form power" if floor and axes == 1 else "Add runs"
        raise InputError(
            f"this law needs {_parameter_count(axes, floor)} points, with {_parameter_count(1, floor)} "
            f"values of each x, and there are {len(x)}. {way_out}."
        )
    point_errors = point_errors or PointErrors(np.full(len(y), np.nan), np.zeros(len(y)))
    law = _fit(x, y, floor, pull, point_errors)
    if point_errors.tuning_gain.any():
        law = replace(law, if_tuned=_fit(x, y * np.exp(-point_errors.tuning_gain), floor, pull, point_errors))

    # The back-test fits the law again without its largest points, and predicts those.
    size = np.log(x).sum(axis=1)
    kept = size <= size.max() - np.log(_BACKTEST_REACH)
    if not _can_fit(x[kept], floor):
        return law
    without_largest = _fit(x[kept], y[kept], floor, pull, point_errors.where(kept))
    misses = without_largest.predict(x[~kept]).value - np.log(y[~kept])
    mean_square_miss = np.mean(misses**2)
    distances = size[~kept] - size[kept].max()
    # The drift is the part of the misses that the scatter does not explain, per unit of distance.
    drift = np.sqrt(max(0, mean_square_miss - law.noise) / np.mean(distances**2))
    return replace(law, drift=float(drift), backtest=Backtest(float(np.sqrt(mean_square_miss)), len(misses)))


def fit_parameters(x: np.ndarray, y: np.ndarray, floor: bool = True) -> dict[str, float]:
    """Return the parameters to quote. Unlike `fit_law`, this applies no penalty or prior to improve predictions.

    A joint law weighs its points equally, since weighting by size bends its exponents. A law of one x still weighs by
    size, since its smallest points often precede the power-law regime.
    """
    x_scale = x.max(axis=0)
    y_scale = float(y.min())
    log_x = np.log(x / x_scale)
    if x.shape[1] == 1:
        theta = _solve(log_x, y / y_scale, floor, _weights(log_x), _ROBUST_SCALE)
    else:
        theta = _solve(log_x, y / y_scale, floor, np.ones(len(y)), _PUBLISHED_SCALE)
    return _named(theta, x_scale, y_scale)
