"""Writing an export's files through a staging folder, so that a killed attempt does not block the next.

1. The files are written to `writing`, a folder in the staging folder.
2. When all are complete, `writing` is renamed to `moving`.
3. The files move from there into the export's folder, config.json last: a folder that has it counts as an export.

So if `moving` still holds config.json, an attempt was killed in step 3, and the next deletes the files that it moved.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from scaling.data.transforms.images import is_hidden
from scaling.errors import InputError
from scaling.models.trained import EXPORTED as CONFIG_JSON
from scaling.study.claims import IS_POSIX, claim
from scaling.study.files import PARTIAL

# The staging folder is inside the export's folder, which may be a mount point or the working directory. A rename
# cannot replace either.
_STAGING_FOLDER = f".export{PARTIAL}"
_WRITING = "writing"
_MOVING = "moving"
# All that an export may hold. Nothing of another name is ever deleted from its folder.
_EXPORT_ENTRIES = {
    CONFIG_JSON,
    "model.safetensors",
    "code",
    "lib",
    "README.md",
    "preprocess.py",
    "model.py",
    "model.onnx",
    "model.onnx.data",
}


def _is_from_killed_attempt(path: Path) -> bool:
    """Tell whether an entry of the export's folder was moved there by an attempt that was then killed."""
    moving = path.parent / _STAGING_FOLDER / _MOVING
    was_killed_while_moving = (moving / CONFIG_JSON).exists()
    has_yet_to_move = (moving / path.name).exists()
    return was_killed_while_moving and path.name in _EXPORT_ENTRIES and not has_yet_to_move


def _is_allowed(path: Path) -> bool:
    # A new ext4 file system has lost+found at its top.
    return is_hidden(path.name) or path.name == "lost+found" or _is_from_killed_attempt(path)


def require_empty(out: Path) -> None:
    """Refuse a folder that holds any of the user's files. Hidden entries, such as `.git`, are allowed."""
    if not out.exists():
        return
    if out.is_file() or not all(map(_is_allowed, out.iterdir())):
        raise InputError(f"{out} is not empty. Choose a new --out.")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Yield a folder to write to, whose files then move into `out`."""
    staging_folder = out / _STAGING_FOLDER
    writing = staging_folder / _WRITING
    moving = staging_folder / _MOVING
    lock = claim(staging_folder) if IS_POSIX else nullcontext(enter_result=True)
    with lock as has_lock:
        if not has_lock:
            raise InputError(f"another process is exporting to {out}. Wait for it, or choose a new --out.")
        require_empty(out)
        leftovers = [path for path in out.glob("*") if _is_from_killed_attempt(path)]
        for path in (*leftovers, writing, moving):
            _remove(path)

        writing.mkdir(parents=True)
        try:
            yield writing
        except BaseException:
            shutil.rmtree(staging_folder, ignore_errors=True)
            raise

        writing.rename(moving)
        config_last = sorted(moving.iterdir(), key=lambda path: path.name == CONFIG_JSON)
        for path in config_last:
            path.rename(out / path.name)
    # The staging folder is removed after its lock file is closed, because NFS does not delete an open file.
    shutil.rmtree(staging_folder, ignore_errors=True)
