"""Choosing runs by their knowledge gradient: how much better a choice they are expected to lead to, for their price."""

from collections.abc import Iterator, Sequence

import numpy as np

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def most_informative(
    mean: np.ndarray,
    covariance: np.ndarray,
    choices: Sequence[np.ndarray],
    prices: np.ndarray,
    noise: float,
    allowance: float = np.inf,
    first: Sequence[int] = (),
) -> Iterator[tuple[int, float]]:
    """Yield runs with their gains, each given those before it, while the `allowance` lasts.

    One run is to be picked in the end from each of the `choices`. One that cannot be trained has an infinite price.
    Those in `first` come first, whatever their gain.
    """
    prices, waiting = prices.copy(), list(first)
    while len(options := np.flatnonzero(np.isfinite(prices) & (prices <= allowance))):
        shifts = covariance[:, options] / np.sqrt(covariance.diagonal()[options] + noise**2)
        gains = np.zeros(len(options))
        for own in choices:
            after = mean[own, None, None] + shifts[own, :, None] * _NODES
            gains += after.max(axis=0) @ _WEIGHTS - mean[own].max()
        waiting = [run for run in waiting if run in options]
        # Where no single run could change the choice, the one that moves the forecasts most is next.
        worth = gains + 1e-3 * sum(np.abs(shifts[own]).mean(axis=0) for own in choices)
        at = int(np.searchsorted(options, waiting[0]) if waiting else np.argmax(worth / prices[options]))
        yield int(options[at]), float(gains[at])
        allowance -= prices[options[at]]
        prices[options[at]], covariance = np.inf, covariance - np.outer(shifts[:, at], shifts[:, at])
