"""ViTs in the format of the transformers library, as timm modules."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from scaling.errors import InputError, ScalingWarning, listed, shown
from scaling.study.run import Architecture

_PILLOW_BICUBIC = 3
_RENAMED = {
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"encoder\.layer\.(\d+)\.layernorm_before": r"blocks.\1.norm1",
    r"encoder\.layer\.(\d+)\.layernorm_after": r"blocks.\1.norm2",
    r"encoder\.layer\.(\d+)\.attention\.attention": r"blocks.\1.attn",
    r"encoder\.layer\.(\d+)\.attention\.output\.dense": r"blocks.\1.attn.proj",
    r"encoder\.layer\.(\d+)\.intermediate\.dense": r"blocks.\1.mlp.fc1",
    r"encoder\.layer\.(\d+)\.output\.dense": r"blocks.\1.mlp.fc2",
    r"layernorm": "norm",
    r"classifier": "head",
}


def _file(repo: str, name: str) -> Path:
    if Path(repo).is_dir():
        return Path(repo) / name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, name))
    except Exception as error:  # The hub client's errors share no base class with its HTTP library's.
        raise InputError(
            f"{name} could not be downloaded ({str(error).strip().splitlines()[0]}). Check the name, or give a "
            "folder that holds the model as hf:FOLDER. Weights must be safetensors."
        ) from None


def _timm_weights(theirs: dict[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], list[str]]:
    ours, unused = {}, []
    for key, weight in theirs.items():
        name = key.removeprefix("vit.")
        if rule := next((pattern for pattern in _RENAMED if re.match(pattern, name)), None):
            ours[re.sub(f"^{rule}", _RENAMED[rule], name)] = weight.float()
        else:
            unused.append(key)
    for query in [name for name in ours if ".attn.query." in name]:
        parts = [ours.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        ours[query.replace("query", "qkv")] = torch.cat(parts)
    return ours, unused


def _architecture(config: dict[str, Any], preprocessing: dict[str, Any], classes: int) -> Architecture:
    kind = config.get("model_type"), config.get("hidden_act", "gelu"), config.get("qkv_bias", True)
    if kind != ("vit", "gelu", True):
        raise InputError(
            f"this is a {shown(kind[0])} model, and only plain ViTs (GELU, biased attention) are read in this format. "
            "Use its timm version, as timm:NAME."
        )
    normalised = preprocessing.get("do_normalize", True)
    return Architecture(
        family="vit",
        image_size=config["image_size"],
        classes=classes,
        patch_size=config["patch_size"],
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        mlp_size=config["intermediate_size"],
        bicubic=preprocessing.get("resample") == _PILLOW_BICUBIC,
        norm_eps=config.get("layer_norm_eps", 1e-12),
        mean=preprocessing.get("image_mean", (0.5,) * 3) if normalised else (0,) * 3,
        std=preprocessing.get("image_std", (0.5,) * 3) if normalised else (1,) * 3,
    )


def read_vit(repo: str) -> tuple[Architecture, dict[str, torch.Tensor]]:
    """Return the architecture and weights in a hub repository or a folder, naming any weight that is left unused."""
    try:
        config, preprocessing = (
            json.loads(_file(repo, f"{name}config.json").read_bytes()) for name in ("", "preprocessor_")
        )
        _architecture(config, preprocessing, 1)
        weights, unused = _timm_weights(safetensors.torch.load_file(_file(repo, "model.safetensors")))
    except InputError:
        raise
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"the model's files are incomplete or damaged ({error}). Save or download it again.") from None
    if unused:
        warnings.warn(f"hf:{repo}: weights left unloaded: {listed(unused, 'and')}.", ScalingWarning, stacklevel=2)
    weights = {"head.weight": torch.zeros(1, config["hidden_size"]), "head.bias": torch.zeros(1)} | weights
    return _architecture(config, preprocessing, len(weights["head.bias"])), weights
