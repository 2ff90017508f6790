"""Opening a results table, wherever it is."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from scaling.errors import InputError, located, shown
from scaling.tables.cells import Mark
from scaling.tables.csv_input import ColumnKind, read_csv
from scaling.tables.file_input import read_json, read_parquet, read_spreadsheet
from scaling.tables.paper import paper_results
from scaling.tables.roles import parse_role
from scaling.tables.standardise import column_kind, interpret, parse_mapping, standardise
from scaling.tables.study_input import study_results
from scaling.tables.table import Table
from scaling.tables.wandb_input import is_chart_export, read_project, unfold_chart

TableSource = str | os.PathLike[str]
AnyTable: TypeAlias = TableSource | pd.DataFrame | Table
_WORKBOOKS = (".xlsx", ".xlsm")


def _read_file(source: str, kind_of: ColumnKind, decimal: Mark | None) -> Table:
    path = Path(source)
    sheet = ""
    if not path.exists():
        # A workbook's sheet is named as in results.xlsx#final.
        name, _, sheet = source.rpartition("#")
        path = Path(name)
    suffix = path.suffix.lower()
    if not path.is_file() or (sheet and suffix not in _WORKBOOKS):
        raise InputError("no such table. Give a study folder, a file, paper, or wandb://ENTITY/PROJECT.")
    if suffix in _WORKBOOKS:
        return read_spreadsheet(path, sheet, kind_of)
    if suffix in (".parquet", ".pq"):
        return read_parquet(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json(path)
    if suffix in (".xls", ".ods", ".numbers", ".pkl", ".pickle"):
        raise InputError(f"{suffix} files are not read. Save it as .xlsx, as 'CSV UTF-8' or as parquet.")
    table = read_csv(path, kind_of, decimal)
    return unfold_chart(table) if is_chart_export(table) else table


def as_table(
    source: AnyTable,
    columns: Mapping[str, str] | None = None,
    decimal: Mark | None = None,
    roles: Mapping[str, str] | None = None,
) -> Table:
    """Return a table that is already in memory, or read one as `read_table` does."""
    roles = {name: parse_role(name, role) for name, role in (roles or {}).items()}
    if isinstance(source, Table):
        return source.with_roles(roles)
    if isinstance(source, pd.DataFrame):
        return interpret(Table.from_frame(source).with_roles(roles))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{shown(source)} is not a table. Give a DataFrame, a study folder, a file or 'paper'.")
    mapping = parse_mapping(columns or {})
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {shown(decimal)}.")
    if source == "paper":
        return Table(paper_results()).with_roles(roles)
    if Path(source).is_dir():
        return study_results(source).with_roles(roles)
    with located(source):
        if str(source).startswith("wandb://"):
            raw = Table(read_project(str(source).removeprefix("wandb://").rstrip("/")))
        else:
            raw = _read_file(str(source), lambda header: column_kind(header, mapping), decimal)
        return standardise(raw, mapping, roles)


def read_table(
    source: TableSource,
    columns: Mapping[str, str] | None = None,
    decimal: Mark | None = None,
    *,
    roles: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Return the finished runs of a study, a CSV, .xlsx, parquet or JSON file, `paper`, or `wandb://entity/project`.

    `columns` maps our names to a file's own, each with an optional unit: `{"train_flops": "Compute:exaflops"}`.
    `decimal` settles a CSV file's decimal mark where the file does not, and `roles` what a column is for where its
    name does not: `{"trick": "setting"}`. `attrs["notes"]` lists what was left out.
    """
    return as_table(source, columns, decimal, roles).to_frame()
