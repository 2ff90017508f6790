"""Initialisations that speed up a short run: a whitening first layer, and layers that start near the identity."""

import torch
import torch.nn.functional as F
from torch import nn

from scaling.errors import InputError

# Directions with less variance than this share of the mean are amplified less, since they are mostly noise.
_WHITENING_FLOOR = 0.1
# Directions below this share of the mean variance are dropped. In grey images, two thirds of them do not vary.
_NO_VARIANCE = 1e-5
# The weights of noise and of the identity in attention's query-key and value-output products. From Trockman and
# Kolter 2023, arXiv 2305.09828.
_QUERY_KEY = (0.7, 0.7)
_VALUE_OUTPUT = (0.4, -0.4)


def first_convolution(network: nn.Module) -> nn.Conv2d:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels == 3 and layer.groups == 1:
            return layer
    raise InputError("whiten needs a network whose first layer is a Conv2d of the three colours. Set whiten to false.")


@torch.no_grad()
def whiten(layer: nn.Conv2d, images: torch.Tensor, in_pairs: bool) -> None:
    """Set a layer's filters to the main directions of the patches of some images, each scaled to unit variance.

    As in airbench (arXiv 2404.00498), they come `in_pairs` of opposite sign where an activation follows.
    """
    patches = F.unfold(images, layer.kernel_size, stride=layer.kernel_size).transpose(1, 2).flatten(0, 1).double()
    mean = patches.mean(dim=0)
    variances, directions = torch.linalg.eigh(patches.T.cov(correction=0))
    varies = variances > _NO_VARIANCE * variances.mean()
    if not varies.any():
        return
    scales = (variances + _WHITENING_FLOOR * variances[varies].mean()).sqrt()
    # eigh gives the smallest variance first.
    filters = (directions / scales).T[varies].flip(0)
    filter_count = (layer.out_channels + 1) // 2 if in_pairs else layer.out_channels
    # A layer with more filters than there are directions gets random mixtures of them.
    mixture_count = max(0, filter_count - len(filters))
    draws = torch.randn(mixture_count, len(filters), generator=torch.Generator().manual_seed(0))
    mixtures = F.normalize(draws.double(), dim=1) @ filters
    filters = torch.cat([filters, mixtures])[:filter_count]
    if in_pairs:
        filters = torch.cat([filters, -filters])[: layer.out_channels]
    layer.weight.copy_(filters.view_as(layer.weight))
    if layer.bias is not None:
        layer.bias.copy_(-filters @ mean)


def _factors(width: int, noise: float, identity: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Return two matrices whose product is some noise plus a multiple of the identity, the largest parts first."""
    product = noise * torch.randn(width, width) / width**0.5 + identity * torch.eye(width)
    left, singular_values, right = torch.linalg.svd(product)
    roots = singular_values.sqrt()
    return left * roots, roots[:, None] * right


def _mimic_trained_attention(attention: nn.Module) -> None:
    qkv = attention.get_parameter("qkv.weight")
    projection = attention.get_parameter("proj.weight")
    queries, keys, values = qkv.unflatten(0, (3, attention.num_heads, -1))
    for query, key in zip(queries, keys, strict=True):
        left, right = _factors(len(projection), *_QUERY_KEY)
        query.copy_(left.T[: len(query)])
        key.copy_(right[: len(key)])
    left, right = _factors(len(projection), *_VALUE_OUTPUT)
    projection.copy_(left)
    values.copy_(right.view_as(values))


def _is_hidden_and_spatial(layer: nn.Conv2d) -> bool:
    """Tell whether a convolution reads more than the three colours, with a kernel that has a centre and neighbours."""
    return layer.in_channels > 3 and all(side % 2 == 1 and side > 1 for side in layer.kernel_size)


@torch.no_grad()
def start_near_identity(network: nn.Module) -> None:
    """Make each spatial convolution pass its input on, and each attention look at similar tokens."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and _is_hidden_and_spatial(layer):
            nn.init.dirac_(layer.weight[: layer.in_channels], groups=layer.groups)
        elif all(hasattr(layer, name) for name in ("qkv", "proj", "num_heads")):
            _mimic_trained_attention(layer)
