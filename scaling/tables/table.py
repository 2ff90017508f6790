"""A results table, with what was learnt while reading it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, shown, suggestion
from scaling.tables.columns import CONDITIONS, simplified

# The fields that travel in a DataFrame's `attrs`.
_LISTS = ("notes", "studies")
_MAPS = ("renamed", "not_numbers", "sources", "roles", "factors")


@dataclass(frozen=True)
class Table:
    """`rows` has a row for each run. `notes` say what was left out, and `studies` are the folders that it came from.

    `renamed` maps the file's own column names to ours. `not_numbers` says, for a column of text, which cell made it
    so, and `percentages` are the columns that were written with a percent sign. `sources` maps our columns to those
    that they were filled in from, `roles` are the ones that the user gave, and `unfinished` has the runs left out.
    `factors` are the sizes of the units that the file's columns had, by our names.
    """

    rows: pd.DataFrame
    notes: tuple[str, ...] = ()
    studies: tuple[str, ...] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    not_numbers: Mapping[str, str] = field(default_factory=dict)
    percentages: tuple[str, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    unfinished: pd.DataFrame = field(default_factory=pd.DataFrame)
    factors: Mapping[str, float] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        """Return the rows for a user, with the rest in `attrs`. Only this and `from_frame` use `attrs`."""
        frame = self.rows.reset_index(drop=True)
        frame.attrs = {name: list(getattr(self, name)) for name in _LISTS}
        frame.attrs |= {name: getattr(self, name) for name in _MAPS}
        unfinished = self.unfinished
        # The user may drop a family's rows, so only the families that have none are remembered.
        unfinished = (
            unfinished[~unfinished["family"].isin(frame["family"])] if "family" in unfinished else pd.DataFrame()
        )
        frame.attrs["unfinished"] = (
            unfinished.filter(["family", "state", *CONDITIONS]).drop_duplicates().to_dict("records")
        )
        return frame

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Table":
        """Take a user's DataFrame, with whatever pandas has kept of its `attrs`."""
        fields: dict[str, Any] = {name: tuple(frame.attrs.get(name, ())) for name in _LISTS}
        fields |= {name: frame.attrs.get(name, {}) for name in _MAPS}
        rows = frame.reset_index(drop=True).rename(columns=str)
        rows.attrs = {}
        return cls(rows, **fields, unfinished=pd.DataFrame(frame.attrs.get("unfinished", [])))

    def __contains__(self, column: str) -> bool:
        return column in self.rows

    def with_rows(self, rows: pd.DataFrame) -> "Table":
        return replace(self, rows=rows)

    def keeping(self, keep: pd.Series | np.ndarray) -> "Table":
        return self.with_rows(self.rows[keep])

    def with_roles(self, roles: Mapping[str, str]) -> "Table":
        return replace(self, roles={**self.roles, **{self.column(name): role for name, role in roles.items()}})

    def noting(self, *notes: str) -> "Table":
        return replace(self, notes=(*self.notes, *notes))

    def column(self, name: str) -> str:
        """Return the table's own spelling of a column's name."""
        renamed = {simplified(old): new for old, new in self.renamed.items() if new in self}
        known = renamed | {simplified(column): column for column in self.rows}
        if name not in self and simplified(name) not in known:
            raise InputError(
                f"the table has no column {shown(name)}. {suggestion(name, map(str, self.rows.columns[:60]))} "
                f"If it goes by another name, pass --column {name}=THAT_NAME."
            )
        return name if name in self else known[simplified(name)]

    def numbers(self, column: str) -> pd.Series:
        """Return a column as floats, with NaN where a cell is empty or infinite."""
        cells = self.rows[column]
        if cells.dtype == float and not np.isinf(cells.to_numpy()).any():
            return cells
        values = pd.to_numeric(cells, errors="coerce").astype(float)
        text = cells[values.isna() & cells.notna()]
        if len(text):
            if re.search(r"\d\s*(±|\+/?-)\s*\d", str(text.iloc[0])):
                raise InputError(
                    f"{column} holds {shown(text.iloc[0])}, a mean with its spread. Give a row for each seed, or the "
                    "means alone."
                )
            cause = self.not_numbers.get(column) or f"{column} holds {shown(text.iloc[0])}, not a number."
            raise InputError(f"{cause} Correct the cell, or empty it.")
        return values.where(np.isfinite(values))
