"""The one place that imports wandb, which is slow to load and needed only by those who use it."""

import os
from typing import Any


def wandb_client() -> Any:
    # Read on import. Left on, the client sends error reports even in offline mode.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb
