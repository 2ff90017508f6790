"""Results from W&B: a project's runs through its API, and the CSV that a chart exports."""

import re
from typing import Any

import pandas as pd

from scaling.errors import InputError
from scaling.study.wandb_client import wandb_client
from scaling.tables.table import Table

# Beside each series, a chart exports the two edges of its band.
_SERIES = re.compile(r"(?P<run>.+) - (?P<metric>.+?)(?P<band_edge>__MIN|__MAX)?")


def is_chart_export(table: Table) -> bool:
    return len(table.rows.columns) > 1 and all(_SERIES.fullmatch(name) for name in table.rows.columns[1:])


def unfold_chart(table: Table) -> Table:
    """Turn `Step, <run> - <metric>, ...` into a row for each run and step."""
    axis = table.rows.columns[0]
    series: dict[str, dict[str, Any]] = {}
    for name in table.rows.columns[1:]:
        match = _SERIES.fullmatch(name)
        if match and not match["band_edge"] and match["metric"] not in ("_step", axis):
            series.setdefault(match["run"], {})[match["metric"]] = table.numbers(name).to_numpy()
    if not series:
        raise InputError("this chart export holds no metric. Export a chart that shows one.")
    runs = []
    for run, metrics in series.items():
        # The points of one curve are not independent, so they are marked as one trunk.
        rows = pd.DataFrame({"name": run, "trunk_id": run, axis: table.rows[axis].to_numpy(), **metrics})
        runs.append(rows.dropna(subset=list(metrics), how="all"))
    unfolded = pd.concat(runs, ignore_index=True)
    unfolded["run_id"] = unfolded["name"] + " at " + unfolded[axis].astype(str).str.removesuffix(".0")
    return Table(unfolded, table.notes)


def _scalars(values: Any, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Flatten nested mappings to dotted keys, without W&B's own keys, which start with an underscore."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if hasattr(value, "items") and depth < 4:
            flat |= _scalars(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, str | int | float) and not key.startswith("_"):
            flat[f"{prefix}{key}"] = float(value) if value in ("NaN", "Infinity", "-Infinity") else value
    return {key: value for key, value in flat.items() if not key.startswith("_")}


def read_project(path: str) -> pd.DataFrame:
    """Return the config and summary of every run in `entity/project`."""
    if not re.fullmatch(r"[^/]+/[^/]+", path):
        raise InputError("a W&B table is written wandb://ENTITY/PROJECT.")
    wandb = wandb_client()
    if not wandb.login(prompt=False, verify=False):
        raise InputError("W&B has no account here, or is set offline. Run `wandb login`, or export the runs as CSV.")
    try:
        rows = [
            {"run_id": run.id, **_scalars(run.config), **_scalars(run.summary_metrics)}
            | {"name": run.name, "state": run.state}
            for run in wandb.Api().runs(path, per_page=100, lazy=False, include_sweeps=False)
        ]
    except (wandb.errors.Error, ValueError, OSError) as error:
        raise InputError(f"W&B gave no runs: {error}. Check the entity, the project and `wandb login`.") from None
    table = pd.DataFrame(rows)
    # The paper's budgets pass 2**63, which leaves a column of Python integers.
    return table.astype({"train_flops": float}) if "train_flops" in table else table
