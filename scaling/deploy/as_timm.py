"""The config.json keys that let timm load an export, if its network is a plain timm model."""

import json
from typing import Any

import timm
import torch

from scaling.models.trained import Trained
from scaling.study.run import Architecture

_MIXER_SIZE_BY_WIDTH = {512: "s", 768: "b", 1024: "l"}
# Logits may differ by this share of the largest, because timm normalises pixels in another order and so rounds
# differently.
_TOLERANCE = 1e-3


def _guess_timm_model(shape: Architecture) -> tuple[str, dict[str, Any]] | None:
    """Return a timm model name and arguments that may build this network. `_computes_the_same` checks the guess."""
    size = {"img_size": shape.image_size}
    if shape.timm_name:
        name = shape.timm_name.partition(".")[0]
        arguments = json.loads(shape.model_args or "{}")
        takes_size = shape.patch_size or shape.takes_image_size
        return name, (size | arguments if takes_size else arguments)
    if not shape.is_ours:
        return None
    embedding = size | {"patch_size": shape.patch_size, "embed_dim": shape.width}
    if shape.family == "vit":
        return "vit_base_patch16_224", embedding | {
            "depth": shape.depth,
            "num_heads": shape.heads,
            # timm truncates width * ratio, which can fall one short in floating point.
            "mlp_ratio": (shape.mlp_size + 0.5) / shape.width,
            "fc_norm": False,
            "global_pool": shape.pool,
            "class_token": shape.pool == "token",
        }
    if shape.family == "mixer":
        # timm's Mixers have the fixed shapes that their names stand for.
        return f"mixer_{_MIXER_SIZE_BY_WIDTH.get(shape.width, 'b')}{shape.patch_size}_224", size
    if shape.family == "swin":
        heads = [shape.heads * 2**stage for stage in range(len(shape.stages))]
        return "swin_tiny_patch4_window7_224", embedding | {"depths": shape.stages, "num_heads": heads}
    if shape.family == "convnext":
        return "convnext_tiny", {"depths": shape.stages, "dims": [shape.width * 2**stage for stage in range(4)]}
    return None


@torch.no_grad()
def _computes_the_same(trained: Trained, name: str, arguments: dict[str, Any]) -> bool:
    shape = trained.architecture
    pixels = torch.rand(2, 3, shape.image_size, shape.image_size, generator=torch.Generator().manual_seed(0))
    mean = torch.tensor(shape.mean)[:, None, None]
    std = torch.tensor(shape.std)[:, None, None]
    try:
        network = timm.create_model(name, num_classes=shape.classes, **arguments).eval()
        network.load_state_dict(trained.weights)
        timm_logits = network((pixels - mean) / std)
    except (RuntimeError, AssertionError, TypeError, IndexError):
        return False
    our_logits = trained.network()(2 * pixels - 1)
    return bool((timm_logits - our_logits).abs().max() <= _TOLERANCE * our_logits.abs().max())


def timm_keys(trained: Trained, preprocessing: dict[str, Any]) -> dict[str, Any]:
    """Return timm's keys for config.json, or none if timm would not compute the same function."""
    shape = trained.architecture
    guess = _guess_timm_model(shape)
    if guess is None:
        return {}
    name, arguments = guess
    with torch.random.fork_rng([]):
        if not _computes_the_same(trained, name, arguments):
            return {}
    published: Any = timm.models.get_pretrained_cfg(name)
    config = {
        "first_conv": published.first_conv,
        "classifier": published.classifier,
        "fixed_input_size": published.fixed_input_size,
        "input_size": [3, shape.image_size, shape.image_size],
        "interpolation": "bicubic" if preprocessing["bicubic"] else "bilinear",
        "crop_pct": preprocessing["keep"],
        "crop_mode": "squash" if preprocessing["squash"] else "center",
        "mean": shape.mean,
        "std": shape.std,
        "num_classes": shape.classes,
    }
    return {"architecture": name, "num_classes": shape.classes, "model_args": arguments, "pretrained_cfg": config}
