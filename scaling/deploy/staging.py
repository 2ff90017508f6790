"""Writing an export's files through a staging folder, so that a killed attempt does not block the next."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from scaling.errors import InputError
from scaling.models.trained import EXPORTED
from scaling.study.claims import IS_POSIX, claim
from scaling.study.damage import read_record
from scaling.study.files import PARTIAL

# The stage is inside the export's folder: that may be a mount point or the working directory, which a rename cannot
# replace.
_STAGE = f".export{PARTIAL}"
_WRITING = "writing"
_MOVING = "moving"
_FILES = {
    EXPORTED,
    "model.safetensors",
    "code",
    "lib",
    "README.md",
    "preprocess.py",
    "model.py",
    "model.onnx",
    "model.onnx.data",
}
# Earlier versions staged in a folder named by a dot and eight random characters.
_EARLIER_STAGE = re.compile(r"\.[a-z0-9_]{8}")


def _is_earlier_stage(path: Path) -> bool:
    if not _EARLIER_STAGE.fullmatch(path.name) or not path.is_dir():
        return False
    names = {entry.name for entry in path.iterdir() if not entry.name.endswith(PARTIAL)}
    return not names or (names <= _FILES and bool(read_record(path / EXPORTED, export_format=int)))


def _was_moved_in(path: Path) -> bool:
    """Tell whether a killed attempt had already moved this file into place."""
    moving = path.parent / _STAGE / _MOVING
    return path.name in _FILES and (moving / EXPORTED).exists() and not (moving / path.name).exists()


def require_empty(out: Path) -> None:
    """Refuse a folder that holds any of the user's files. Hidden entries, such as `.git`, are allowed."""
    if not out.exists():
        return
    if out.is_file() or any(not path.name.startswith(".") and not _was_moved_in(path) for path in out.iterdir()):
        raise InputError(f"{out} is not empty. Choose a new --out.")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Yield a folder to write to, whose files then move into `out`."""
    stage = out / _STAGE
    with claim(stage) if IS_POSIX else nullcontext(True) as is_alone:
        if not is_alone:
            raise InputError(f"another process is exporting to {out}. Wait for it, or choose a new --out.")
        require_empty(out)
        leftovers = [path for path in out.glob("*") if _was_moved_in(path) or _is_earlier_stage(path)]
        for path in (*leftovers, stage / _WRITING, stage / _MOVING):
            _remove(path)
        (stage / _WRITING).mkdir(parents=True)
        try:
            yield stage / _WRITING
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            raise
        moving = (stage / _WRITING).rename(stage / _MOVING)
        # The config goes last, since it is what makes the folder an export.
        for path in sorted(moving.iterdir(), key=lambda path: path.name == EXPORTED):
            path.rename(out / path.name)
    # The stage is removed after its lock is closed, because NFS does not delete an open file.
    shutil.rmtree(stage, ignore_errors=True)
