"""Filling a folder with an export's files, so that a killed attempt never stands in the way of the next."""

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

# Inside the export's folder, which may be a mount point or the working directory, and so cannot be renamed into place.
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
# Earlier versions wrote to a dot and eight of tempfile's characters.
_EARLIER_STAGE = re.compile(r"\.[a-z0-9_]{8}")


def _is_earlier_stage(path: Path) -> bool:
    if not _EARLIER_STAGE.fullmatch(path.name) or not path.is_dir():
        return False
    names = {entry.name for entry in path.iterdir() if not entry.name.endswith(PARTIAL)}
    return not names or (names <= _FILES and bool(read_record(path / EXPORTED, export_format=int)))


def _was_moved_in(path: Path) -> bool:
    """Tell a file that an attempt had already moved into place when it was killed."""
    moving = path.parent / _STAGE / _MOVING
    return path.name in _FILES and (moving / EXPORTED).exists() and not (moving / path.name).exists()


def require_empty(out: Path) -> None:
    """Refuse a folder with anything of the user's in it. Hidden entries, such as `.git`, are in nobody's way."""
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
    # Once the lock is closed, since NFS keeps a file that is open.
    shutil.rmtree(stage, ignore_errors=True)
