"""A run's weights, with what is needed to load them without this package."""

import os
import re
from importlib.resources import files
from pathlib import Path

import safetensors.torch

from scaling.errors import InputError
from scaling.models.trained import ModelSpec, load_trained
from scaling.study.files import write_json

_LOADER = '''

@contextmanager
def running(code):
    """Yield the factory that is in the folder `code`, or else installed."""
    import importlib
    import sys
    from pathlib import Path

    tops = {path.split("/")[0].removesuffix(".py") for path, _ in code["files"]}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
    sys.path.insert(0, folder := str(Path(__file__).parent / "code"))
    try:
        yield getattr(importlib.import_module(code["module"]), code["name"])
    finally:
        sys.path.remove(folder)
        sys.modules.update(hidden)


def load():
    """Return the exported module, for RGB images [batch, 3, size, size] in [-1, 1]."""
    import json
    from pathlib import Path
    from types import SimpleNamespace

    from safetensors.torch import load_file

    folder = Path(__file__).parent
    network = build_model(SimpleNamespace(**json.loads((folder / "config.json").read_text())))
    network.load_state_dict(load_file(folder / "model.safetensors"))
    return network.eval()
'''


def export_model(model: ModelSpec, out: str | os.PathLike[str]) -> Path:
    """Write `model.safetensors`, `config.json`, and a `model.py` whose `load()` needs only timm, and any `code/`."""
    trained, out = load_trained(model), Path(out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose a new --out.")
    write_json(out / "config.json", trained.architecture.model_dump(mode="json"))
    safetensors.torch.save_file(
        {name: weight.contiguous() for name, weight in trained.weights.items()}, out / "model.safetensors"
    )
    if trained.architecture.factory:
        trained.architecture.factory.write(out / "code")
    # The very code that built the model, less its imports from this package.
    source = "\n\n".join((files("scaling.models") / name).read_text() for name in ("positions.py", "build.py"))
    source = re.sub(r"^from scaling\..*\n", "", source, flags=re.M)
    (out / "model.py").write_text(
        f"from __future__ import annotations\n\nfrom contextlib import contextmanager\n\n{source}{_LOADER}",
        encoding="utf-8",
    )
    return out
