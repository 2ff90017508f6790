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
    """A row for each run, and what the later steps and their messages need to know of where it came from."""

    rows: pd.DataFrame
    # Sentences for the user on what was left out.
    notes: tuple[str, ...] = ()
    # The study folders that the rows came from.
    studies: tuple[str, ...] = ()
    # From the file's own column names to ours.
    renamed: Mapping[str, str] = field(default_factory=dict)
    # For a column that was read as text, a sentence on the cell that made it so.
    not_numbers: Mapping[str, str] = field(default_factory=dict)
    # The columns that were written with a percent sign.
    percentages: tuple[str, ...] = ()
    # From each of our columns that was filled in to the column that it was copied from.
    sources: Mapping[str, str] = field(default_factory=dict)
    # The roles that the user gave to columns.
    roles: Mapping[str, str] = field(default_factory=dict)
    # The runs that were left out of `rows`, for having no result.
    unfinished: pd.DataFrame = field(default_factory=pd.DataFrame)
    # The size of the unit that a column had in the file, by its name in `rows`.
    factors: Mapping[str, float] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        """Return the rows for a user, with the rest in `attrs`. Only this and `from_frame` use `attrs`."""
        frame = self.rows.reset_index(drop=True)
        frame.attrs = {name: list(getattr(self, name)) for name in _LISTS}
        frame.attrs |= {name: getattr(self, name) for name in _MAPS}
        frame.attrs["unfinished"] = []
        if "family" in self.unfinished:
            # The user may drop a family's rows, so only the families that have none are remembered.
            without_results = self.unfinished[~self.unfinished["family"].isin(frame["family"])]
            summary = without_results.filter(["family", "state", *CONDITIONS]).drop_duplicates()
            frame.attrs["unfinished"] = summary.to_dict("records")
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
        if name in self:
            return name
        # A column's present name goes before another column's name in the file.
        spellings = {simplified(old): new for old, new in self.renamed.items() if new in self}
        spellings |= {simplified(column): column for column in self.rows}
        if simplified(name) not in spellings:
            raise InputError(
                f"the table has no column {shown(name)}. {suggestion(name, map(str, self.rows.columns[:60]))} "
                f"If it goes by another name, pass --column {name}=THAT_NAME."
            )
        return spellings[simplified(name)]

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
