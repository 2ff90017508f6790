"""The settings that a results table suggests trying: those in its rows, and changes to the best of them."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from scaling.optimize.coordinates import is_geometric, is_number
from scaling.optimize.table_keys import plain
from scaling.study.run import SHAPE_KEYS

Knobs = dict[str, list[Any]]
_MOST_VALUES, _STARTS = 12, 4
# Of settings that differ from the best in several ways at once, over all families.
_MIXTURES = 600
# These describe one model between them, so they are only proposed as they were seen together.
_OF_A_MODEL = {"family", "model", "name", "params", "code_id", "model_args", "image_size", "pretrained", *SHAPE_KEYS}


def _values(column: str, cells: pd.Series) -> list[Any]:
    """Return the values to try for a setting: those seen, and for numbers some between and beyond each end."""
    if not is_number(cells):
        return list(cells.value_counts().index[:_MOST_VALUES])
    seen = np.unique(cells.dropna().to_numpy(float))
    if len(seen) > 3 * _MOST_VALUES:
        seen = np.unique(np.quantile(seen, np.linspace(0, 1, 3 * _MOST_VALUES), method="nearest"))
    is_whole = (seen % 1 == 0).all()
    if len(seen) == 1 or is_geometric(seen):
        positive = seen[seen > 0] if seen.any() and seen.min() >= 0 else seen
        step = 2 if is_whole else 3
        more = [positive[0] / step, positive[-1] * step]
        # An end that is among the better half of the runs may be far from the best, as where all of them are poor.
        better_half = cells.iloc[: len(cells) // 2 + 1]
        for end, power in ((positive[0], -1), (positive[-1], 1)):
            if not is_whole and (better_half == end).any():
                more += [end * 10.0**power, end * 100.0**power]
        for low, high in pairwise(positive):
            # Whole numbers, such as batch sizes, go in doublings.
            parts = round(np.log2(high / low)) if is_whole else int(np.ceil(np.log(high / low) / np.log(1.8)))
            more += list(np.geomspace(low, high, max(1, parts) + 1)[1:-1])
    else:
        reach = min(np.ptp(seen) / 3, np.diff(seen).max()) if len(seen) > 3 else np.diff(seen).max()
        more = [seen[0] - reach, seen[-1] + reach]
        more += [(low + high) / 2 for low, high in pairwise(seen) if high - low > np.ptp(seen) / 5]
    added = np.round(more) if is_whole else np.array([float(f"{value:.2g}") for value in more])
    # What has always been positive, or a share, may have to be.
    is_share = seen.max() <= 1 and column not in ("lr", "weight_decay")
    added = added[((added > 0) | (seen.min() < 0)) & ((added < 1) | (not is_share))]
    return [plain(value) for value in np.unique([*seen, *added])]


def knobs_of(rows: pd.DataFrame, settings: list[str]) -> Knobs:
    """Return the settings that can change by themselves, with values. A rate always can. `rows` come best first."""
    model = rows.filter(["family", "model"]).map(str).agg(" ".join, axis=1)
    free = (c for c in settings if c == "lr" or (c not in _OF_A_MODEL and rows[c].groupby(model).nunique().max() > 1))
    return {column: _values(column, rows[column]) for column in free if rows[column].notna().any()}


def _family_pool(runs: pd.DataFrame, knobs: Knobs, settings: list[str], mixtures: int) -> Iterator[dict[str, Any]]:
    records = [{"row": index, **row} for index, row in runs[settings].to_dict("index").items()]
    yield from records
    models = runs.index[~runs[[column for column in settings if column not in knobs]].map(str).duplicated()]
    rng = np.random.default_rng(len(records))
    for best in records[:_STARTS]:
        free = {key: values for key, values in knobs.items() if pd.notna(best[key])}
        yield from (best | {key: value} for key, values in free.items() for value in values)
        for _ in range(mixtures // _STARTS if len(free) > 1 else 0):
            yield best | {key: values[rng.integers(len(values))] for key, values in free.items() if rng.random() < 0.6}
        chosen = {key: best[key] for key in knobs}
        yield from (record | chosen for record in records if record["row"] in models[:_MOST_VALUES])


def names_of(rows: pd.DataFrame, settings: list[str]) -> pd.Series:
    """Return a text for each row that is the same where these settings are."""
    return (
        rows[settings].astype(object).map(lambda cell: str(plain(cell)) if pd.notna(cell) else "").agg("|".join, axis=1)
    )


def pool_of(rows: pd.DataFrame, knobs: Knobs, settings: list[str]) -> pd.DataFrame:
    """Return distinct settings, each with the `row` that it starts from. The `rows` come best first."""
    mixtures = _MIXTURES // rows["family"].nunique()
    families = (_family_pool(runs, knobs, settings, mixtures) for _, runs in rows.groupby("family"))
    pool = pd.DataFrame(chain.from_iterable(families), dtype=object)
    return pool[~names_of(pool, settings).duplicated()]
