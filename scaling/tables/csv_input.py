"""Reading a CSV file as people save it: any common separator, a title above the header, blank rows."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pandas as pd

from scaling.delimited import Line, csv_lines, decode
from scaling.errors import InputError, located, shown
from scaling.tables.cells import MISSING, Mark, Readings, read_number, unguarded
from scaling.tables.header_units import factor_in
from scaling.tables.spreads import mean_in, note_on_spread
from scaling.tables.table import Table

# A table is held in memory whole, with a Python string for each cell.
MAX_BYTES = 200_000_000
_MAX_CELLS = 50_000_000
_MAX_COLUMNS = 5_000
_DELIMITERS = ",;\t|"
# The delimiter and the header are looked for in this many rows.
_ROWS_TO_SNIFF = 60
# In these settings, "none" is a real value, even if the whole column holds nothing else.
_MAY_ALL_BE_NONE = ("augmentation", "positions")
_NOT_A_NUMBER = ("nan", "-nan", "+nan", "#num!", "tensor(nan)")

# From a header to what its cells may hold. See `column_kind` in `standardise.py`.
ColumnKind = Callable[[str], str]


def refuse_too_many_columns(count: int) -> None:
    if count > _MAX_COLUMNS:
        raise InputError(f"it has {count:,} columns, and the limit is {_MAX_COLUMNS:,}. Export fewer.")


def _trimmed(lines: Iterable[Line]) -> Iterator[Line]:
    """Drop the empty cells with which a spreadsheet pads its rows."""
    for line in lines:
        while line.cells and not line.cells[-1]:
            line.cells.pop()
        if line.cells:
            yield line


def _is_number(cell: str) -> bool:
    return any(read_number(mean_in(cell, is_score=False), mark, suffixes=False) is not None for mark in (".", ","))


def _header(lines: list[Line]) -> Line | None:
    """Return the header: of the rows above the data that hold no number, the one with the most filled cells."""
    header = None
    header_width = 1  # A row of one cell is a title.
    for line in lines:
        width = sum(map(bool, line.cells))
        if any(map(_is_number, line.cells)):
            # The data starts at a row with numbers that is as wide as the header. Two cells are too few to go by:
            # they may be a label and its value, above the real header.
            if header_width > 2 and width >= header_width:
                break
        elif width > header_width:
            header = line
            header_width = width
    return header


def _delimiter_and_header(text: str) -> tuple[str, Line]:
    """Choose the delimiter that gives the largest table of numbers."""
    headers = {}
    sizes = {}
    for delimiter in _DELIMITERS:
        lines = list(itertools.islice(_trimmed(csv_lines(text, delimiter)), _ROWS_TO_SNIFF))
        if header := _header(lines):
            rows = [line.cells for line in lines if line.number > header.number]
            with_numbers = sum(len(cells) > 1 and any(map(_is_number, cells)) for cells in rows)
            headers[delimiter] = header
            sizes[delimiter] = with_numbers * len(header.cells), len(header.cells)
    if not headers:
        raise InputError("no header was found. The table needs a row of column names, split by commas or the like.")
    best = max(sizes, key=sizes.__getitem__)
    return best, headers[best]


def _cells(lines: Iterable[Line], delimiter: str, header: Line, notes: list[str]) -> pd.DataFrame:
    """Return the rows below the header as text, indexed by line number."""
    names = header.cells
    refuse_too_many_columns(len(names))
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"line {header.number}: two columns are named {shown(repeated[0])}. Rename or remove one.")
    rows = {}
    for number, cells in lines:
        if number <= header.number or cells == names:
            continue
        if len(cells) > len(names):
            raise InputError(
                f"line {number} has {len(cells)} cells, and the header {len(names)}. Name every column, and put "
                f"quotes around any cell that holds {delimiter!r}."
            )
        is_remark = sum(map(bool, cells)) == 1 or cells[0].startswith("#")
        if is_remark or cells[0].lower() in ("total", "sum", "average"):
            notes.append(f"Skipped line {number}, which is a remark or a total: {shown(delimiter.join(cells))}.")
            continue
        rows[number] = cells + [""] * (len(names) - len(cells))
        if len(rows) * len(names) > _MAX_CELLS:
            raise InputError(f"it has more than the limit of {_MAX_CELLS:,} cells. Save it as parquet.")
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    return table.loc[:, [bool(name) for name in names]]


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB. Save it as parquet.")
    text = decode(path.read_bytes())
    if "\0" in text:
        raise InputError("it holds NUL bytes, so it is not UTF-8 text. Save it as 'CSV UTF-8', as .xlsx or as parquet.")
    return text


def read_csv(path: Path, column_kind: ColumnKind, decimal: Mark | None = None) -> Table:
    """Return a file's table, indexed by line number. `column_kind` says what each name's cells may hold."""
    text = read_text(path)
    delimiter, header = _delimiter_and_header(text)
    return _typed(_trimmed(csv_lines(text, delimiter)), header, delimiter, column_kind, decimal)


def read_cells(rows: Iterable[list[str]], column_kind: ColumnKind) -> Table:
    """Return the table in a sheet's cells, as `read_csv` would."""
    lines = list(_trimmed(Line(number, cells) for number, cells in enumerate(rows, 1)))
    if not (header := _header(lines[:_ROWS_TO_SNIFF])):
        raise InputError("no header was found. The table needs a row of column names.")
    return _typed(lines, header, ",", column_kind, decimal=None)


def _in_the_headers_unit(header: str, values: dict[str, float]) -> dict[str, float]:
    """Under `Params (M)`, 86 and 86M are the same."""
    factor = factor_in(header, "params") or 1
    return {cell: value / factor if cell[-1].isalpha() else value for cell, value in values.items()}


def _without_spreads(cells: pd.Series, kind: str, notes: list[str]) -> pd.Series:
    """Return a column's text with `93.2 ± 0.2` as `93.2`, and with a loss of `nan` as `inf`."""
    means = {cell: mean_in(cell, is_score=kind in ("score", "loss")) for cell in cells.unique()}
    if any(mean != cell for cell, mean in means.items()):
        notes.append(note_on_spread(cells.name))
    if kind == "loss":
        # Unlike an empty cell, this is what a run that diverged reports.
        means |= {cell: "inf" for cell in means if cell.lower() in _NOT_A_NUMBER}
    return cells.map(means).astype(object)


def _typed(lines: Iterable[Line], header: Line, delimiter: str, column_kind: ColumnKind, decimal: Mark | None) -> Table:
    """Return the rows below the header, with numbers in each column whose cells all are such."""
    notes: list[str] = []
    cells = _cells(lines, delimiter, header, notes)
    may_be_numbers = [name for name in cells if column_kind(name) != "text"]
    for name in may_be_numbers:
        cells[name] = _without_spreads(cells[name], column_kind(name), notes)
    distinct = {name: [cell for cell in cells[name].unique() if cell.lower() not in MISSING] for name in cells}
    readings = {
        name: Readings(distinct[name], suffixes=column_kind(name) == "count")
        for name in may_be_numbers
        if distinct[name] or name not in _MAY_ALL_BE_NONE
    }
    proven_marks = {mark for reading in readings.values() if reading.not_number is None for mark in reading.proof}

    columns = {}
    percentages = []
    not_numbers = {}
    for name in cells:
        reading = readings.get(name)
        if reading and reading.not_number is None:
            with located(f"column {shown(name)}"):
                mark = reading.mark({decimal} if decimal else proven_marks, delimiter)
            columns[name] = cells[name].map(_in_the_headers_unit(name, reading.values[mark])).astype(float)
            if any(cell.endswith("%") for cell in distinct[name]):
                percentages.append(name)
            continue
        # Our own CSV files put an apostrophe before text that a spreadsheet would run as a formula.
        texts = {cell: unguarded(cell) for cell in distinct[name]}
        # Among words, "none" is a value, as in `augmentation: none`.
        columns[name] = cells[name].map(texts | {"none": "none"})
        if reading:
            line = (cells[name] == reading.not_number).idxmax()
            not_numbers[name] = f"line {line}: {name} holds {shown(reading.not_number)}, not a number."
    rows = pd.DataFrame(columns, index=cells.index)
    return Table(rows, tuple(notes), not_numbers=not_numbers, percentages=tuple(percentages))
