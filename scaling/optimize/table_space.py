"""The settings that a results table suggests trying: those in its rows, and changes to the best of them."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from scaling.optimize.coordinates import is_geometric, is_number
from scaling.optimize.table_keys import plain
from scaling.study.run import SHAPE_KEYS

# The settings that can change by themselves, each with the values to try.
FreeSettings = dict[str, list[Any]]
# These limits keep the pool small enough to forecast all of it.
_MAX_CATEGORIES = 12
_MAX_NUMBERS = 36
_MAX_MODELS = 12
# Changes start from this many of a family's best runs.
_STARTS = 4
# The pool gets this many settings that differ from a start in several ways at once, over all families.
_MIXTURES = 600
# The chance that a mixture redraws any one setting.
_REDRAW_CHANCE = 0.6
# Between two geometric values that were tried, new ones are at most this factor apart.
_MAX_FACTOR = 1.8
# These describe one model between them, so they are only proposed as they were seen together.
_MODEL_KEYS = {"family", "model", "name", "params", "code_id", "model_args", "image_size", "pretrained", *SHAPE_KEYS}


def _more_by_factors(seen: np.ndarray, cells: pd.Series, *, is_whole: bool) -> list[float]:
    """Return values between and beyond some that were spread by factors. The `cells` come best first."""
    # A zero is no factor away from anything. It stays only if it is the one value seen, as a negative value does.
    positive = seen[seen > 0] if seen.any() and seen.min() >= 0 else seen
    step = 2 if is_whole else 3
    more = [positive[0] / step, positive[-1] * step]
    # An end whose runs are all in the better half may be far from the best, as where all runs are poor.
    worse_half = cells.iloc[len(cells) // 2 + 1 :]
    for end, power in ((positive[0], -1), (positive[-1], 1)):
        if not is_whole and not (worse_half == end).any():
            more += [end * 10.0**power, end * 100.0**power]
    for low, high in pairwise(positive):
        # Whole numbers, such as batch sizes, go in doublings.
        parts = round(np.log2(high / low)) if is_whole else int(np.ceil(np.log(high / low) / np.log(_MAX_FACTOR)))
        more += list(np.geomspace(low, high, max(1, parts) + 1)[1:-1])
    return more


def _more_by_steps(seen: np.ndarray) -> list[float]:
    """Return a value beyond each end of some spread by steps, and one in each gap over a fifth of their span."""
    span = np.ptp(seen)
    # The new ends lie as far out as the widest gap is wide. With over three values, a third of the span is the limit.
    reach = np.diff(seen).max()
    if len(seen) > 3:
        reach = min(reach, span / 3)
    midpoints = [(low + high) / 2 for low, high in pairwise(seen) if high - low > span / 5]
    return [seen[0] - reach, seen[-1] + reach, *midpoints]


def _values(column: str, cells: pd.Series) -> list[Any]:
    """Return the values to try for a setting: those seen, and for numbers some between and beyond each end."""
    if not is_number(cells):
        return list(cells.value_counts().index[:_MAX_CATEGORIES])
    seen = np.unique(cells.dropna().to_numpy(float))
    if len(seen) > _MAX_NUMBERS:
        seen = np.unique(np.quantile(seen, np.linspace(0, 1, _MAX_NUMBERS), method="nearest"))
    is_whole = bool((seen % 1 == 0).all())
    if len(seen) == 1 or is_geometric(seen):
        more = _more_by_factors(seen, cells, is_whole=is_whole)
    else:
        more = _more_by_steps(seen)
    added = np.round(more) if is_whole else np.array([float(f"{value:.2g}") for value in more])
    # A setting that was never negative, or never above 1, may be invalid beyond that.
    if seen.min() >= 0:
        added = added[added > 0]
    if seen.max() <= 1 and column not in ("lr", "weight_decay"):
        added = added[added < 1]
    return [plain(value) for value in np.unique([*seen, *added])]


def free_settings(rows: pd.DataFrame, settings: list[str]) -> FreeSettings:
    """Return the learning rate, and the settings that vary within one model. The `rows` come best first."""
    model = rows.filter(["family", "model"]).map(str).agg(" ".join, axis=1)
    free = {}
    for column in settings:
        if column in _MODEL_KEYS or rows[column].isna().all():
            continue
        if column == "lr" or rows[column].groupby(model).nunique().max() > 1:
            free[column] = _values(column, rows[column])
    return free


def _family_pool(
    runs: pd.DataFrame, free: FreeSettings, settings: list[str], mixtures: int
) -> Iterator[dict[str, Any]]:
    """Yield a family's runs, and then its best ones with one setting changed, with several, and on other models."""
    records = [{"row": index, **row} for index, row in runs[settings].to_dict("index").items()]
    yield from records
    fixed = [column for column in settings if column not in free]
    best_of_each_model = runs.index[~runs[fixed].map(str).duplicated()][:_MAX_MODELS]
    rng = np.random.default_rng(len(records))
    for start in records[:_STARTS]:
        options = {key: values for key, values in free.items() if pd.notna(start[key])}
        for key, values in options.items():
            for value in values:
                yield start | {key: value}
        if len(options) > 1:
            for _ in range(mixtures // _STARTS):
                mixture = dict(start)
                for key, values in options.items():
                    if rng.random() < _REDRAW_CHANCE:
                        mixture[key] = values[rng.integers(len(values))]
                yield mixture
        for record in records:
            if record["row"] in best_of_each_model:
                yield record | {key: start[key] for key in free}


def config_names(rows: pd.DataFrame, settings: list[str]) -> pd.Series:
    """Return a text for each row that is the same where these settings are."""
    texts = rows[settings].astype(object).map(lambda cell: str(plain(cell)) if pd.notna(cell) else "")
    return texts.agg("|".join, axis=1)


def pool_of(rows: pd.DataFrame, free: FreeSettings, settings: list[str]) -> pd.DataFrame:
    """Return distinct settings, each with the `row` that it starts from. The `rows` come best first."""
    mixtures = _MIXTURES // rows["family"].nunique()
    families = (_family_pool(runs, free, settings, mixtures) for _, runs in rows.groupby("family"))
    pool = pd.DataFrame(chain.from_iterable(families), dtype=object)
    return pool[~config_names(pool, settings).duplicated()]
