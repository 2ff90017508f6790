"""A study folder as tables."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from scaling.errors import listed
from scaling.study.damage import read_run
from scaling.study.folder import HISTORY_COLUMNS, Study, read_right_answers, read_test_groups
from scaling.study.ledger import ABOUT, as_arrow, damage_notes, in_order, joined, read_ledger, row_of
from scaling.study.run import Run
from scaling.tables.standardise import one_name_for_each_data
from scaling.tables.states import finished_only
from scaling.tables.table import Table

_MODEL_COLUMNS = ("family", "model", "patch_size", "params")
_LEADING = ("run_id", *_MODEL_COLUMNS, "data", "subset_size", "images_seen", "train_flops", "train_seconds", "seed")


def _unlike_scores(bases: Iterable[dict[str, Any]]) -> list[str]:
    """Name the scores that share their columns, but were not taken in the same way from every run.

    `bases` has a mapping for each run, from a score's name to its *basis*: the settings with which it was taken.
    """
    first: dict[str, dict[str, Any]] = {}
    differences: dict[str, set[str]] = defaultdict(set)
    for run_bases in bases:
        for name, basis in run_bases.items():
            other = first.setdefault(name, basis)
            differences[name] |= {key for key in {*basis, *other} if basis.get(key) != other.get(key)}
    return [
        f"The {name} scores differ from run to run in their {listed(sorted(keys), 'and').replace('_', ' ')}, so they "
        "cannot be compared. Take them again, from the whole study."
        for name, keys in differences.items()
        if keys
    ]


def _versions_of_data(table: Table) -> list[str]:
    """Return a note for each data set whose runs share its name but not its fingerprint."""
    if "data_fingerprint" not in table:
        return []
    return [
        f"{name} has the fingerprints {listed(sorted(fingerprints), 'and')}, whose runs are kept apart: its images "
        "changed, or an upgrade cut its splits anew. `scaling data check` prints today's."
        for name, fingerprints in table.rows.groupby("data")["data_fingerprint"].unique().items()
        if len(fingerprints) > 1
    ]


def _results_frame(ledger: pa.Table) -> pd.DataFrame:
    """Return the ledger's runs with a results table's columns, types and order."""
    table = ledger.to_pandas()
    table["state"] = table["state"].mask(table["has_result"], "finished")
    # A run whose settings are lost has no trunk_id.
    table = table[table["trunk_id"].notna()] if "trunk_id" in table else table[:0]
    table = table.drop(columns=[column for column in ABOUT if column != "state"])
    table = table.reindex(columns=list(dict.fromkeys([*_LEADING, *table, "state"]))).assign(diverged_seeds=0)
    # The paper's budgets pass 2**63, so no integer column can hold them.
    table["train_flops"] = table["train_flops"].astype(float)
    for column in table.columns.intersection(["patch_size", "stem_stride", "heads", "mlp_size", "eval_every"]):
        table[column] = table[column].astype("Int64")
    order = ["data", "family", "model", "patch_size", "subset_size", "train_flops", "seed"]
    return table.sort_values(order, kind="stable", ignore_index=True)


def study_results(folder: str | os.PathLike[str], runs: Iterable[Run] | None = None) -> Table:
    """Return one row per finished run, of all or of some `runs`: its settings, then its metrics."""
    study = Study(folder)
    if runs is None:
        ledger = read_ledger(study)
    else:
        distinct_runs = {run.id: run for run in runs}.values()
        ledger = in_order(joined(as_arrow(row_of(study, run) for run in distinct_runs)))
    bases = filter(None, map(json.loads, ledger["bases"].unique().to_pylist()))
    notes = (*damage_notes(folder, ledger), *_unlike_scores(bases))
    table = Table(_results_frame(ledger), notes, studies=(str(folder),))
    finished = finished_only(one_name_for_each_data(table))
    kept = finished.rows.drop(columns="state").reset_index(drop=True)
    # The empty cells of the unfinished runs had made these floats.
    counts = [column for column in ("best_step", "test/images") if column in kept and kept[column].notna().all()]
    return finished.with_rows(kept.astype(dict.fromkeys(counts, int))).noting(*_versions_of_data(finished))


def _run_folders(table: Table, run_id: str) -> list[Path]:
    """Return where a run would be in each of the table's studies. An id that could be a path is none of ours."""
    return [Path(study) / "runs" / run_id for study in table.studies] if run_id.isalnum() else []


def right_answers(table: Table, run_id: str) -> np.ndarray | None:
    """Return which test images a run got right, if it is in one of the table's studies and has them on record."""
    records = map(read_right_answers, _run_folders(table, run_id))
    return next((answers for answers in records if answers is not None), None)


def groups_of_test(table: Table, run_id: str) -> list[int] | None:
    """Return the group of each test image of a run, if it is in one of the table's studies and has any on record."""
    records = map(read_test_groups, _run_folders(table, run_id))
    return next(filter(None, records), None)


def study_histories(folder: str | os.PathLike[str], run_ids: set[str] | None = None) -> pd.DataFrame:
    """Return the logged rows of all runs, or of those named, with a `run_id` column."""
    study = Study(folder)
    requested_ids = (name for name in study.run_ids() if run_ids is None or name in run_ids)
    readable_runs = filter(None, (read_run(study.path / "runs" / name) for name in requested_ids))
    rows = [{"run_id": run.id} | row for run in readable_runs for row in study.history(run)]
    table = pd.DataFrame(rows, columns=None if rows else ["run_id"])
    table = table.reindex(columns=list(dict.fromkeys(["run_id", *HISTORY_COLUMNS, *table])))
    return table.astype({"train_flops": float})


def study_status(folder: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Return the state of every run in a study, with the step it reached and the cause of any failure or damage.

    A run whose settings are lost has only its id.
    """
    ledger = read_ledger(Study(folder))
    names = ledger.column_names
    # A run's settings are the ledger's columns up to data_fingerprint.
    settings = names[: names.index("data_fingerprint") + 1] if "data_fingerprint" in names else ["run_id"]
    rows = ledger.select([*settings, "state", "step", "cause", "damage"]).to_pylist()
    for row in rows:
        damage = row.pop("damage")
        row["cause"] = row["cause"] or damage
        if row.get("train_flops"):
            row["train_flops"] = int(row["train_flops"])
    with_settings = [row for row in rows if row.get("trunk_id")]
    with_settings.sort(key=lambda row: (row["model"], row["subset_size"], row["trunk_id"], row["steps"]))
    return with_settings + [row for row in rows if not row.get("trunk_id")]
