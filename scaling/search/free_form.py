"""The search's surrogate for settings that it knows nothing about: anyone's columns, or a sweep's parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scaling.search.knowledge import most_informative
from scaling.search.surrogate import APART, Effect, Surrogate

# The least noise of one run, in units of the scores' spread.
_NOISE = 0.07
_SHORTLISTED = 80


def is_number(cells: pd.Series) -> bool:
    return all(isinstance(cell, int | float | np.number) and not isinstance(cell, bool) for cell in cells.dropna())


def is_geometric(values: np.ndarray) -> bool:
    """Tell whether some numbers were spread by factors, as rates are, and not by steps."""
    positive = values[values > 0]
    return bool(len(positive) and values.min() >= 0 and positive.max() >= 2.5 * positive.min())


def _coordinate(cells: pd.Series) -> tuple[np.ndarray, bool]:
    """Return numbers from 0 to 1 if the values have an order, and else a code for each."""
    if not is_number(cells) or cells.nunique() < 2:
        return cells.astype(str).factorize(use_na_sentinel=False)[0], False
    values = cells.to_numpy(float, na_value=np.nan)
    if is_geometric(known := values[np.isfinite(values)]):
        values = np.log(np.maximum(values, known[known > 0].min() / 5))
    return np.nan_to_num((values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values)), nan=0.5), True


class FreeForm:
    """Forecasts for the rows of `settings`, of which the first have `scores`, higher being better and NaN a failure.

    `places` has a row for each too: its `family`, a `guess`, and the logs of its `effort` and its `data`. A score is
    the mean of so many `seeds`. Forecasts are in the scores' spread, from their median.
    """

    def __init__(self, settings: pd.DataFrame, places: pd.DataFrame, scores: np.ndarray, seeds: Any = 1) -> None:
        features = {
            "family": places["family"].factorize()[0],
        }
        features |= {name: places[name].to_numpy(float) for name in ("effort", "data", "guess")}
        effects = [Effect(0.5, {"family": APART}), Effect(1.5, {"effort": 5, "data": 5})]
        effects.append(Effect(0.3, {"family": APART, "effort": 3, "data": 3}))
        together = {"family": APART, "effort": 4.0, "data": 4.0}
        for number, column in enumerate(settings):
            features[name := f"setting {number}"], is_ordered = _coordinate(settings[column])
            effects.append(Effect(0.9 / np.sqrt(settings.shape[1]), {name: 0.3 if is_ordered else APART}))
            together[name] = 0.45 if is_ordered else 1.0
        self._features, finite = features, scores[np.isfinite(scores)]
        self.centre, self.spread = (float(np.median(finite)), float(finite.std()) or 1.0) if len(finite) else (0.0, 1.0)
        scaled = np.nan_to_num((scores - self.centre) / self.spread, nan=-3).clip(-3)
        known = self._rows(np.arange(len(scores)))
        noise = np.broadcast_to(_NOISE / np.sqrt(seeds), len(scaled))
        self._surrogate = Surrogate([*effects, Effect(0.6, together)], known, scaled, noise)
        self.noise = _NOISE * self._surrogate.noise_factor

    def _rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[rows] for name, column in self._features.items()}

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._surrogate.forecast(self._rows(rows))

    def joint(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._surrogate.joint(self._rows(rows))

    def shortlist(self, rows: np.ndarray, count: int = _SHORTLISTED) -> np.ndarray:
        """Return those that are best by forecast and by hope."""
        mean, deviation = self.of(rows)
        orders = [np.argsort(-each, kind="stable") for each in (mean, mean + 2 * deviation)]
        return rows[pd.unique(np.column_stack(orders).ravel())[:count]]


@threadpool_limits.wrap(1)
def next_points(
    tried: Sequence[dict[str, Any]], scores: Sequence[float], pool: Sequence[dict[str, Any]], count: int
) -> list[int]:
    """Return the places in a `pool` of the settings that are most worth training next."""
    settings = pd.DataFrame([*tried, *pool], dtype=object)
    settings = settings.loc[:, settings.astype(str).nunique() > 1].drop(
        columns=["seed", "subset_seed"], errors="ignore"
    )
    places = pd.DataFrame({"family": "", "effort": 0.0, "data": 0.0, "guess": 0.0}, index=settings.index)
    model = FreeForm(settings, places, np.array(scores, float))
    rows = np.append(
        model.shortlist(np.arange(len(tried)), 5),
        model.shortlist(np.arange(len(tried), len(settings)), max(_SHORTLISTED, 2 * count)),
    )
    prices = np.where(rows < len(tried), np.inf, 1.0)
    # The best by forecast is always among them, since a user takes the best run and not the best forecast.
    first = np.flatnonzero(rows >= len(tried))[:1].tolist()
    chosen = most_informative(*model.joint(rows), [np.arange(len(rows))], prices, model.noise, count, first)
    return [int(rows[at]) - len(tried) for at, _ in chosen]
