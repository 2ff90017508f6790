"""Turning settings of any kind into numeric coordinates for the surrogate."""

import numpy as np
import pandas as pd

# Only this many of a setting's commonest values get a coordinate each.
_MAX_CATEGORIES = 24


def is_number(cells: pd.Series) -> bool:
    return all(isinstance(cell, int | float | np.number) and not isinstance(cell, bool) for cell in cells.dropna())


def is_geometric(values: np.ndarray) -> bool:
    """Tell whether some numbers were spread by factors, as rates are, and not by steps."""
    positive = values[values > 0]
    if not len(positive) or values.min() < 0 or positive.max() < 2.5 * positive.min():
        return False
    distinct = np.unique(positive)
    # Evenly spaced numbers would have their median at the middle of their range.
    return bool(len(distinct) < 5 or np.median(distinct) < 0.4 * (distinct[0] + distinct[-1]))


def _ordered(cells: pd.Series) -> np.ndarray:
    """Return numbers scaled to run from 0 to 1, in logs if they are geometric. A missing one lies in the middle."""
    values = cells.to_numpy(float, na_value=np.nan)
    finite = values[np.isfinite(values)]
    if is_geometric(finite):
        # A zero lies one large step below the smallest positive value.
        values = np.log(np.maximum(values, finite[finite > 0].min() / 5))
    return np.nan_to_num((values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values)), nan=0.5)


def indicators(cells: pd.Series) -> list[np.ndarray]:
    """Return a coordinate for each value of a setting with no order. Two values lie half of a range apart."""
    names = cells.map(str)
    values = names.value_counts().index[:_MAX_CATEGORIES]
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
