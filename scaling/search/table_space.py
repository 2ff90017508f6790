"""The settings that a results table suggests trying: its own, and small changes to its best."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from scaling.search.free_form import is_geometric, is_number
from scaling.search.table_keys import plain
from scaling.study.run import SHAPE_KEYS

Knobs = dict[str, list[Any]]
_MOST_VALUES, _STARTS = 12, 4
# These describe one model between them, so they are only proposed as they were seen together.
_OF_A_MODEL = {"family", "model", "name", "params", "code_id", "model_args", "image_size", "pretrained", *SHAPE_KEYS}


def _values(column: str, cells: pd.Series) -> list[Any]:
    """Return the values to try for a setting: those seen, and for numbers some between and one beyond each end."""
    if not is_number(cells):
        return list(cells.value_counts().index[:_MOST_VALUES])
    seen = np.unique(cells.dropna().to_numpy(float))
    if len(seen) > _MOST_VALUES:
        seen = np.quantile(seen, np.linspace(0, 1, 7), method="nearest")
    is_whole, by_factors = (seen % 1 == 0).all(), len(seen) == 1 or is_geometric(seen)
    if by_factors:
        step, wide = 2 if is_whole else 3, seen[1:] > 4 * seen[:-1]
        more = np.array([*np.sqrt(seen[1:] * seen[:-1])[wide], seen[0] / step, seen[-1] * step])
    else:
        more = np.array([2 * seen[0] - seen[1], 2 * seen[-1] - seen[-2]])
    more = more.round() if is_whole else np.array([float(f"{value:.{1 if by_factors else 3}g}") for value in more])
    # What has always been positive, or a share, may have to be.
    is_share = seen.max() <= 1 and column not in ("lr", "weight_decay")
    more = more[((more > 0) | (seen.min() < 0)) & ((more < 1) | (not is_share))]
    return [plain(value) for value in np.unique([*seen, *more])]


def knobs_of(rows: pd.DataFrame, settings: list[str]) -> Knobs:
    """Return the settings that can change by themselves, with their values. A rate always can."""
    model = rows.filter(["family", "model"]).map(str).agg(" ".join, axis=1)
    free = (c for c in settings if c == "lr" or (c not in _OF_A_MODEL and rows[c].groupby(model).nunique().max() > 1))
    return {column: _values(column, rows[column]) for column in free if rows[column].notna().any()}


def _near(values: list[Any], own: Any) -> list[Any]:
    if not is_number(pd.Series(values, dtype=object)):
        return values
    at = int(np.abs(np.array(values) - own).argmin())
    return values[max(0, at - 2) : at + 3]


def _family_pool(own: pd.DataFrame, knobs: Knobs, settings: list[str]) -> Iterator[dict[str, Any]]:
    records = [{"row": index, **row} for index, row in own[settings].to_dict("index").items()]
    yield from records
    models = own.index[~own[[column for column in settings if column not in knobs]].map(str).duplicated()]
    for best in records[:_STARTS]:
        yield from (
            best | {key: value}
            for key, values in knobs.items()
            if pd.notna(best[key])
            for value in _near(values, best[key])
        )
        chosen = {key: best[key] for key in knobs}
        yield from (record | chosen for record in records if record["row"] in models[:_MOST_VALUES])


def names_of(rows: pd.DataFrame, settings: list[str]) -> pd.Series:
    """Return a text for each row that is the same where these settings are."""
    return (
        rows[settings].astype(object).map(lambda cell: str(plain(cell)) if pd.notna(cell) else "").agg("|".join, axis=1)
    )


def pool_of(rows: pd.DataFrame, knobs: Knobs, settings: list[str]) -> pd.DataFrame:
    """Return distinct settings, each with the `row` that it starts from. The `rows` come best first."""
    pool = pd.DataFrame(
        [each for _, own in rows.groupby("family") for each in _family_pool(own, knobs, settings)], dtype=object
    )
    return pool[~names_of(pool, settings).duplicated()]
