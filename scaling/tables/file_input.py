"""Reading the table files that are not CSV: spreadsheets, parquet and JSON."""

import zipfile
from pathlib import Path

import pandas as pd

from scaling.delimited import json_lines, parse_json
from scaling.errors import InputError, listed, shown, suggestion
from scaling.tables.csv_input import MAX_BYTES, ColumnKind, read_cells, read_text, refuse_too_many_columns
from scaling.tables.metric import metric_kind
from scaling.tables.table import Table


def _as_text(cell: object) -> str:
    if pd.isna(cell):
        return ""
    # With an exponent, a number cannot be taken for one whose thousands are grouped.
    return f"{cell:.17e}" if isinstance(cell, float) else str(cell).strip()


def read_spreadsheet(path: Path, sheet: str, column_kind: ColumnKind) -> Table:
    """Read the named sheet of a workbook, or its only one that holds anything."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist())
        if size > MAX_BYTES:
            raise InputError(f"unpacked, it is larger than the limit of {MAX_BYTES // 10**6} MB. Save it as parquet.")
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
        )
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"it cannot be read as a workbook ({str(error)[:200]}). Save it again as .xlsx.") from None
    filled_sheets = {name: cells for name, cells in sheets.items() if len(cells)}
    if sheet and sheet not in filled_sheets:
        raise InputError(f"it has no sheet {shown(sheet)} with anything on it. {suggestion(sheet, filled_sheets)}")
    if not sheet and len(filled_sheets) > 1:
        example = shown(f"{path.name}#{next(iter(filled_sheets))}")
        raise InputError(f"it has the sheets {listed(map(shown, filled_sheets), 'and')}. Name one, as in {example}.")
    cells = filled_sheets[sheet] if sheet else next(iter(filled_sheets.values()), pd.DataFrame())
    return read_cells(([_as_text(cell) for cell in row] for row in cells.itertuples(index=False)), column_kind)


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    try:
        content = pq.read_table(path)
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read as parquet ({str(error)[:200]}). Write it again.") from None
    # Settings are often kept in a struct, and without them different runs would pass for seeds.
    while any(str(field.type).startswith("struct") for field in content.schema):
        content = content.flatten()
    rows = content.to_pandas(ignore_metadata=True)
    return _plain_table(rows.drop(columns=rows.filter(regex=r"^__index_level_").columns))


def _plain_table(rows: pd.DataFrame) -> Table:
    """Return a table whose rows are numbered from 1, with plain cells.

    Lists become text, very large integers become floats, and scores that were written as text become numbers.
    """
    refuse_too_many_columns(len(rows.columns))
    for column in (column for column in rows if rows[column].dtype == object):
        kind = pd.api.types.infer_dtype(rows[column])
        if kind in ("integer", "mixed-integer-float", "floating", "decimal"):
            rows[column] = rows[column].astype(float)
        elif kind.startswith(("mixed", "unknown")):
            rows[column] = rows[column].map(str, na_action="ignore")
    for column in (column for column in rows if pd.api.types.infer_dtype(rows[column]) == "string"):
        rows[column] = rows[column].mask(rows[column].str.strip() == "")
        if metric_kind(str(column)):
            numbers = pd.to_numeric(rows[column], errors="coerce")
            if numbers.count() == rows[column].count():
                rows[column] = numbers.astype(float)
    return Table(rows.set_axis(rows.index + 1))


def read_json(path: Path) -> Table:
    """Read JSON lines, or one JSON list, with an object for each run."""
    text = read_text(path)
    records = parse_json(text) if text.lstrip().startswith("[") else [record for _, record in json_lines(text)]
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError('it does not hold an object for each run. Write them as in {"model": "vit", "acc": 0.9}.')
    return _plain_table(pd.json_normalize(records, max_level=8))
