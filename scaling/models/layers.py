"""A network's layers from input to head, for freezing some and for giving each its own rate."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any

from timm.models import group_parameters
from torch import nn

from scaling.errors import InputError, listed, shown
from scaling.models.from_transformers import TransformersClassifier
from scaling.models.head import head_name

# The start of a parameter's name in a transformers model, up to the number of its block.
_BLOCK = re.compile(r"^.*?\.(?:layers?|blocks?)\.\d+\.(?:blocks\.\d+\.)?")


def _block_prefix(name: str) -> str:
    match = _BLOCK.match(name)
    return match[0] if match else ""


def _child_layers(module: nn.Module, prefix: str = "") -> list[list[str]]:
    """Return the parameter names of each child module, descending into children that are only containers."""
    layers = [[prefix + name for name, _ in module.named_parameters(recurse=False)]]
    for name, child in module.named_children():
        is_top_sequence = isinstance(child, nn.Sequential) and not prefix
        if isinstance(child, nn.ModuleList | nn.ModuleDict) or is_top_sequence:
            layers += _child_layers(child, f"{prefix}{name}.")
        else:
            layers.append([f"{prefix}{name}.{parameter}" for parameter, _ in child.named_parameters()])
    return layers


def layers_of(network: Any) -> list[list[str]]:
    """Return the names of each layer's parameters: timm's stem and blocks where it names them, and last the head."""
    names = [name for name, _ in network.named_parameters()]
    prefix = f"{head_name(network)}."
    head = [name for name in names if name.startswith(prefix)]
    if hasattr(network, "group_matcher"):
        depth_of = group_parameters(network, network.group_matcher(coarse=False), reverse=True)
        by_depth = defaultdict(list)
        for name in names:
            # `replace_positions` puts the 2-D position embeddings in `pos_drop`. They go with the patch embedding.
            by_depth[0 if name.startswith("pos_drop.") else depth_of[name]].append(name)
        layers = [by_depth[depth] for depth in sorted(by_depth)]
    elif isinstance(network, TransformersClassifier):
        layers = [list(block) for _, block in groupby(names, _block_prefix)]
    else:
        layers = _child_layers(network)
    body = set(names) - set(head)
    body_layers = [[name for name in layer if name in body] for layer in layers]
    return [layer for layer in body_layers if layer] + [head]


def frozen_names(network: nn.Module, freeze: str) -> set[str]:
    """Return the parameters to freeze. `freeze` is `body`, a number of first layers, or names and patterns."""
    layers = layers_of(network)
    if freeze == "body" or freeze.isdecimal():
        count = len(layers) - 1 if freeze == "body" else int(freeze)
        if count >= len(layers):
            raise InputError(
                f"freeze {count} leaves nothing to train: the model has {len(layers) - 1} layers below its head."
            )
        return {name for layer in layers[:count] for name in layer}
    names = [name for layer in layers for name in layer]
    frozen: set[str] = set()
    for pattern in (part.strip() for part in freeze.split(",")):
        matching = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
        if not matching:
            parts = dict.fromkeys(name.partition(".")[0] for name in names)
            raise InputError(
                f"freeze: the model has no {shown(pattern)}. Use body, a number of layers, {listed(parts)}."
            )
        frozen |= matching
    if len(frozen) == len(names):
        raise InputError(f"freeze {freeze} leaves nothing to train. Leave the head out of it.")
    return frozen


def freeze_layers(network: nn.Module, freeze: str | None) -> None:
    if not freeze:
        return
    for name in frozen_names(network, freeze):
        network.get_parameter(name).requires_grad_(False)


def rate_scales(network: nn.Module, layer_decay: float) -> dict[str, float]:
    """Return each parameter's share of the rate: 1 in the head, times `layer_decay` for each layer below it."""
    from_head = reversed(layers_of(network))
    return {name: layer_decay**distance for distance, layer in enumerate(from_head) for name in layer}


def batch_norms(network: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
