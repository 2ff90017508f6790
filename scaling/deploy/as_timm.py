"""The keys with which timm's own loader opens an export, where its network is a plain timm model."""

import json
from typing import Any

import timm
import torch

from scaling.models.trained import Trained
from scaling.study.run import Architecture

_MIXERS = {512: "s", 768: "b", 1024: "l"}


def _candidate(shape: Architecture) -> tuple[str, dict[str, Any]] | None:
    """Return a name of timm's, and the arguments that would make it this network."""
    if shape.timm_name:
        size = {"img_size": shape.image_size} if shape.patch_size or shape.takes_image_size else {}
        return shape.timm_name.partition(".")[0], size | json.loads(shape.model_args or "{}")
    tokens = {"img_size": shape.image_size, "patch_size": shape.patch_size, "embed_dim": shape.width}
    mlp_ratio = (shape.mlp_size + 0.5) / (shape.width or 1)
    vit = {"depth": shape.depth, "num_heads": shape.heads, "mlp_ratio": mlp_ratio, "fc_norm": False}
    swin = {"depths": shape.stages, "num_heads": [shape.heads * 2**at for at in range(len(shape.stages))]}
    known: dict[str, tuple[str, dict[str, Any]]] = {
        "vit": (
            "vit_base_patch16_224",
            tokens | vit | {"global_pool": shape.pool, "class_token": shape.pool == "token"},
        ),
        # timm's Mixers take no other shape than their names'.
        "mixer": (f"mixer_{_MIXERS.get(shape.width, 'b')}{shape.patch_size}_224", {"img_size": shape.image_size}),
        "swin": ("swin_tiny_patch4_window7_224", tokens | swin),
        "convnext": ("convnext_tiny", {"depths": shape.stages, "dims": [shape.width * 2**at for at in range(4)]}),
    }
    return known.get(shape.family) if shape.is_ours else None


@torch.no_grad()
def _is_the_same(trained: Trained, name: str, arguments: dict[str, Any]) -> bool:
    shape = trained.architecture
    pixels = torch.rand(2, 3, shape.image_size, shape.image_size, generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(values)[:, None, None] for values in (shape.mean, shape.std))
    try:
        network = timm.create_model(name, num_classes=shape.classes, **arguments).eval()
        network.load_state_dict(trained.weights)
        theirs = network((pixels - mean) / std)
    except (RuntimeError, AssertionError, TypeError, IndexError):
        return False
    ours = trained.network()(2 * pixels - 1)
    return bool((theirs - ours).abs().max() <= 1e-3 * ours.abs().max())


def timm_keys(trained: Trained, steps: dict[str, Any]) -> dict[str, Any]:
    """Return them, or nothing if timm would not compute the same function."""
    shape = trained.architecture
    with torch.random.fork_rng([]):
        if not (found := _candidate(shape)) or not _is_the_same(trained, *found):
            return {}
    known = timm.models.get_pretrained_cfg(found[0])
    config = {name: getattr(known, name) for name in ("first_conv", "classifier", "fixed_input_size")} | {
        "input_size": [3, shape.image_size, shape.image_size],
        "interpolation": "bicubic" if steps["bicubic"] else "bilinear",
        "crop_pct": steps["keep"],
        "crop_mode": "squash" if steps["squash"] else "center",
        "mean": shape.mean,
        "std": shape.std,
        "num_classes": shape.classes,
    }
    return {"architecture": found[0], "num_classes": shape.classes, "model_args": found[1], "pretrained_cfg": config}
