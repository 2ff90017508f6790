"""A model in a folder of its own, with all that it takes to use it without this package: `scaling export`."""

import hashlib
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import safetensors.torch

from scaling.deploy.as_onnx import require_onnx, write_onnx
from scaling.deploy.as_timm import timm_keys
from scaling.deploy.card import model_card
from scaling.deploy.settings import EXPORT_FORMAT, settings_for_use
from scaling.deploy.staging import require_empty, staging
from scaling.models.trained import EXPORTED as CONFIG_JSON, ModelSpec, load_trained
from scaling.study.files import write_json

# An export holds copies of these modules, which prepare images and build networks. They may import only each
# other from this package, and models/user_code.py, for which an export has a stand-in.
_COPIED_MODULES = (
    "data/transforms/boxes.py",
    "data/transforms/depth.py",
    "data/transforms/images.py",
    "data/transforms/resizing.py",
    "deploy/labelling.py",
    "deploy/preparing.py",
    "models/build.py",
    "models/convnet.py",
    "models/fast.py",
    "models/from_transformers.py",
    "models/head.py",
    "models/positions.py",
)


def _source(path: str) -> str:
    return (files("scaling") / path).read_text(encoding="utf-8")


def _write_code(folder: Path) -> None:
    """Write model.py and preprocess.py, and under lib/ the modules that they import."""
    modules = {path: _source(path) for path in _COPIED_MODULES}
    modules["models/user_code.py"] = _source("deploy/templates/user_code.py")
    # The package is named by its content, so that one process can use two versions' exports without mixing them.
    package = "runtime_" + hashlib.sha256(repr(modules).encode()).hexdigest()[:8]
    sources = {f"lib/{package}/{path}": source for path, source in modules.items()}
    for script in ("model.py", "preprocess.py"):
        sources[script] = _source(f"deploy/templates/{script}")
    for path, source in sources.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(source.replace("from scaling.", f"from {package}."), encoding="utf-8")


def export_model(
    model: ModelSpec, out: str | os.PathLike[str], *, onnx: bool = False, trust_code: bool = False
) -> Path:
    """Write a run, or a study's model, to a new folder whose README.md says how to use it. It needs only timm."""
    out = Path(out)
    require_empty(out)
    if onnx:
        require_onnx()
    trained = load_trained(model, trust_code=trust_code)
    config: dict[str, Any] = {
        "export_format": EXPORT_FORMAT,
        "network": trained.architecture.model_dump(mode="json"),
        "name": trained.name,
    }
    config |= settings_for_use(trained)
    config |= timm_keys(trained, config["preprocessing"])
    with staging(out) as folder:
        write_json(folder / CONFIG_JSON, config)
        # safetensors refuses tensors that share memory or are not contiguous.
        weights = {name: weight.contiguous().clone() for name, weight in trained.weights.items()}
        (folder / "model.safetensors").write_bytes(safetensors.torch.save(weights))
        if trained.architecture.factory:
            trained.architecture.factory.write(folder / "code")
        (folder / "README.md").write_text(model_card(trained, config, onnx), encoding="utf-8")
        _write_code(folder)
        if onnx:
            write_onnx(trained.network(), config, folder / "model.onnx")
    return out
