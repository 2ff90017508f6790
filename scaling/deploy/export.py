"""A model in a folder of its own, with all that it takes to use it without this package: `scaling export`."""

import ast
import os
from importlib.resources import files
from pathlib import Path

import safetensors.torch

from scaling.deploy.as_onnx import require_onnx, write_onnx
from scaling.deploy.as_timm import timm_keys
from scaling.deploy.card import model_card
from scaling.deploy.settings import EXPORT_FORMAT, settings_for_use
from scaling.deploy.staging import require_empty, staging
from scaling.models.trained import EXPORTED, ModelSpec, load_trained
from scaling.study.files import write_json

_PREPARING = ("data/transforms/depth", "data/transforms/images", "data/transforms/boxes", "deploy/preparing")
_MODEL = (
    "data/transforms/resizing",
    "deploy/labelling",
    "models/positions",
    "models/convnet",
    "models/from_transformers",
    "models/build",
)
_PREPARE = '''
CONFIG = json.loads((Path(__file__).parent / "config.json").read_text(encoding="utf-8"))


def prepare(file):
    """Return an image file as uint8 [size, size, 3], framed as the model needs it."""
    return as_input(Path(file).read_bytes(), CONFIG["preprocessing"])
'''
_LOAD_AND_PREDICT = '''

@contextmanager
def running(code):
    """Yield the factory that is in the folder `code`, or else installed."""
    tops = {path.split("/")[0].removesuffix(".py") for path, _ in code["files"]}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
    sys.path.insert(0, folder := str(Path(__file__).parent / "code"))
    try:
        yield getattr(importlib.import_module(code["module"]), code["name"])
    finally:
        sys.path.remove(folder)
        sys.modules.update(hidden)


def load():
    """Return the exported module, for RGB images [batch, 3, size, size] in [-1, 1] that are framed as in `prepare`."""
    from safetensors.torch import load_file

    network = build_model(SimpleNamespace(**CONFIG["network"]))
    network.load_state_dict(load_file(Path(__file__).parent / "model.safetensors"))
    return network.eval()


@cache
def _network():
    return speed_up(load()) if CONFIG["fast_layers"] else load()


def predict(files, top=None, batch_size=64):
    """Return the `path`, the likeliest `label` and its `probability` for an image file, or for each of several."""
    files, found = [files] if isinstance(files, (str, Path)) else list(files), []
    for start in range(0, len(files), batch_size):
        pixels = [as_stored(Path(file).read_bytes(), CONFIG["preprocessing"]) for file in files[start:][:batch_size]]
        found += labels_of(logits_of(_network(), pixels, CONFIG), CONFIG, top)
    return [{"path": str(file)} | entry for file, entry in zip(files, found)]
'''
_IMPORTS = (
    *("from __future__ import annotations", "import importlib", "import json", "import sys"),
    *("from contextlib import contextmanager", "from pathlib import Path", "from types import SimpleNamespace"),
)


def _joined_source(about: str, modules: tuple[str, ...], ending: str) -> str:
    """Return the very code that prepared and scored the model, as one file that imports nothing of ours."""
    imports, bodies = dict.fromkeys(_IMPORTS), []
    for module in modules:
        text = (files("scaling") / f"{module}.py").read_text(encoding="utf-8")
        own = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {line: None for line in map(ast.unparse, own) if not line.startswith("from scaling.")}
        bodies.append("\n".join(text.splitlines()[own[-1].end_lineno :]).strip())
    return "\n\n\n".join([f'"""{about}"""\n\n' + "\n".join(imports), *bodies]) + "\n\n" + ending


def export_model(
    model: ModelSpec, out: str | os.PathLike[str], *, onnx: bool = False, trust_code: bool = False
) -> Path:
    """Write a run, or a study's model, to a new folder whose README.md says how to use it. It needs only timm."""
    out = Path(out)
    require_empty(out)
    if onnx:
        require_onnx()
    trained = load_trained(model, trust_code=trust_code)
    shape, use = trained.architecture.model_dump(mode="json"), settings_for_use(trained)
    # The architecture's keys are at the top too, where the first exports had them, unless timm means another thing.
    config = shape | {"export_format": EXPORT_FORMAT, "network": shape, "name": trained.name} | use
    config |= timm_keys(trained, use["preprocessing"])
    with staging(out) as folder:
        write_json(folder / EXPORTED, config)
        weights = {name: weight.contiguous().clone() for name, weight in trained.weights.items()}
        (folder / "model.safetensors").write_bytes(safetensors.torch.save(weights))
        if trained.architecture.factory:
            trained.architecture.factory.write(folder / "code")
        texts = {
            "README.md": model_card(trained, config, onnx),
            "preprocess.py": _joined_source("`prepare` frames an image for the model.", _PREPARING, _PREPARE),
            "model.py": _joined_source(
                "`predict` labels image files, and `load` returns the network.",
                (*_PREPARING, *_MODEL, "models/fast"),
                _PREPARE + _LOAD_AND_PREDICT,
            ),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        if onnx:
            write_onnx(trained.network(), config, folder / "model.onnx")
    return out
