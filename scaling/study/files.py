"""Writing files so that a reader, or a crash, sees the old one or the new one and never a part."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scaling.errors import InputError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The new file is written beside its target, since a rename is atomic only within one file system.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """Return a record's content, or None where it has not been written."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or delete it and run the sweep again to rebuild it."
        ) from None


def cache_dir() -> Path:
    """Return the folder for what can be made again: indexes, downloads and features."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vit-scaling"
    return Path(os.environ.get("SCALING_CACHE") or default)
