"""`predict` labels image files, and `load` returns the network. It needs the rest of its folder."""

import json
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from safetensors.torch import load_file
from torch import nn

sys.path.append(str(Path(__file__).resolve().parent / "lib"))

from scaling.deploy.labelling import labels_of, logits_of
from scaling.deploy.preparing import as_stored
from scaling.models.build import build_model
from scaling.models.fast import speed_up

FOLDER = Path(__file__).resolve().parent
CONFIG = json.loads((FOLDER / "config.json").read_text(encoding="utf-8"))


def load() -> nn.Module:
    """Return the network, for RGB images [batch, 3, size, size] in [-1, 1] that are framed as in preprocess.py."""
    shape: Any = SimpleNamespace(**CONFIG["network"])
    if shape.factory:
        shape.factory = SimpleNamespace(**shape.factory, folder=str(FOLDER / "code"))
    network = build_model(shape)
    network.load_state_dict(load_file(FOLDER / "model.safetensors"))
    return network.eval()


@cache
def _network() -> nn.Module:
    return speed_up(load()) if CONFIG["fast_layers"] else load()


def predict(
    files: str | Path | Iterable[str | Path], top: int | None = None, batch_size: int = 64
) -> list[dict[str, Any]]:
    """Return the `path`, the likeliest `label` and its `probability` for an image file, or for each of several."""
    paths = [files] if isinstance(files, str | Path) else list(files)
    predictions = []
    for start in range(0, len(paths), batch_size):
        batch = paths[start : start + batch_size]
        pixels = [as_stored(Path(path).read_bytes(), CONFIG["preprocessing"]) for path in batch]
        predictions += labels_of(logits_of(_network(), pixels, CONFIG), CONFIG, top)
    return [{"path": str(path)} | prediction for path, prediction in zip(paths, predictions, strict=True)]
