"""Keeping the rows that `--where` asks for."""

import operator
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, located, shown
from scaling.study.units import BUDGET_UNITS, MULTIPLES, PREFIXES, parse_amount, parse_budget
from scaling.tables.arguments import with_argument
from scaling.tables.metric import metric_kind
from scaling.tables.table import Table

# `{"family": "vit", "lr>=": 1e-3}`, or conditions as the command line takes them: `["family=vit", "lr>=1e-3"]`.
Where = Mapping[str, Any] | Iterable[str] | str | None

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(
    r"(?P<name>[^=<>!~]*[^=<>!~\s+*^|&-])\s*(?P<sign>==|!=|<=|>=|=|<|>)\s*(?P<value>[^=<>~\s].*|)", re.S
)
# A family that has no such setting passes any condition on it.
_OF_SOME_FAMILIES = ("stem_stride", "patch_size", "heads", "mlp_size", "positions")
_ID_LENGTH = 16
# Two numbers this close differ only by rounding.
_RELATIVE_TOLERANCE = 1e-9
_GRAMMAR = "Write a column, one of = != < <= > >=, and a value, as in 'lr>=0.001'. Repeat --where to join conditions."


def _with_sign(key: str) -> str:
    """Add "=" to a mapping's key unless it ends in a comparison. This also turns "lr!" into "lr!="."""
    return key if key.endswith(("=", "<", ">")) else f"{key}="


def _parse(where: Where) -> list[tuple[str, str, Any]]:
    """Return each condition's column, sign and value."""
    if isinstance(where, Mapping):
        pairs = [(_with_sign(key), value) for key, value in where.items()]
    elif isinstance(where, str):
        pairs = [(where, None)]
    else:
        pairs = [(text, None) for text in where or ()]
    conditions = []
    for text, value in pairs:
        match = _CONDITION.fullmatch(text.strip())
        if not match or (value is None and not match["value"]):
            raise InputError(f"--where {shown(text)} cannot be read. {_GRAMMAR}")
        conditions.append((match["name"], match["sign"], match["value"].strip("'\"") if value is None else value))
    return conditions


def _number(value: Any) -> float:
    text = str(value).strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return parse_amount(text)


def _is_numeric(cells: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells)


def _amount_in(text: object) -> tuple[float, str] | None:
    """Return the number in text such as `1e10 flops` or `4k`, with its unit if it has one."""
    with suppress(InputError):
        budget = parse_budget(str(text))
        return float(budget.amount), budget.unit
    with suppress(InputError, ValueError):
        return _number(text), ""
    return None


def _same_amount(text: pd.Series, wanted: Any) -> np.ndarray:
    """`budget=1e10` is `10 GFLOPs`, but `budget=100 steps` is not `100 epochs`."""
    wanted_number, wanted_unit = _amount_in(wanted) or (np.nan, "")
    if not np.isfinite(wanted_number):
        return np.zeros(len(text), bool)

    def is_same(cell: str) -> bool:
        number, unit = _amount_in(cell) or (np.nan, "")
        return number == wanted_number and wanted_unit in ("", unit)

    return text.isin(list(filter(is_same, text.unique()))).to_numpy()


def _equal(cells: pd.Series, wanted: Any) -> np.ndarray:
    """Return which cells equal a value. Text that matches nowhere exactly may match in any case, or as an amount."""
    if _is_numeric(cells):
        return np.isclose(cells.to_numpy(float, na_value=np.nan), _number(wanted), rtol=_RELATIVE_TOLERANCE, atol=0)
    text = cells.astype(str).where(cells.notna(), "")
    exact = (text == str(wanted)).to_numpy()
    lowered = str(wanted).lower()
    if cells.name == "run_id" and not exact.any() and re.fullmatch("[0-9a-f]+", lowered):
        # One of our ids may be given by its start.
        exact = text.str.startswith(lowered).to_numpy(bool) & (text.str.len() == _ID_LENGTH).to_numpy(bool)
    if exact.any():
        return exact
    in_any_case = (text.str.lower() == lowered).to_numpy()
    return in_any_case if cells.name == "run_id" else in_any_case | _same_amount(text, wanted)


def _compared(cells: pd.Series, sign: str, wanted: Any) -> np.ndarray:
    """Return which cells meet a condition with <, <=, > or >=."""
    if not _is_numeric(cells):
        cells = cells.map(_number, na_action="ignore")
    limit = _number(wanted)
    values = cells.to_numpy(float, na_value=np.nan)
    if limit > 1 and metric_kind(str(cells.name)) == "accuracy" and not (values > 1).any():
        raise InputError(f"accuracies are fractions here. Write {limit / 100:g} or {limit:g}%.")
    is_at_limit = np.isclose(values, limit, rtol=_RELATIVE_TOLERANCE, atol=0)
    return _ORDERINGS[sign](np.where(is_at_limit, limit, values), limit)


def _equal_to_any(cells: pd.Series, wanted: Any, all_cells: pd.Series) -> np.ndarray:
    """Return which cells equal a value, or one of a list. A value that is not in `all_cells` is refused as a typo."""
    # Commas make a list, unless some cell has exactly that text.
    if isinstance(wanted, str) and "," in wanted and (_is_numeric(all_cells) or not _equal(all_cells, wanted).any()):
        wanted = [part.strip() for part in wanted.split(",")]
    options = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
    if absent := [option for option in options if not _equal(all_cells, option).any()]:
        values = (f"{value:g}" if isinstance(value, float) else value for value in all_cells.dropna().unique()[:12])
        raise InputError(f"no run has {cells.name}={absent[0]}. Use {listed(values)}.")
    return np.any([_equal(cells, option) for option in options], axis=0)


def _rows_that_meet(rows: pd.DataFrame, column: str, sign: str, wanted: Any, all_cells: pd.Series) -> pd.DataFrame:
    """Return the rows that meet one condition. `all_cells` is the column before any condition was applied."""
    if sign in _ORDERINGS:
        keep = _compared(rows[column], sign, wanted)
    elif sign == "!=":
        keep = ~_equal_to_any(rows[column], wanted, all_cells)
    else:
        keep = _equal_to_any(rows[column], wanted, all_cells)
    if column in _OF_SOME_FAMILIES and "family" in rows:
        family_lacks_it = rows[column].isna().groupby(rows["family"], dropna=False).transform("all")
        keep = keep | family_lacks_it.to_numpy(bool)
    return rows[keep]


def select(table: Table, where: Where) -> Table:
    """Return the rows that meet every condition. After `=` or `!=`, a list means any of its values.

    A ResNet has no patches, so it stays beside the transformers of any patch size, as it does in a sweep.
    """
    conditions = _parse(where)
    for name, _, _ in conditions:
        table = with_argument(table, name)
    unfiltered = table
    for name, sign, wanted in conditions:
        column = table.column(name)
        unfinished = table.unfinished
        all_cells = unfiltered.rows[column]
        if column in unfinished and unfinished[column].notna().any():
            all_cells = pd.concat([all_cells, unfiltered.unfinished[column]])
        with located(f"--where {name}{sign}{wanted}"):
            rows = _rows_that_meet(table.rows, column, sign, wanted, all_cells)
            if rows.empty:
                raise InputError("no finished run is left. Loosen this condition or another.")
            if column in unfinished:
                # A run that did not finish may not have recorded the value, and is then not ruled out by it.
                meeting = _rows_that_meet(unfinished, column, sign, wanted, all_cells)
                unfinished = unfinished[unfinished.index.isin(meeting.index) | unfinished[column].isna()]
        table = replace(table, rows=rows, unfinished=unfinished)
    return table


def page_rules(rows: pd.DataFrame) -> dict[str, Any]:
    """Return what a report's filter, in `filter.js`, needs to mean the same as `select`."""
    text_columns = [column for column in rows if not pd.api.types.is_numeric_dtype(rows[column])]
    cells = sorted({str(cell) for column in text_columns for cell in rows[column].dropna().unique()})
    return {
        "amounts": [[cell, *amount] for cell in cells if (amount := _amount_in(cell)) and np.isfinite(amount[0])],
        "multiples": MULTIPLES | {prefix: MULTIPLES[letter] for prefix, letter in PREFIXES.items()},
        "units": BUDGET_UNITS,
        "accuracies": [column for column in rows if metric_kind(column) == "accuracy"],
        "ofSomeFamilies": _OF_SOME_FAMILIES,
    }
