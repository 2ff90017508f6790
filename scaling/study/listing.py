"""The columns that tell runs apart when they are listed."""

from typing import Any

from scaling.study.config import RunConfig
from scaling.study.units import format_count


def run_columns(rows: list[dict[str, Any]]) -> list[dict[str, object]]:
    """Return each run's id, model, subset and budget, and the other settings that differ between runs of one model."""
    keys = [key for key in RunConfig.model_fields if key not in ("model", "patch_size", "subset", "budget")]
    keys.append("code_id")
    # A recipe changes almost every setting with the budget and the subset, which are shown already.
    kinds = [
        (row["model"], row["budget"], row["subset_size"]) if row["model"] == row["family"] else row["model"]
        for row in rows
    ]
    varied = []
    for key in keys:
        kinds_with_values = {(kind, row[key]) for kind, row in zip(kinds, rows, strict=True)}
        if len(kinds_with_values) > len(set(kinds)):
            varied.append(key)
    table = []
    for row in rows:
        columns = {
            "run_id": row["run_id"],
            "model": row["model"],
            "patch": row["patch_size"],
            "subset": format_count(row["subset_size"]),
            "budget": row["budget"],
        }
        for key in varied:
            columns[key] = f"{row[key]:.4g}" if isinstance(row[key], float) else row[key]
        table.append(columns)
    return table
