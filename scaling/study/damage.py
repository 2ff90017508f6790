"""Reading a run's records, and telling when they have been damaged since they were written."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors

from scaling.errors import InputError, counted, listed
from scaling.study.files import read_json
from scaling.study.run import Run

CONFIG = "run.json"
RESULT = "result.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.csv"
RIGHT_ANSWERS = "test-answers.txt"
CONFUSIONS = "test-confusions.json"
DATA = "data.json"
TEST_GROUPS = "test-groups.json"
CALIBRATION = "calibration.json"
LOGITS = "logits.safetensors"
# Left by `scaling clean`, so that weights which were deleted on purpose are not taken for lost.
CLEANED = "cleaned"
# The start of every warning about damage.
DAMAGED = "Damaged: "
# A warning should fit in a few lines.
_MAX_NAMED_RUNS = 3
# Enough of a history's end to hold its last row.
_TAIL_BYTES = 2**14


def read_record(path: Path, **fields: type) -> dict[str, Any] | None:
    """Return a JSON object that has `fields` of the stated types, and None where it is missing or is anything else."""
    with suppress(InputError, OSError, RecursionError):
        record = read_json(path)
        if isinstance(record, dict) and all(isinstance(record.get(name), kind) for name, kind in fields.items()):
            return record
    return None


def read_run(run_dir: Path) -> Run | None:
    with suppress(OSError, ValueError):
        return Run.model_validate_json((run_dir / CONFIG).read_bytes())
    return None


def read_result(run_dir: Path) -> dict[str, Any] | None:
    result = read_record(run_dir / RESULT, metrics=dict, provenance=dict)
    return result if result and all(type(value) in (int, float) for value in result["metrics"].values()) else None


def _describe_loss(path: Path) -> str:
    return f"its {path.name} {'is cut short or cannot be read' if path.exists() else 'is missing'}"


def config_damage(run_dir: Path, run: Run | None) -> str:
    """Describe any damage to a folder's run.json, which was read as `run`. A folder that is still empty has none."""
    if run:
        return "" if run.id == run_dir.name else f"its {CONFIG} is that of another run, {run.id}"
    is_empty = all(path.name.startswith(".") for path in run_dir.iterdir())
    return "" if is_empty else _describe_loss(run_dir / CONFIG)


def has_weights(run_dir: Path) -> bool:
    try:
        # safetensors refuses a file that is shorter or longer than its header says.
        with safetensors.safe_open(run_dir / WEIGHTS, "numpy"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False


def _has_history(run_dir: Path, steps: int) -> bool:
    """Tell whether a history ends with a whole row for the run's last step."""
    try:
        with (run_dir / HISTORY).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _TAIL_BYTES))
            *_, last_row, cut_row = file.read().split(b"\n")
    except (OSError, ValueError):
        return False
    return not cut_row and last_row.startswith(b"%d," % steps)


def result_damage(run_dir: Path, run: Run, result: dict[str, Any] | None) -> str:
    """Describe the file that a finished run has lost, or return "". `result` is what `read_result` returned."""
    if result is None:
        # The result is read again, since another process may have finished the run after the first look.
        is_unreadable = (run_dir / RESULT).exists() and not read_result(run_dir)
        return _describe_loss(run_dir / RESULT) if is_unreadable else ""
    if not has_weights(run_dir) and not (run_dir / CLEANED).exists():
        return _describe_loss(run_dir / WEIGHTS)
    return "" if _has_history(run_dir, run.steps) else _describe_loss(run_dir / HISTORY)


def damage_note(study: object, causes: dict[str, str], left_out: int) -> str:
    """Name the damaged runs, of which `left_out` have no result that can be read."""
    named = [f"{run_id} ({cause})" for run_id, cause in list(causes.items())[:_MAX_NAMED_RUNS]]
    if len(causes) > _MAX_NAMED_RUNS:
        named.append(f"{len(causes) - _MAX_NAMED_RUNS:,} more")
    runs = counted(len(causes), "run")
    fate = f"{left_out:,} of them left out" if left_out else "their scores still count"
    return (
        f"{DAMAGED}{runs} of {study}, {fate}: {listed(named, 'and')}. "
        "Run the same sweep or question again to mend that."
    )
