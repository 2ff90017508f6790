"""From an architecture to a module. Exports hold a copy of this file."""

from __future__ import annotations

import inspect
import json
import math
from collections import OrderedDict
from functools import partial
from typing import TYPE_CHECKING, Any

import timm
import torch
from timm.layers import GroupNormAct, HybridEmbed, PatchEmbed, StdConv2d, StdConv2dSame
from timm.models.convnext import ConvNeXt
from timm.models.mlp_mixer import MlpMixer
from timm.models.resnetv2 import ResNetV2
from timm.models.swin_transformer import SwinTransformer
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scaling.models.convnet import convolutional_body
from scaling.models.from_transformers import TransformersClassifier
from scaling.models.head import flat_head, new_classifier, with_zero_head
from scaling.models.positions import replace_positions
from scaling.models.user_code import running

if TYPE_CHECKING:
    from scaling.study.run import Architecture


def _group_norm(channels: int, **options: Any) -> GroupNormAct:
    """Return BiT's norm: 32 groups, or in a narrow layer as many as leave each group two channels."""
    return GroupNormAct(channels, math.gcd(32, channels // 2), **options)


def _mlp_ratio(shape: Architecture) -> float:
    # timm truncates width * ratio, which without the half could fall one short in floating point.
    return (shape.mlp_size + 0.5) / shape.width


def _resnet(shape: Architecture, *, preact: bool, stochastic_depth: float) -> ResNetV2:
    """Return a ResNet without a classifier: BiT's with `preact`, and a hybrid's without."""
    conv: Any = partial(StdConv2d if preact or shape.small_stem else StdConv2dSame, eps=1e-8)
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
    if shape.small_stem or shape.stem_stride:
        # The stock stem shrinks the image fourfold, which leaves almost nothing of 32 px.
        if shape.stem_stride:
            # Each cell sees its patch and one pixel around it.
            stem = conv(3, shape.conv_width, shape.stem_stride + 2, stride=shape.stem_stride, padding=1)
        else:
            stem = conv(3, shape.conv_width, 3, stride=2, padding=1)
        nn.init.kaiming_normal_(stem.weight, mode="fan_out", nonlinearity="relu")
        network.stem.conv = stem
        network.stem.pool = nn.Identity()
        if preact:
            network.stem.pad = nn.Identity()
    return network


def _hybrid_embedding(shape: Architecture, stochastic_depth: float, **options: Any) -> HybridEmbed:
    if shape.conv_stages:
        body, _, _ = convolutional_body(shape, stochastic_depth)
        options["patch_size"] = 1
        return HybridEmbed(body, **options)
    resnet = _resnet(shape, preact=False, stochastic_depth=stochastic_depth)
    # Take only the ResNet's layers. The ViT would call a ResNetV2's init_weights, which zeroes standardised kernels.
    body = nn.Sequential(OrderedDict(stem=resnet.stem, stages=resnet.stages))
    stem_stride = shape.stem_stride or (2 if shape.small_stem else 4)
    stride = stem_stride * 2 ** max(0, len(shape.conv_blocks) - 1)
    patch_size = options.pop("patch_size")
    if not shape.small_stem:
        return HybridEmbed(body, patch_size=patch_size // stride, **options)
    # A patch size such as 7 is no multiple of the ResNet's stride, so a small hybrid averages its feature map down to
    # the token grid. The windows are as wide as it takes for the last one to end at the map's edge.
    cells = math.ceil(shape.image_size / stride)
    grid = shape.image_size // patch_size
    pool_stride = cells // grid
    body.add_module("pool", nn.AvgPool2d(kernel_size=cells - (grid - 1) * pool_stride, stride=pool_stride))
    return HybridEmbed(body, patch_size=1, **options)


def _convnext(shape: Architecture, **options: Any) -> nn.Module:
    # timm's ConvNeXt always has four stages, so any spare ones are built with one block and then cut off. It also
    # treats a stride of 2 specially, so its stem is replaced.
    count = len(shape.stages)
    stride = shape.stem_stride or 4
    network: Any = ConvNeXt(
        depths=(*shape.stages, 1, 1, 1)[:4],
        dims=tuple(shape.width * 2 ** min(stage, count - 1) for stage in range(4)),
        # The published layer scale of 1e-6 would keep the blocks of a short run switched off.
        ls_init_value=1e-6 if count == 4 else 1.0,
        **options,
    )
    network.stages = network.stages[:count]
    network.stem[0] = nn.Conv2d(3, shape.width, stride, stride)
    nn.init.trunc_normal_(network.stem[0].weight, std=0.02)
    nn.init.zeros_(network.stem[0].bias)
    return network


def _swin(shape: Architecture, grid: int, **options: Any) -> nn.Module:
    heads = tuple(shape.heads * 2**stage for stage in range(len(shape.stages)))
    # The published window of 7 suits the grid of 224 px. Other grids are mostly powers of two.
    if grid % 7 == 0:
        window = 7
    elif len(shape.stages) < 4:
        window = 4
    else:
        window = 8
    ratio = shape.mlp_size / shape.width if shape.mlp_size else 4
    return SwinTransformer(depths=shape.stages, num_heads=heads, window_size=window, mlp_ratio=ratio, **options)


def _convnext_swin_or_mixer(
    shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float
) -> nn.Module:
    options: dict[str, Any] = {"num_classes": shape.classes, "drop_rate": dropout, "drop_path_rate": stochastic_depth}
    patching: dict[str, Any] = {"img_size": shape.image_size, "patch_size": shape.patch_size, "embed_dim": shape.width}
    grid = shape.image_size // (shape.patch_size or shape.stem_stride or 4)
    downsampling = 2 ** max(0, len(shape.stages) - 1)
    network: Any
    if shape.family == "convnext":
        network = _convnext(shape, **options)
        cells = (grid // downsampling) ** 2
    elif shape.family == "swin":
        network = _swin(shape, grid, **patching, **options)
        cells = math.ceil(grid / downsampling) ** 2
    else:
        # The token-mixing MLP is half the width, as published.
        ratios = (0.5, _mlp_ratio(shape))
        network = MlpMixer(num_blocks=shape.depth, mlp_ratio=ratios, **patching, **options)
        cells = grid**2
    if shape.pool == "flat":
        # Only ConvNeXt has its last norm inside its head.
        norm = {"norm": network.head.norm} if shape.family == "convnext" else {}
        network.global_pool = ""
        network.head = flat_head(cells * network.num_features, shape, head_bias, dropout, **norm)
    return with_zero_head(network, head_bias)


def _convnet(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    network, channels, grid = convolutional_body(shape, stochastic_depth)
    if shape.pool == "flat":
        network.head = flat_head(channels * grid**2, shape, head_bias, dropout)
    else:
        network.head = flat_head(channels, shape, head_bias, dropout, pool=nn.AdaptiveAvgPool2d(1))
    return network


def _bit(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    resnet = _resnet(shape, preact=True, stochastic_depth=stochastic_depth)
    resnet.num_classes = shape.classes
    resnet.head.drop = nn.Dropout(dropout)
    resnet.head.fc = nn.Sequential(nn.Flatten(), new_classifier(resnet.num_features, shape, head_bias))
    return resnet


def _vit(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    """Return a ViT, or a hybrid if the shape has convolutions too."""
    assert shape.patch_size is not None
    vit: Any = VisionTransformer(
        img_size=shape.image_size,
        patch_size=shape.patch_size,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        mlp_ratio=_mlp_ratio(shape),
        global_pool="" if shape.pool == "flat" else shape.pool,
        class_token=shape.pool == "token",
        fc_norm=False,
        norm_layer=partial(nn.LayerNorm, eps=shape.norm_eps),
        pos_drop_rate=dropout,
        proj_drop_rate=dropout,
        drop_path_rate=stochastic_depth,
        weight_init="jax",
        embed_layer=partial(_hybrid_embedding, shape, stochastic_depth) if shape.conv_width else PatchEmbed,
    )
    if shape.positions != "learned":
        replace_positions(vit, shape.positions)
    vit.num_classes = shape.classes
    if shape.pool == "flat":
        vit.head = flat_head(vit.patch_embed.num_patches * shape.width, shape, head_bias)
    else:
        vit.head = new_classifier(shape.width, shape, head_bias)
    return vit


def _from_timm(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    # Not every model of timm's takes these, so each is passed only where it matters.
    options: dict[str, Any] = {}
    if shape.patch_size or shape.takes_image_size:
        options["img_size"] = shape.image_size
    if dropout:
        options["drop_rate"] = dropout
    if stochastic_depth:
        options["drop_path_rate"] = stochastic_depth
    options |= json.loads(shape.model_args or "{}")
    return with_zero_head(timm.create_model(shape.timm_name, num_classes=shape.classes, **options), head_bias)


def _call_factory(factory: Any, shape: Architecture) -> Any:
    """Call a user's factory with `model_args`, and with `num_classes` and `image_size` if it accepts them."""
    parameters = inspect.signature(factory).parameters
    model_args = json.loads(shape.model_args or "{}")
    if "model_args" in parameters:
        # The factory takes them as one dict, and not as keywords.
        model_args = {"model_args": model_args}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    sizes = {"num_classes": shape.classes, "image_size": shape.image_size}
    arguments = {key: value for key, value in sizes.items() if takes_any or key in parameters} | model_args
    try:
        return factory(**arguments)
    except TypeError as error:
        # A factory may pass its keywords on to a class that rejects `image_size`, as torchvision's factories do.
        if "image_size" in parameters or "'image_size'" not in str(error):
            raise
        return factory(num_classes=shape.classes, **model_args)


def _from_factory(shape: Architecture) -> nn.Module:
    """Build a user's network. One forward pass initialises its lazy layers and finds its last layer."""
    with running(shape.factory) as factory:  # type: ignore[arg-type]
        # A `Family` has its factory in `network`.
        factory = getattr(factory, "network", factory)
        network = _call_factory(factory, shape)
        if not isinstance(network, nn.Module):
            raise TypeError(f"{factory.__name__} returned a {type(network).__name__}. Return a torch.nn.Module")
        called_layers: list[str] = []
        hooks = [
            layer.register_forward_hook(lambda *_, name=name: called_layers.append(name))
            for name, layer in network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
        ]
        with torch.no_grad():
            logits = network.eval()(torch.zeros(2, 3, shape.image_size, shape.image_size))
    for hook in hooks:
        hook.remove()
    if not isinstance(logits, torch.Tensor) or logits.shape != (2, shape.classes):
        output = list(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
        raise ValueError(f"for 2 images the network gives {output}. Make it return logits [2, {shape.classes}]")
    if called_layers and not hasattr(network, "get_classifier"):
        network.classifier_name = called_layers[-1]  # type: ignore[assignment]
    return network.train()


def _renormalise(network: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0] * network.input_scale + network.input_shift


def build_model(
    shape: Architecture, *, dropout: float = 0.0, stochastic_depth: float = 0.0, head_bias: float = 0.0
) -> nn.Module:
    """Return a new network that maps images [batch, 3, size, size] in [-1, 1] to logits [batch, classes]."""
    if shape.factory:
        network = _from_factory(shape)
    elif shape.hf_config:
        network = with_zero_head(TransformersClassifier(shape.hf_config, shape.classes), head_bias)
    elif shape.timm_name:
        network = _from_timm(shape, dropout, stochastic_depth, head_bias)
    elif shape.family in ("convnext", "swin", "mixer"):
        network = _convnext_swin_or_mixer(shape, dropout, stochastic_depth, head_bias)
    elif shape.conv_stages and not shape.heads:
        network = _convnet(shape, dropout, stochastic_depth, head_bias)
    elif shape.family == "resnet":
        network = _bit(shape, dropout, stochastic_depth, head_bias)
    else:
        network = _vit(shape, dropout, stochastic_depth, head_bias)
    # Pixels in [-1, 1] are already normalised by a mean and a deviation of 0.5.
    if any(value != 0.5 for value in (*shape.mean, *shape.std)):
        mean = torch.tensor(shape.mean)[:, None, None]
        std = torch.tensor(shape.std)[:, None, None]
        network.register_buffer("input_scale", 0.5 / std, persistent=False)
        network.register_buffer("input_shift", (0.5 - mean) / std, persistent=False)
        network.register_forward_pre_hook(_renormalise)
    return network
