"""The head of a network: making ours, and finding anyone's. Exports hold a copy of this file."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import torch
from timm.layers import lecun_normal_
from torch import nn

if TYPE_CHECKING:
    from scaling.study.run import Architecture


def new_classifier(features: int, shape: Architecture, bias: float) -> nn.Module:
    """Return the paper's head: an optional dense layer with a tanh, then a zero-initialised linear one."""
    linear = nn.Linear(features, shape.classes)
    nn.init.zeros_(linear.weight)
    nn.init.constant_(linear.bias, bias)
    if not shape.pre_logits:
        return linear
    dense = nn.Linear(features, features)
    lecun_normal_(dense.weight)
    nn.init.zeros_(dense.bias)
    return nn.Sequential(OrderedDict(pre_logits=dense, tanh=nn.Tanh(), fc=linear))


def flat_head(features: int, shape: Architecture, bias: float, dropout: float = 0, **first: nn.Module) -> nn.Module:
    """Return a head that flattens its input, after any `first` layers, and classifies it."""
    layers = OrderedDict(first)
    layers["flatten"] = nn.Flatten()
    layers["drop"] = nn.Dropout(dropout)
    layers["fc"] = new_classifier(features, shape, bias)
    return nn.Sequential(layers)


def classifiers_of(network: Any) -> list[nn.Module]:
    """Return the layers that give the logits. A distilled model has two, and answers with their mean."""
    if name := getattr(network, "classifier_name", None):
        return [network.get_submodule(name)]
    heads = network.get_classifier() if hasattr(network, "get_classifier") else network
    if not isinstance(heads, tuple | list):
        heads = [heads]
    layers = [[layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d)] for head in heads]
    if not layers[0]:
        raise ValueError("the network ends in no Linear or Conv2d layer. Give it one, or a get_classifier() method")
    return [head_layers[-1] for head_layers in layers if head_layers]


def classifier_of(network: Any) -> nn.Module:
    """Return the last layer, whose input is the features that a probe reads."""
    return classifiers_of(network)[0]


@torch.no_grad()
def set_head(network: nn.Module, weight: torch.Tensor, bias: torch.Tensor) -> None:
    """Make a network's logits a linear function of its features, with `weight` [classes, features]."""
    heads = classifiers_of(with_zero_head(network, head_bias=0))
    # The logits are the mean of the heads. All but the first stay zero, so the first is scaled up by their number.
    for parameter, values in zip(heads[0].parameters(), (weight, bias), strict=False):
        parameter.copy_(len(heads) * values.reshape(parameter.shape))


def head_name(network: nn.Module) -> str:
    """Return the name of what a new task replaces: the last layer, with any pre-logits layer of ours before it."""
    last = classifier_of(network)
    name = next(name for name, module in network.named_modules() if module is last)
    parent = name.rpartition(".")[0]
    has_pre_logits = isinstance(getattr(network.get_submodule(parent), "tanh", None), nn.Tanh)
    return parent if parent and has_pre_logits else name


def with_zero_head(network: nn.Module, head_bias: float) -> nn.Module:
    for head in classifiers_of(network):
        for name, weight in head.named_parameters():
            nn.init.constant_(weight, head_bias if name == "bias" else 0)
    return network
