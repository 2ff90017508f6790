"""Checkpoint files: tensors and plain values only, so that they load with `weights_only=True`."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from scaling.errors import ScalingWarning
from scaling.study.files import replacing
from scaling.study.folder import Study
from scaling.study.run import Run


def save_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch buries a full disk under an error of its own.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load_checkpoint(path: Path) -> dict[str, Any]:
    return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


def _is_intact(path: Path) -> bool:
    # torch.load ignores the checksums that torch.save writes.
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile:
        return False


def newest_checkpoint(study: Study, run: Run) -> Path | None:
    """Return the furthest intact checkpoint that a run can continue from, setting damaged ones aside."""
    for path in study.checkpoints(run).values():
        if _is_intact(path):
            return path
        damaged = path.rename(path.with_suffix(".damaged"))
        message = f"{path} is damaged: continuing from the checkpoint before it. It is kept as {damaged.name}."
        warnings.warn(message, ScalingWarning, stacklevel=2)
    return None
