"""The code, libraries and hardware behind a result."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import scaling
from scaling.study.resources import Resources
from scaling.train.devices import device_name, is_cpu_with_bf16


@cache
def software() -> dict[str, Any]:
    # A hash of the source tells edited copies apart, in a checkout and in an installed wheel alike.
    digest = hashlib.sha256()
    for path in sorted(Path(scaling.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    libraries = {name: version(name) for name in ("torch", "torchvision", "timm", "pytorch-lightning", "numpy")}
    return {
        "code": f"{scaling.__version__}+{digest.hexdigest()[:8]}",
        "libraries": {"python": platform.python_version(), **libraries},
    }


def provenance(device: torch.device, resources: Resources, *, compiled: bool) -> dict[str, Any]:
    name = device_name(device)
    if device.type == "cpu":
        name += f" ({resources.threads} thread)"
    resources_used = resources.model_dump() | {"compile": "on" if compiled else "off"}
    hardware = {"hardware": f"{resources.ranks} x {name}", "cpu_has_bf16": is_cpu_with_bf16(device)}
    return software() | hardware | {"resources": resources_used}
