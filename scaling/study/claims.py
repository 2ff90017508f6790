"""File locks that let only one process at a time train a trunk or write to a folder.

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
_TAKEN = (BlockingIOError, PermissionError)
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
def claim(trunk_dir: Path) -> Iterator[bool]:
    """Hold a trunk for the length of the block. Yields False where another process has it."""
    require_posix()
    trunk_dir = trunk_dir.resolve()
    if trunk_dir in _held:
        yield True
        return
    trunk_dir.mkdir(parents=True, exist_ok=True)
    with (trunk_dir / "lock").open("a+") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _CLAIM_BYTE)
        except _TAKEN:
            won = False
        else:
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, _PRESENCE_BYTE)
            won = True
            _held.add(trunk_dir)
        try:
            yield won
        finally:
            _held.discard(trunk_dir)


def is_claimed(trunk_dir: Path) -> bool:
    """Tell whether some process holds a trunk. Without POSIX locks there is no way to check, so assume so."""
    if not IS_POSIX or (_held and trunk_dir.resolve() in _held):
        return True
    try:
        with (trunk_dir / "lock").open() as lock:
            fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _PRESENCE_BYTE)
    except FileNotFoundError:
        return False
    except _TAKEN:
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
