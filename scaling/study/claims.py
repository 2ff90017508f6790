"""Which process trains a trunk, or writes to a folder.

POSIX record locks reach across NFS, Lustre and GPFS, and the system lifts them when their holder dies, so a
killed worker leaves nothing stale behind. They belong to a process: a holder must not probe its own claim.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Probes lock a byte of their own, so that looking at a trunk never makes a claim on it fail.
_CLAIM_BYTE, _PRESENCE_BYTE = 0, 1
_TAKEN = (BlockingIOError, PermissionError)


@contextmanager
def claim(trunk_dir: Path) -> Iterator[bool]:
    """Hold a trunk for the length of the block. Yields False where another process has it."""
    trunk_dir.mkdir(parents=True, exist_ok=True)
    with (trunk_dir / "lock").open("a+") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _CLAIM_BYTE)
        except _TAKEN:
            won = False
        else:
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, _PRESENCE_BYTE)
            won = True
        yield won


def is_claimed(trunk_dir: Path) -> bool:
    """Tell whether another process holds a trunk."""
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
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield
