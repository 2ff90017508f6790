"""`prepare` frames an image for the model, with only Pillow and numpy. It needs config.json and lib/ beside it."""

import json
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent / "lib"))

from scaling.deploy.preparing import as_input

CONFIG = json.loads((Path(__file__).parent / "config.json").read_text(encoding="utf-8"))


def prepare(file: str | Path) -> np.ndarray:
    """Return an image file as uint8 [size, size, 3], framed as the model needs it."""
    return as_input(Path(file).read_bytes(), CONFIG["preprocessing"])
