"""The columns that say how much data a run was trained on, under any of their names.

A number of images becomes `subset_size`. A share, or a number for each class, becomes `data_amount`.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.study.units import parse_count
from scaling.tables.columns import AMOUNTS, words
from scaling.tables.header_units import COUNT_UNITS
from scaling.tables.table import Table

# These patterns match a header's words run together, such as `numtrainsamples` or `labelfraction`.
_DATA = "(data|dataset|set|subset|subsample|train|trainset|training|labell?ed)"
_ITEMS = "(samples?|examples?|images|imgs)"
_SHARE = "(fraction|frac|pct|perc|percent|percentage|share|ratio|portion|proportion)"
_COUNT = "(n|num|number|size|count|amount)"
_COUNT_NAME = re.compile(
    f"{_DATA}*(subset|subsample)|{_COUNT}{_DATA}+{_ITEMS}?|{_DATA}+({_ITEMS}{_COUNT}?|{_COUNT})|"
    f"(n|num|number){_ITEMS}|samplesize|(max|limit)train{_ITEMS}"
)
_SHARE_NAME = re.compile(
    f"({_DATA}|labels?|{_ITEMS})*{_SHARE}({_DATA}|labels?|{_ITEMS})*|limittrainbatches|train(ing)?data|"
    f"{_COUNT}?{_DATA}*({_ITEMS}|labels)?perclass"
)
# These alone could as well be about anything else.
_TOO_GENERAL = {"ratio", "share", "pct", "perc", "nset", "numset"}
_WHOLE = {"all", "full", "everything", "whole"}
# Up to this, "subset 50" may be a percentage, so it is not called a number of images.
_HIGHEST_PERCENTAGE = 100


def _amount(cell: object) -> tuple[float, bool]:
    """Return a cell's value, and whether it is written as a share. All of the data is infinite."""
    text = str(cell).strip().lower()
    if text in _WHOLE:
        return np.inf, False
    if ratio := re.fullmatch(r"(\d{1,9})\s*/\s*([1-9]\d{0,8})", text):
        return int(ratio[1]) / int(ratio[2]), True
    thousands_separator = r"(?<=\d)[, ](?=\d{3}(?!\d))"
    noun = r"\s*(images|samples|examples)$"
    text = re.sub(f"{thousands_separator}|{noun}", "", text).replace(",", ".")
    number, is_percentage = re.subn(r"\s*(%|pct|percent)$", "", text)
    value = float(parse_count(number)) / (100 if is_percentage else 1)
    return value, bool(is_percentage) or value < 1


def _amounts(cells: pd.Series) -> pd.Series | None:
    """Return a column's amounts, or None if they cannot be put in order, as 'easy' and 'hard' or 500 and 10% cannot."""
    try:
        parsed = {cell: _amount(cell) for cell in cells.dropna().unique()}
    except (InputError, TypeError):
        return None
    if not parsed:
        return None
    values = cells.map({cell: value for cell, (value, _) in parsed.items()}).astype(float)
    # 0, 1, 2 are the numbers of different subsets, and not their sizes.
    counts_from_one = len(parsed) > 1 and set(values.dropna()) == set(range(1, len(parsed) + 1))
    if values.min() == 0 or counts_from_one:
        return None
    if not any(is_share for _, is_share in parsed.values()):
        return values
    # Among shares, 1 is all of the data.
    values = values.replace(np.inf, 1.0)
    is_percentages = pd.api.types.is_numeric_dtype(cells) and values.max() <= _HIGHEST_PERCENTAGE
    return values if values.max() <= 1 or is_percentages else None


class _AmountColumn(NamedTuple):
    """A column that holds amounts. `is_count` says that it is named like a number of images, and not like a share."""

    column: str
    values: pd.Series
    is_count: bool
    unit: float | None


def _as_amount_column(table: Table, column: str, header: str) -> _AmountColumn | None:
    parts = [word for word in words(header) if word not in ("of", "used")]
    unit = COUNT_UNITS.get(parts[-1]) if len(parts) > 1 else None
    name = "".join(parts[:-1] if unit else parts)
    is_count = bool(_COUNT_NAME.fullmatch(name))
    in_percent = "%" in header or table.factors.get(column) == 1 / 100
    is_share = _SHARE_NAME.fullmatch(name) or (in_percent and name in ("data", "labeled", "labelled", "labels"))
    if not (is_count or is_share) or name in _TOO_GENERAL:
        return None
    values = _amounts(table.rows[column])
    return None if values is None else _AmountColumn(column, values * (unit or 1), is_count, unit)


def _with_shares_renamed(table: Table) -> Table:
    """Rename a `subset_size` that holds shares to `subset_share`."""
    rows = table.rows.rename(columns={"subset_size": "subset_share"})
    renamed = {header: name.replace("subset_size", "subset_share") for header, name in table.renamed.items()}
    return replace(table, rows=rows, renamed={"subset_size": "subset_share"} | renamed)


def _counts_images(header: str, values: pd.Series) -> bool:
    """Tell whether a column that is named like a count has the values of one, and not those of a share."""
    may_be_percentage = words(header)[-1] in ("subset", "subsample", "amount")
    highest_share = _HIGHEST_PERCENTAGE if may_be_percentage else 1
    return highest_share < values.max() < np.inf and "%" not in header


def with_data_amounts(table: Table, names: dict[str, str]) -> Table:
    """Add `subset_size` and `data_amount` from the columns that hold them. `names` are without any tool's prefix."""
    rows = table.rows
    if "config_id" in rows and "subset_size" in rows:
        return table  # It comes from a study.
    if "subset_size" in rows and pd.api.types.is_numeric_dtype(rows["subset_size"]) and rows["subset_size"].max() <= 1:
        table = _with_shares_renamed(table)
        rows = table.rows
        names = names | {"subset_share": "subset_share"}
    columns = [column for column in names if column in rows and column != "subset_size"]
    candidates = [candidate for column in columns if (candidate := _as_amount_column(table, column, names[column]))]
    # One that varies comes first, since a table may also give the size of the whole data set.
    candidates.sort(key=lambda candidate: (candidate.values.nunique() < 2, candidate.column in AMOUNTS))
    sources = dict(table.sources)
    factors = dict(table.factors)
    filled_targets = {"subset_size"} & set(rows)
    for column, values, is_count, unit in candidates:
        is_images = is_count and _counts_images(names[column], values)
        target = "subset_size" if is_images and "subset_size" not in filled_targets else "data_amount"
        if target == "data_amount" and "subset_size" in rows and values.equals(rows["subset_size"].astype(float)):
            # The column only repeats `subset_size`.
            sources.setdefault("subset_size", column)
        elif target not in filled_targets:
            filled_targets.add(target)
            rows = rows.assign(**{target: values})
            if column != target:
                sources[target] = column
            if unit:
                factors[column] = unit
    return replace(table, rows=rows, sources=sources, factors=factors)
