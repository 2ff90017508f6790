"""Opening a results table, wherever it is."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from scaling.errors import InputError, located, shown
from scaling.tables.cells import Mark
from scaling.tables.csv_input import read_csv
from scaling.tables.paper import paper_results
from scaling.tables.standardise import column_kind, parse_mapping, standardise
from scaling.tables.study_input import study_results
from scaling.tables.table import Table
from scaling.tables.wandb_input import is_chart_export, read_project, unfold_chart

TableSource = str | os.PathLike[str]
AnyTable: TypeAlias = TableSource | pd.DataFrame | Table


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        content = pq.read_table(path)
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read as parquet ({str(error)[:200]}). Write it again.") from None
    flat = [field.name for field in content.schema if not field.type.num_fields]
    table = content.select(flat).to_pandas(ignore_metadata=True)
    return table.drop(columns=table.filter(regex=r"^__index_level_").columns).set_axis(table.index + 1)


def as_table(source: AnyTable, columns: Mapping[str, str] | None = None, decimal: Mark | None = None) -> Table:
    """Return a table that is already in memory, or read one as `read_table` does."""
    if isinstance(source, Table | pd.DataFrame):
        return source if isinstance(source, Table) else Table.from_frame(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{shown(source)} is no table. Give a DataFrame, a study folder, a file or 'paper'.")
    path, mapping = Path(source), parse_mapping(columns or {})
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {shown(decimal)}.")
    if source == "paper":
        return Table(paper_results())
    if path.is_dir():
        return study_results(source)
    with located(source):
        if str(source).startswith("wandb://"):
            return standardise(Table(read_project(str(source).removeprefix("wandb://").rstrip("/"))), mapping)
        if not path.exists():
            raise InputError(
                "no such table. Give a study folder, a CSV or parquet file, paper, or wandb://ENTITY/PROJECT."
            )
        if path.suffix.lower() in (".parquet", ".pq"):
            return standardise(Table(_parquet(path)), mapping)
        if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".numbers", ".pkl", ".pickle"):
            raise InputError(f"{path.suffix} files are not read. Save it as 'CSV UTF-8', or as parquet.")
        table = read_csv(path, lambda header: column_kind(header, mapping), decimal)
        return standardise(unfold_chart(table) if is_chart_export(table) else table, mapping)


def read_table(
    source: TableSource, columns: Mapping[str, str] | None = None, decimal: Mark | None = None
) -> pd.DataFrame:
    """Return the results in a study folder, a CSV or parquet file, `paper`, or `wandb://entity/project`.

    `columns` maps our names to a file's own, each with an optional unit: `{"train_flops": "Compute:exaflops"}`.
    `decimal` settles a CSV file's decimal mark where the file does not. `attrs["notes"]` lists what was left out.
    """
    return as_table(source, columns, decimal).to_frame()
