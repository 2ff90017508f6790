"""Models in the format of the transformers library. A plain ViT becomes a timm module, and needs no more than timm."""

import importlib.util
import json
import re
import warnings
from typing import Any

import safetensors.torch
import torch

from scaling.errors import InputError, ScalingWarning, listed, shown
from scaling.models.head import classifier_of
from scaling.models.hub import hub_file
from scaling.study.run import Architecture

_PILLOW_BICUBIC = 3
# The model types whose family has another name here.
_FAMILIES = {"bit": "resnet", "deit": "vit", "convnextv2": "convnext", "swinv2": "swin"}
# These do not change the network, and so must not change a run's id.
_METADATA_KEYS = {
    "id2label",
    "label2id",
    "num_labels",
    "architectures",
    "transformers_version",
    "_name_or_path",
    "auto_map",
    "torch_dtype",
    "dtype",
    "problem_type",
}
# The start of a weight's name in a transformers ViT, and in timm's.
_TIMM_NAMES = {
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


def _timm_weights(weights: dict[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], list[str]]:
    """Return a transformers ViT's weights under timm's names, and the names of those that timm has no place for."""
    renamed = {}
    unused = []
    for key, weight in weights.items():
        name = key.removeprefix("vit.")
        if rule := next((pattern for pattern in _TIMM_NAMES if re.match(pattern, name)), None):
            renamed[re.sub(f"^{rule}", _TIMM_NAMES[rule], name)] = weight.float()
        else:
            unused.append(key)
    # timm keeps the query, key and value in one matrix.
    for query in [name for name in renamed if ".attn.query." in name]:
        parts = [renamed.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        renamed[query.replace("query", "qkv")] = torch.cat(parts)
    return renamed, unused


def _preprocessing_fields(preprocessing: dict[str, Any]) -> dict[str, Any]:
    normalised = preprocessing.get("do_normalize", True)
    return {
        "bicubic": preprocessing.get("resample") == _PILLOW_BICUBIC,
        "mean": preprocessing.get("image_mean", (0.5,) * 3) if normalised else (0,) * 3,
        "std": preprocessing.get("image_std", (0.5,) * 3) if normalised else (1,) * 3,
    }


def _as_timm(repo: str, config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, torch.Tensor], list[str]]:
    weights, unused = _timm_weights(safetensors.torch.load_file(hub_file(repo, "model.safetensors")))
    # A model that was saved without a classifier gets one of a single class.
    weights.setdefault("head.weight", torch.zeros(1, config["hidden_size"]))
    weights.setdefault("head.bias", torch.zeros(1))
    shape = {
        "family": "vit",
        "image_size": config["image_size"],
        "classes": len(weights["head.bias"]),
        "patch_size": config["patch_size"],
        "width": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "mlp_size": config["intermediate_size"],
        "norm_eps": config.get("layer_norm_eps", 1e-12),
    }
    return shape, weights, unused


def _image_size(preprocessing: dict[str, Any]) -> int:
    size = preprocessing.get("size", 224)
    if preprocessing.get("do_center_crop"):
        size = preprocessing.get("crop_size") or size
    # A size is a number, or a dict such as {"height": 224, "width": 224} or {"shortest_edge": 224}.
    return min(filter(None, size.values())) if isinstance(size, dict) else size


def _as_transformers(
    repo: str, config: dict[str, Any], preprocessing: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, torch.Tensor], list[str]]:
    if not (kind := config.get("model_type")):
        raise InputError("this is not a model of the transformers library. If it is one of timm's, write timm:NAME.")
    if not importlib.util.find_spec("transformers"):
        raise InputError(f"a {shown(kind)} model needs an optional library: pip install 'vit-scaling[transformers]'.")
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

    if kind not in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        raise InputError(f"transformers has no image classifier of the kind {shown(kind)}. Choose another backbone.")
    folder = hub_file(repo, "model.safetensors").parent
    # Its own report on the weights would repeat the warnings below.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, loading_info = transformers.AutoModelForImageClassification.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    head_ids = {id(weight) for weight in classifier_of(model).parameters()}
    head = {name for name, weight in model.named_parameters() if id(weight) in head_ids}
    missing = set(loading_info["missing_keys"])
    if untrained := sorted(name for name in missing - head if "num_batches_tracked" not in name):
        message = f"hf:{repo} has no {listed(untrained[:5], 'and')}, which start untrained."
        warnings.warn(message, ScalingWarning, stacklevel=2)
    weights = {f"model.{name}": weight for name, weight in model.state_dict().items()}
    for name in head & missing:
        weights[f"model.{name}"] = torch.zeros_like(weights[f"model.{name}"])
    patch_size = config.get("vision_config", config).get("patch_size")
    # ConvNeXt's config calls the stride of its stem a patch_size.
    has_patches = isinstance(patch_size, int) and "convnext" not in kind
    network_config = {key: value for key, value in config.items() if key not in _METADATA_KEYS}
    shape = {
        "family": _FAMILIES.get(kind, kind),
        "image_size": _image_size(preprocessing),
        "classes": model.config.num_labels,
        "patch_size": patch_size if has_patches else None,
        "hf_config": json.dumps(network_config, sort_keys=True),
    }
    return shape, weights, sorted(loading_info["unexpected_keys"])


def read_model(repo: str) -> tuple[Architecture, dict[str, torch.Tensor], tuple[str, ...]]:
    """Return the architecture, weights and classes in a hub repository or a folder, naming any weight left unused."""
    try:
        config = json.loads(hub_file(repo, "config.json").read_bytes())
        preprocessing = json.loads(hub_file(repo, "preprocessor_config.json").read_bytes())
        is_vit = config.get("model_type") == "vit"
        if is_vit and config.get("hidden_act", "gelu") == "gelu" and config.get("qkv_bias", True):
            shape, weights, unused = _as_timm(repo, config)
        else:
            shape, weights, unused = _as_transformers(repo, config, preprocessing)
        names = config.get("id2label") or {}
        classes = tuple(names[str(label)] for label in range(len(names)))
        if len(classes) != shape["classes"]:
            classes = ()
        architecture = Architecture(**shape, **_preprocessing_fields(preprocessing))
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"the model's files are incomplete or damaged ({error}). Save or download it again.") from None
    if unused:
        warnings.warn(f"hf:{repo}: weights left unloaded: {listed(unused, 'and')}.", ScalingWarning, stacklevel=2)
    return architecture, weights, classes
