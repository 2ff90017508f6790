"""An export's models/user_code.py. Whoever imports an export already runs its code, so nothing is vetted here."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def running(code: Any) -> Iterator[Any]:
    """Yield the network's factory, from the export's `code` folder or else from an installed module."""
    top_names = {path.split("/")[0].removesuffix(".py") for path, _ in code.files}
    # The caller may have imported other modules of the same names.
    shadowed = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in top_names}
    sys.path.insert(0, code.folder)
    try:
        yield getattr(importlib.import_module(code.module), code.name)
    finally:
        sys.path.remove(code.folder)
        sys.modules.update(shadowed)
