"""Architectures from outside this package: any of timm's, or a user's own."""

from pathlib import Path
from typing import Any

import timm

from scaling.errors import InputError, shown, suggestion
from scaling.models.names import resolve_model
from scaling.models.user_code import find_code, is_code
from scaling.models.vetting import record_network
from scaling.study.run import Architecture

# timm's modules that hold one of our families.
_FAMILIES = {
    "vision_transformer": "vit",
    "deit": "vit",
    "vision_transformer_hybrid": "hybrid",
    "resnetv2": "resnet",
    "swin_transformer": "swin",
    "mlp_mixer": "mixer",
}


def timm_family(name: str) -> str:
    module = timm.models.model_entrypoint(name).__module__.rpartition(".")[2]
    return _FAMILIES.get(module, module)


def any_model(
    spec: str, image_size: int, classes: int, model_args: str | None = None, **shape: Any
) -> tuple[str, Architecture]:
    """Return the name and the architecture of an untrained model. Ours take `shape`, and others `model_args`."""
    common: dict[str, Any] = {"image_size": image_size, "classes": classes, "model_args": model_args}
    if is_code(spec):
        code = find_code(spec)
        name = f"{Path(spec.rpartition(':')[0].strip()).name}:{code.name}"
        return name, record_network(Architecture(family=code.name.lower(), factory=code, **common))
    if not spec.startswith("timm:"):
        return resolve_model(spec, image_size=image_size, classes=classes, **shape)
    # In timm's names, what follows a dot is the tag of some weights, which an untrained model does not need.
    name = spec.removeprefix("timm:").partition(".")[0]
    if not timm.is_model(name):
        way_out = suggestion(name, timm.list_models(), otherwise="See timm.list_models().")
        raise InputError(f"timm has no model {shown(name)}. {way_out}")
    has_fixed_size = bool(getattr(timm.models.get_pretrained_cfg(name), "fixed_input_size", False))
    network = Architecture(family=timm_family(name), timm_name=name, takes_image_size=has_fixed_size, **common)
    return f"timm:{name}", record_network(network)
