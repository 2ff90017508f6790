"""Turning settings of any kind into numeric coordinates for the surrogate."""

import numpy as np
import pandas as pd

# Only this many of a setting's commonest values get a coordinate each.
_MAX_CATEGORIES = 24
# Numbers can be geometric only if the largest is at least this many times the smallest.
_MIN_GEOMETRIC_RATIO = 2.5
# Evenly spaced numbers have their median at 0.5 of the sum of their ends. Geometric ones have it below this share.
_GEOMETRIC_MEDIAN_SHARE = 0.4
# With fewer distinct numbers than this, the ratio alone decides.
_MIN_VALUES_FOR_MEDIAN = 5
# On a log scale, a zero stands this many times below the smallest positive value.
_ZERO_FACTOR = 5


def is_number(cells: pd.Series) -> bool:
    return all(isinstance(cell, int | float | np.number) and not isinstance(cell, bool) for cell in cells.dropna())


def is_geometric(values: np.ndarray) -> bool:
    """Tell whether some numbers were spread by factors, as rates are, and not by steps."""
    positive = values[values > 0]
    if not len(positive) or values.min() < 0 or positive.max() < _MIN_GEOMETRIC_RATIO * positive.min():
        return False
    distinct = np.unique(positive)
    if len(distinct) < _MIN_VALUES_FOR_MEDIAN:
        return True
    return bool(np.median(distinct) < _GEOMETRIC_MEDIAN_SHARE * (distinct[0] + distinct[-1]))


def _ordered(cells: pd.Series) -> np.ndarray:
    """Return numbers scaled to run from 0 to 1, in logs if they are geometric. A missing one lies in the middle."""
    values = cells.to_numpy(float, na_value=np.nan)
    finite = values[np.isfinite(values)]
    if is_geometric(finite):
        values = np.log(np.maximum(values, finite[finite > 0].min() / _ZERO_FACTOR))
    return np.nan_to_num((values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values)), nan=0.5)


def indicators(cells: pd.Series) -> list[np.ndarray]:
    """Return one-hot coordinates for a setting with no order, scaled so that any two values lie 0.5 apart."""
    names = cells.map(str)
    values = names.value_counts().index[:_MAX_CATEGORIES]
    # Two values need only one coordinate, and a single value needs none.
    if len(values) <= 2:
        return [0.5 * (names == value).to_numpy() for value in values[1:]]
    return [0.5 / np.sqrt(2) * (names == value).to_numpy() for value in values]


def coordinates(settings: pd.DataFrame) -> np.ndarray:
    """Return [rows, coordinates]. Numbers run from 0 to 1, and a setting that never varies has no coordinate."""
    columns = []
    for _, cells in settings.items():
        if is_number(cells) and cells.nunique() > 1:
            columns.append(_ordered(cells))
        else:
            columns += indicators(cells)
    return np.column_stack(columns or [np.zeros(len(settings))])
