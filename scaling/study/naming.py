"""Finding the run that a user means: by the start of its id, or among a study's finished ones."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from scaling.errors import InputError, ScalingWarning, listed, shown
from scaling.study.damage import has_weights
from scaling.study.folder import Study, is_study
from scaling.study.ledger import damage_notes, read_ledger

# The columns that `choosing.py` and its callers read.
_COLUMNS_FOR_CHOOSING = (
    "run_id", "config_id", "family", "model", "params", "data", "data_fingerprint", "subset_size", "refit",
    "budget", "images_seen", "train_flops", "lr", "weight_decay", "augmentation",
    "val/accuracy", "val/loss", "test/accuracy", "max_val_images",
)  # fmt: skip


def find_id(study: Study, prefix: str) -> str:
    """Return the one id in a study that starts with `prefix`."""
    start = Path(prefix.strip()).name.lower()
    matches = [name for name in study.run_ids() if start and name.startswith(start)]
    if len(matches) == 1 or start in matches:
        return matches[0]
    if matches:
        raise InputError(
            f"{shown(prefix)} starts {len(matches)} ids, such as {listed(matches[:3], 'and')}. Give more of it."
        )
    raise InputError(f"{study.path} has no run {shown(prefix)}. `scaling runs` and `scaling status` list their ids.")


def run_folder(path: str | os.PathLike[str]) -> Path:
    """Return a path, with the whole id where it is `STUDY/runs/PREFIX` or `STUDY/PREFIX`."""
    path = Path(path).expanduser()
    is_prefix = not path.exists() and set(path.name.lower()) <= set("0123456789abcdef")
    if not is_prefix:
        return path
    study = path.parent
    if study.name == "runs" and not is_study(study):
        study = study.parent
    if is_study(study):
        return study / "runs" / find_id(Study(study), path.name)
    return path


def usable_runs(study: Study) -> list[dict[str, Any]]:
    """Return the finished runs from the best on validation data down, and warn of any damage.

    Runs with a test score come first. The others are a search's trials, and a trial with a lucky validation score
    should not outrank the run that the search chose.
    """
    rows = read_ledger(study)
    for note in damage_notes(study.path, rows):
        warnings.warn(note, ScalingWarning, stacklevel=2)
    columns = [name for name in _COLUMNS_FOR_CHOOSING if name in rows.column_names]
    finished = rows.filter(rows["has_result"]).select(columns)
    return sorted(
        finished.to_pylist(),
        key=lambda row: (row.get("test/accuracy") is None, -(row.get("val/accuracy") or 0), row.get("val/loss") or 0),
    )


def with_weights(study: Study, rows: Iterable[dict[str, Any]]) -> Iterable[Path]:
    """Return the folders of those runs that still have their weights."""
    return filter(has_weights, (study.path / "runs" / row["run_id"] for row in rows))
