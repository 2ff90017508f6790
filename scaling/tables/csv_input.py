"""Reading a CSV file as people save it: any common separator, a title above the header, blank rows."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pandas as pd
import webencodings

from scaling.errors import InputError, located, shown
from scaling.tables.cells import MISSING, Mark, Readings, read_number, unguarded
from scaling.tables.header_units import factor_in
from scaling.tables.spreads import mean_in, note_on_spread
from scaling.tables.table import Table

MAX_BYTES = 200_000_000
MAX_COLUMNS = 5_000
_DELIMITERS = ",;\t|"
_ROWS_TO_SNIFF = 60
_MAY_ALL_BE_NONE = ("augmentation", "positions")
_NOT_A_NUMBER = ("nan", "-nan", "+nan", "#num!", "tensor(nan)")

Line = tuple[int, list[str]]


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    """Yield the rows that hold something, with their line numbers and without trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if cells := _trimmed(row):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Look for a quote that is never closed.") from None


def _is_number(cell: str) -> bool:
    return any(read_number(mean_in(cell, is_score=False), mark, suffixes=False) is not None for mark in (".", ","))


def _header(lines: list[Line]) -> Line | None:
    """Return the fullest row that has no number in it and comes before the first that is as full and has."""
    best, fullest = None, 1
    for line in lines:
        filled = sum(map(bool, line[1]))
        if any(map(_is_number, line[1])):
            if best and filled >= fullest > 2:
                break
        elif filled > fullest:
            best, fullest = line, filled
    return best


def _layout(text: str) -> tuple[str, Line]:
    def fit(option: tuple[str, list[Line], Line]) -> tuple[int, int]:
        _, lines, (number, names) = option
        rows = [cells for line, cells in lines if line > number]
        return sum(len(cells) > 1 and any(map(_is_number, cells)) for cells in rows) * len(names), len(names)

    options = []
    for delimiter in _DELIMITERS:
        lines = list(itertools.islice(_lines(text, delimiter), _ROWS_TO_SNIFF))
        if header := _header(lines):
            options.append((delimiter, lines, header))
    if not options:
        raise InputError("no header was found. The table needs a row of column names, split by commas or the like.")
    delimiter, _, header = max(options, key=fit)
    return delimiter, header


def _cells(lines: Iterable[Line], delimiter: str, header: Line, notes: list[str]) -> pd.DataFrame:
    """Return the rows below the header as text, indexed by line number."""
    first, names = header
    if len(names) > MAX_COLUMNS:
        raise InputError(f"it has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer.")
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"line {first}: two columns are named {shown(twice[0])}. Rename or remove one.")
    rows = {}
    for number, cells in lines:
        if number <= first or cells == names:
            continue
        if len(cells) > len(names):
            raise InputError(
                f"line {number} has {len(cells)} cells, and the header {len(names)}. Name every column, and put "
                f"quotes around any cell that holds {delimiter!r}."
            )
        if sum(map(bool, cells)) == 1 or cells[0].startswith("#") or cells[0].lower() in ("total", "sum", "average"):
            notes.append(f"Skipped line {number}, which is a remark or a total: {shown(delimiter.join(cells))}.")
            continue
        rows[number] = cells + [""] * (len(names) - len(cells))
        if len(rows) * len(names) > MAX_BYTES // 4:
            raise InputError(f"it has more than the limit of {MAX_BYTES // 4:,} cells. Save it as parquet.")
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    return table.loc[:, [bool(name) for name in names]]


def read_text(path: Path) -> str:
    """Return a file's text: UTF-8, or UTF-16 where a byte order mark says so."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB. Save it as parquet.")
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError("it is not UTF-8 text. Save it as 'CSV UTF-8', as .xlsx or as parquet.")
    return text


def read_csv(path: Path, column_kind: Callable[[str], str], decimal: Mark | None = None) -> Table:
    """Return a file's table, indexed by line number. `column_kind` says what each name's cells may hold."""
    text = read_text(path)
    delimiter, header = _layout(text)
    return _typed(_lines(text, delimiter), header, delimiter, column_kind, decimal)


def read_cells(rows: Iterable[list[str]], column_kind: Callable[[str], str]) -> Table:
    """Return the table in a sheet's cells, as `read_csv` would."""
    lines = [(number, cells) for number, row in enumerate(rows, 1) if (cells := _trimmed(row))]
    if not (header := _header(lines[:_ROWS_TO_SNIFF])):
        raise InputError("no header was found. The table needs a row of column names.")
    return _typed(lines, header, ",", column_kind, None)


def _in_the_headers_unit(header: str, values: dict[str, float]) -> dict[str, float]:
    """Under `Params (M)`, 86 and 86M are the same."""
    factor = factor_in(header, "params") or 1
    return {cell: value / factor if cell[-1].isalpha() else value for cell, value in values.items()}


def _typed(
    lines: Iterable[Line], header: Line, delimiter: str, column_kind: Callable[[str], str], decimal: Mark | None
) -> Table:
    notes: list[str] = []
    cells = _cells(lines, delimiter, header, notes)
    for name in (name for name in cells if column_kind(name) != "text"):
        means = {cell: mean_in(cell, column_kind(name) in ("score", "loss")) for cell in cells[name].unique()}
        if column_kind(name) == "loss":
            # Unlike an empty cell, this is what a run that diverged reports.
            means |= {cell: "inf" for cell in means if cell.lower() in _NOT_A_NUMBER}
        if any(mean not in (cell, "inf") for cell, mean in means.items()):
            notes.append(note_on_spread(name))
        cells[name] = cells[name].map(means).astype(object)
    filled = {name: [cell for cell in cells[name].unique() if cell.lower() not in MISSING] for name in cells}
    readings = {
        name: Readings(filled[name], suffixes=column_kind(name) == "count")
        for name in cells
        if column_kind(name) != "text" and (filled[name] or name not in _MAY_ALL_BE_NONE)
    }
    proven = {mark for reading in readings.values() if reading.not_number is None for mark in reading.proof}

    columns, percentages, not_numbers = {}, [], {}
    for name in cells:
        reading = readings.get(name)
        if reading and reading.not_number is None:
            with located(f"column {shown(name)}"):
                mark = reading.mark({decimal} if decimal else proven, delimiter)
            columns[name] = cells[name].map(_in_the_headers_unit(name, reading.values[mark])).astype(float)
            if any(cell.endswith("%") for cell in filled[name]):
                percentages.append(name)
            continue
        # Our own CSV files put an apostrophe before text that a spreadsheet would run as a formula.
        texts = {cell: unguarded(cell) for cell in filled[name]}
        # Among words, "none" is a value, as in `augmentation: none`.
        columns[name] = cells[name].map(texts | {"none": "none"})
        if reading:
            line = (cells[name] == reading.not_number).idxmax()
            not_numbers[name] = f"line {line}: {name} holds {shown(reading.not_number)}, not a number."
    rows = pd.DataFrame(columns, index=cells.index)
    return Table(rows, tuple(notes), not_numbers=not_numbers, percentages=tuple(percentages))
