"""The columns that tell runs apart when they are listed."""

from typing import Any

from scaling.study.config import RunConfig
from scaling.study.units import format_count


def _varied_keys(rows: list[dict[str, Any]]) -> list[str]:
    """Return the settings, apart from those that are always listed, that differ between runs of one model."""
    keys = [key for key in RunConfig.model_fields if key not in ("model", "patch_size", "subset", "budget")]
    # A family's recipe changes almost every setting with the budget and the subset, so each of those is another model.
    models = [
        (row["model"], row["budget"], row["subset_size"]) if row["model"] == row["family"] else row["model"]
        for row in rows
    ]
    varied_keys = []
    for key in (*keys, "code_id"):
        models_with_values = {(model, row[key]) for model, row in zip(models, rows, strict=True)}
        if len(models_with_values) > len(set(models)):
            varied_keys.append(key)
    return varied_keys


def run_columns(rows: list[dict[str, Any]]) -> list[dict[str, object]]:
    """Return each run's id, model, subset and budget, and the other settings that differ between runs of one model."""
    varied_keys = _varied_keys(rows)
    table = []
    for row in rows:
        columns = {
            "run_id": row["run_id"],
            "model": row["model"],
            "patch": row["patch_size"],
            "subset": format_count(row["subset_size"]),
            "budget": row["budget"],
        }
        for key in varied_keys:
            columns[key] = f"{row[key]:.4g}" if isinstance(row[key], float) else row[key]
        table.append(columns)
    return table
