"""Opening a results table, wherever it is."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from scaling.errors import InputError, listed, located, shown
from scaling.tables.cells import Mark
from scaling.tables.csv_input import read_csv
from scaling.tables.paper import paper_results
from scaling.tables.standardise import column_kind, parse_mapping, standardise
from scaling.tables.study_input import study_results, study_status
from scaling.tables.wandb_input import is_chart_export, read_project, unfold_chart

TableSource = str | os.PathLike[str]


def _study(folder: TableSource) -> pd.DataFrame:
    table = study_results(folder)
    table.attrs["studies"] = [str(folder)]
    if len(table) < len(list(Path(folder).glob("runs/*/run.json"))):
        others = Counter(row["state"] for row in study_status(folder) if row["state"] != "finished")
        counts = listed((f"{count} {state}" for state, count in others.items()), "and")
        table.attrs["notes"].append(f"{folder} also has runs without a result: {counts}.")
    return table


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        content = pq.read_table(path)
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read as parquet ({str(error)[:200]}). Write it again.") from None
    flat = [field.name for field in content.schema if not field.type.num_fields]
    table = content.select(flat).to_pandas(ignore_metadata=True)
    return table.drop(columns=table.filter(regex=r"^__index_level_").columns).set_axis(table.index + 1)


def read_table(
    source: TableSource, columns: Mapping[str, str] | None = None, decimal: Mark | None = None
) -> pd.DataFrame:
    """Return the results in a study folder, a CSV or parquet file, `paper`, or `wandb://entity/project`.

    `columns` maps our names to a file's own, each with an optional unit: `{"train_flops": "Compute:exaflops"}`.
    `decimal` settles a CSV file's decimal mark where the file does not. `attrs["notes"]` lists what was left out.
    """
    path, mapping = Path(source), parse_mapping(columns or {})
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {shown(decimal)}.")
    if source == "paper":
        return paper_results()
    if path.is_dir():
        return _study(source)
    with located(source):
        if str(source).startswith("wandb://"):
            return standardise(read_project(str(source).removeprefix("wandb://").rstrip("/")), mapping)
        if not path.exists():
            raise InputError(
                "no such table. Give a study folder, a CSV or parquet file, paper, or wandb://ENTITY/PROJECT."
            )
        if path.suffix.lower() in (".parquet", ".pq"):
            return standardise(_parquet(path), mapping)
        if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".numbers", ".pkl", ".pickle"):
            raise InputError(f"{path.suffix} files are not read. Save it as 'CSV UTF-8', or as parquet.")
        table = read_csv(path, lambda header: column_kind(header, mapping), decimal)
        return standardise(unfold_chart(table) if is_chart_export(table) else table, mapping)
