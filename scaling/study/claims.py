"""File locks that let only one process at a time work in a folder, such as a trunk's or a question's.

POSIX record locks reach across NFS, Lustre and GPFS, and the system lifts them when their holder dies, so a
killed worker leaves nothing stale behind. They belong to a process, which loses one by closing any handle on its
file. So a process keeps a list of its own claims, and never opens those files again.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scaling.errors import LaunchError

# `is_claimed` tests a separate byte, so that its brief lock never makes another process's `claim` fail.
_CLAIM_BYTE = 0
_PRESENCE_BYTE = 1
_LOCK_IS_TAKEN = (BlockingIOError, PermissionError)
_held: set[Path] = set()
IS_POSIX = hasattr(os, "fork")
if IS_POSIX:
    import fcntl

    os.register_at_fork(after_in_child=_held.clear)


def require_posix() -> None:
    if not IS_POSIX:
        raise LaunchError(
            "training, reading image data and changing a study need Linux or macOS. On Windows, run this under WSL. "
            "The commands that read results work here."
        )


@contextmanager
def claim(folder: Path) -> Iterator[bool]:
    """Lock a folder for the length of the block. Yields False where another process has it."""
    require_posix()
    folder = folder.resolve()
    if folder in _held:
        yield True
        return
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a+") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _CLAIM_BYTE)
        except _LOCK_IS_TAKEN:
            won = False
        else:
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, _PRESENCE_BYTE)
            won = True
            _held.add(folder)
        try:
            yield won
        finally:
            _held.discard(folder)


def is_claimed(folder: Path) -> bool:
    """Tell whether some process holds a folder. Without POSIX locks there is no way to check, so assume so."""
    if not IS_POSIX or (_held and folder.resolve() in _held):
        return True
    try:
        with (folder / "lock").open() as lock:
            fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _PRESENCE_BYTE)
    except FileNotFoundError:
        return False
    except _LOCK_IS_TAKEN:
        return True
    return False


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Wait until no other process is writing to a folder, and keep them out for the length of the block."""
    require_posix()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield
