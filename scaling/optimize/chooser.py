"""The one chooser, behind `ask`, `next`, `method: bayes` and Hyperband: expected improvement under the surrogate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from scaling.optimize.coordinates import coordinates
from scaling.optimize.surrogate import MOST_RUNS, Surrogate

# Covariances are computed for only this many candidates, which is more than any round takes.
_SHORTLISTED = 250


def _expected_improvement(mean: np.ndarray, variance: np.ndarray, best: float) -> np.ndarray:
    deviation = np.sqrt(np.maximum(variance, 1e-12))
    z = (mean - best) / deviation
    return deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))


def most_promising(
    surrogate: Surrogate,
    incumbents: np.ndarray,
    candidates: np.ndarray,
    handicaps: np.ndarray | float = 0.0,
    accept: Callable[[int], bool] = lambda _: True,
) -> Iterator[int]:
    """Yield rows of `candidates`, by how much each is expected to improve on the best of the `incumbents`.

    Each is chosen as if those before it had scored their forecast, so that a round spreads out. `handicaps` lower the
    forecasts, and `accept` may turn a candidate down.
    """
    if not len(candidates):
        return
    handicaps = np.broadcast_to(handicaps, len(candidates))
    best = surrogate.forecast(incumbents)[0].max()
    mean, deviation = surrogate.forecast(candidates)
    improvements = _expected_improvement(mean - handicaps, deviation**2, best)
    rows = np.argsort(-improvements, kind="stable")[:_SHORTLISTED]
    mean, covariance = surrogate.joint_forecast(candidates[rows])
    mean = mean - handicaps[rows]
    is_open = np.ones(len(rows), bool)
    while is_open.any():
        improvements = _expected_improvement(mean, covariance.diagonal(), best)
        choice = int(np.argmax(np.where(is_open, improvements, -1)))
        is_open[choice] = False
        if accept(int(rows[choice])):
            yield int(rows[choice])
            best = max(best, mean[choice])
            # Condition on a run at the choice. As it scores its forecast, only the covariance changes.
            column = covariance[:, choice]
            covariance = covariance - np.outer(column, column) / (column[choice] + surrogate.noise_variance)


def fit_to_settings(
    tried: Sequence[Mapping[str, Any]], scores: Sequence[float], others: Sequence[Mapping[str, Any]] = ()
) -> tuple[Surrogate, np.ndarray, np.ndarray]:
    """Return a surrogate for any kind of settings, and the coordinates of the `tried` ones and of some `others`."""
    points = coordinates(pd.DataFrame([*tried, *others], dtype=object))
    values = np.array(scores, float)
    best_runs = np.argsort(-np.nan_to_num(values, nan=-np.inf), kind="stable")[:MOST_RUNS]
    return Surrogate(points[best_runs], values[best_runs]), points[: len(tried)], points[len(tried) :]


@threadpool_limits.wrap(1)
def next_points(
    tried: Sequence[Mapping[str, Any]], scores: Sequence[float], pool: Sequence[Mapping[str, Any]], count: int
) -> list[int]:
    """Return the indices in a `pool` of the settings that are most worth training next."""
    surrogate, incumbents, candidates = fit_to_settings(tried, scores, pool)
    return list(islice(most_promising(surrogate, incumbents, candidates), count))
