"""From an architecture to a timm module."""

import math
from collections import OrderedDict
from functools import partial
from typing import Any

import timm
import torch
from timm.layers import GroupNormAct, HybridEmbed, PatchEmbed, StdConv2d, StdConv2dSame, lecun_normal_
from timm.models.resnetv2 import ResNetV2
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scaling.models.positions import replace_positions
from scaling.study.run import Architecture


def _group_norm(channels: int, **options: Any) -> GroupNormAct:
    """Return BiT's norm: 32 groups, or in a narrow layer as many as leave each group two channels."""
    return GroupNormAct(channels, math.gcd(32, channels // 2), **options)


def _resnet(shape: Architecture, *, preact: bool, stochastic_depth: float) -> ResNetV2:
    conv = partial(StdConv2d if preact or shape.small_stem else StdConv2dSame, eps=1e-8)
    network = ResNetV2(
        layers=list(shape.conv_blocks),
        channels=tuple(4 * shape.conv_width * 2**stage for stage in range(len(shape.conv_blocks))),
        stem_chs=shape.conv_width,
        stem_type="fixed" if preact else "same",
        num_classes=0,
        preact=preact,
        conv_layer=conv,
        norm_layer=_group_norm,
        drop_path_rate=stochastic_depth,
    )
    if shape.small_stem:
        # The stock stem shrinks the image fourfold, which leaves almost nothing of 32 px.
        stem = conv(3, shape.conv_width, 3, stride=2)
        nn.init.kaiming_normal_(stem.weight, mode="fan_out", nonlinearity="relu")
        network.stem.conv, network.stem.pool = stem, nn.Identity()
        if preact:
            network.stem.pad = nn.Identity()
    return network


def _hybrid_embedding(shape: Architecture, stochastic_depth: float, **options: Any) -> HybridEmbed:
    resnet = _resnet(shape, preact=False, stochastic_depth=stochastic_depth)
    # Only its layers: the ViT would call a whole ResNetV2's init_weights, which zeroes standardised kernels.
    trunk = nn.Sequential(OrderedDict(stem=resnet.stem, stages=resnet.stages))
    stride = (2 if shape.small_stem else 4) * 2 ** max(0, len(shape.conv_blocks) - 1)
    patch_size = options.pop("patch_size")
    if not shape.small_stem:
        return HybridEmbed(trunk, patch_size=patch_size // stride, **options)
    # No trunk has a stride of 7, so a small hybrid averages its feature map down to the token grid.
    cells, grid = math.ceil(shape.image_size / stride), shape.image_size // patch_size
    trunk.add_module("pool", nn.AvgPool2d(kernel_size=cells - (grid - 1) * (cells // grid), stride=cells // grid))
    return HybridEmbed(trunk, patch_size=1, **options)


def _classifier(features: int, shape: Architecture, bias: float) -> nn.Module:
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


def classifier_of(network: Any) -> nn.Module:
    """Return the last layer, whose input is the features that a probe reads."""
    return [layer for layer in network.get_classifier().modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]


def _by_shape(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    if shape.family == "resnet":
        resnet = _resnet(shape, preact=True, stochastic_depth=stochastic_depth)
        resnet.num_classes = shape.classes
        resnet.head.drop = nn.Dropout(dropout)
        resnet.head.fc = nn.Sequential(nn.Flatten(), _classifier(resnet.num_features, shape, head_bias))
        return resnet
    assert shape.patch_size is not None
    vit: Any = VisionTransformer(
        img_size=shape.image_size,
        patch_size=shape.patch_size,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        # timm truncates width * ratio, which can fall one short in floating point.
        mlp_ratio=(shape.mlp_size + 0.5) / shape.width,
        global_pool=shape.pool,
        class_token=shape.pool == "token",
        fc_norm=False,
        norm_layer=partial(nn.LayerNorm, eps=shape.norm_eps),
        pos_drop_rate=dropout,
        proj_drop_rate=dropout,
        drop_path_rate=stochastic_depth,
        weight_init="jax",
        embed_layer=partial(_hybrid_embedding, shape, stochastic_depth) if shape.family == "hybrid" else PatchEmbed,
    )
    if shape.positions != "learned":
        replace_positions(vit, shape.positions)
    vit.num_classes = shape.classes
    vit.head = _classifier(shape.width, shape, head_bias)
    return vit


def _by_name(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    options: dict[str, Any] = {
        "img_size": shape.patch_size and shape.image_size,
        "drop_rate": dropout,
        "drop_path_rate": stochastic_depth,
    }
    network = timm.create_model(shape.timm_name, num_classes=shape.classes, **{k: v for k, v in options.items() if v})
    for name, weight in classifier_of(network).named_parameters():
        nn.init.constant_(weight, head_bias if name == "bias" else 0)
    return network


def _renormalise(network: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0] * network.input_scale + network.input_shift


def build_model(
    shape: Architecture, *, dropout: float = 0.0, stochastic_depth: float = 0.0, head_bias: float = 0.0
) -> nn.Module:
    """Return a new network that maps images [batch, 3, size, size] in [-1, 1] to logits [batch, classes]."""
    network = (_by_name if shape.timm_name else _by_shape)(shape, dropout, stochastic_depth, head_bias)
    if {*shape.mean, *shape.std} != {0.5}:
        mean, std = (torch.tensor(values)[:, None, None] for values in (shape.mean, shape.std))
        network.register_buffer("input_scale", 0.5 / std, persistent=False)
        network.register_buffer("input_shift", (0.5 - mean) / std, persistent=False)
        network.register_forward_pre_hook(_renormalise)
    return network
