"""One entry of a mapping, such as `model_args.gate`, as a column of its own."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from scaling.errors import InputError, suggestion
from scaling.study.config import ARGUMENT_KEYS
from scaling.tables.table import Table

_NOT_GIVEN = "default"
# Each entry becomes a column, and a mapping may have any number of them.
_MOST_ARGUMENTS = 12


def arguments_in(cell: object) -> dict[str, Any]:
    """Return the mapping that a cell holds as JSON, if it holds one."""
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(arguments := json.loads(cell), dict):  # type: ignore[arg-type]
            return arguments
    return {}


def with_argument(table: Table, name: str) -> Table:
    """Return a table that has the column `name`, if that names an entry of one of its mappings."""
    mapping, _, key = name.partition(".")
    if name in table or mapping not in ARGUMENT_KEYS or not key or mapping not in table:
        return table
    keys = {entry for cell in table.rows[mapping].unique() for entry in arguments_in(cell)}
    if key not in keys:
        way_out = suggestion(key, sorted(keys)) if keys else "Sweep it first."
        raise InputError(f"no run sets {name}. {way_out}")

    def entry(cell: object) -> str:
        value = arguments_in(cell).get(key, _NOT_GIVEN)
        return value if isinstance(value, str) else json.dumps(value)

    def extended(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([rows, rows[mapping].map(entry).rename(name)], axis=1) if mapping in rows else rows

    return replace(table, rows=extended(table.rows), unfinished=extended(table.unfinished))


def with_every_argument(table: Table) -> Table:
    """Add a column for each entry of each mapping, up to `_MOST_ARGUMENTS` for one mapping."""
    for mapping in (mapping for mapping in ARGUMENT_KEYS if mapping in table):
        keys = sorted({key for cell in table.rows[mapping].unique() for key in arguments_in(cell) if key})
        for key in keys[:_MOST_ARGUMENTS]:
            table = with_argument(table, f"{mapping}.{key}")
    return table
