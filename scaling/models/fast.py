"""Faster ways to compute the same function. They change no weights, no names in a state dict, and no FLOP count.

Each fast layer is built from the plain one that it replaces, and takes over its parameters.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import PatchEmbed, StdConv2d
from timm.models.mlp_mixer import MlpMixer
from timm.models.resnetv2 import DownsampleConv, PreActBottleneck
from timm.models.swin_transformer import SwinTransformer
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from scaling.models.convnet import ResidualBlock

# These choose between two ways to compute one function, so they change only the speed.
# A 1 x 1 convolution with up to this many weights is a batched matrix product.
_NARROW_WEIGHTS = 4096
# Convolutions keep their channels last if all have at least this many.
_WIDE_CHANNELS = 64
# A depthwise 7 x 7 convolution becomes a matrix on grids that are no larger than its kernel.
_FEW_CELLS = 49
# The dense form of a 3 x 3 convolution is built anew at each step, which a wider one would not repay.
_MOST_DENSE_CHANNELS = 192
# Narrower attention heads are padded to this width, for sequences of more than _FEW_TOKENS.
_LEAST_HEAD = 16
_FEW_TOKENS = 32
# Each block rounds the tokens again, so only a shallow transformer keeps them in bf16.
_FEW_BLOCKS = 4


class _Replacement(nn.Module):
    """A block with another's layers, under their names and in their order."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        for name, layer in block.named_children():
            self.add_module(name, layer)


class ClassTokenBlock(_Replacement):
    """A last block that skips the patch tokens' queries and MLP, whose outputs the head never reads."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        attention = self.attn
        batch, tokens, width = x.shape
        normed = self.norm1(x)
        weight = attention.qkv.weight
        bias = attention.qkv.bias
        query = F.linear(normed[:, 0], weight[:width], bias[:width]).view(batch, attention.num_heads, 1, -1)
        keys_values = F.linear(normed, weight[width:], bias[width:]).view(batch, tokens, 2, attention.num_heads, -1)
        keys, values = (part.transpose(1, 2) for part in keys_values.unbind(2))
        mixed = F.scaled_dot_product_attention(query, keys, values).reshape(batch, 1, width)
        token = x[:, :1] + self.drop_path1(self.ls1(attention.proj_drop(attention.proj(mixed))))
        return token + self.drop_path2(self.ls2(self.mlp(self.norm2(token))))


class PaddedAttention(_Replacement):
    """The CPU's fused kernel is slow on heads of under 16 channels, so zeros fill them up."""

    def __init__(self, plain: Any) -> None:
        super().__init__(plain)
        self.num_heads = plain.num_heads
        self.head_dim = plain.head_dim

    def forward(self: Any, x: torch.Tensor, **options: Any) -> torch.Tensor:
        heads = self.qkv(x).unflatten(2, (3, self.num_heads, self.head_dim))
        if x.device.type == "cpu" and x.shape[1] > _FEW_TOKENS:
            heads = F.pad(heads, (0, _LEAST_HEAD - self.head_dim))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(queries, keys, values, scale=self.head_dim**-0.5, **options)
        return self.proj_drop(self.proj(mixed[..., : self.head_dim].transpose(1, 2).flatten(2)))


class BiasedAttention(_Replacement):
    """No fused kernel of the CPU gives a bias its gradient, and torch's fallback checks and copies more than this."""

    def __init__(self, plain: Any) -> None:
        super().__init__(plain)
        self.num_heads = plain.num_heads
        self.head_dim = plain.head_dim

    def forward(self: Any, x: torch.Tensor, **options: Any) -> torch.Tensor:
        heads = self.qkv(x).unflatten(2, (3, self.num_heads, self.head_dim))
        # Splitting before transposing leaves the gradients in the layout that `qkv` needs.
        queries, keys, values = (part.transpose(1, 2) for part in heads.unbind(2))
        bias = self.relative_bias()
        if x.device.type == "cpu":
            logits = torch.add(bias.to(heads.dtype), queries @ keys.mT, alpha=self.head_dim**-0.5)
            mixed = logits.softmax(dim=3) @ values
        else:
            mixed = F.scaled_dot_product_attention(queries, keys, values, attn_mask=bias)
        return self.proj_drop(self.proj(mixed.transpose(1, 2).flatten(2)))


class FastConv(StdConv2d):
    """A standardised convolution that spares the CPU's kernels what they do badly."""

    def __init__(self, plain: StdConv2d, channels_last: bool) -> None:
        shape = {name: getattr(plain, name) for name in ("kernel_size", "stride", "padding", "dilation", "eps")}
        with torch.device("meta"):
            super().__init__(plain.in_channels, plain.out_channels, **shape)
        self.weight = plain.weight
        self.channels_last = channels_last

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu":
            return super().forward(x)
        weight = self.standardised()
        if self.kernel_size != (1, 1):
            x = x.contiguous(memory_format=torch.channels_last) if self.channels_last else x
            return F.conv2d(x, weight, None, self.stride, self.padding, self.dilation)
        # The kernel for a strided 1 x 1 convolution is up to three times slower than dropping the pixels first.
        return self.pointwise(self.strided(x), weight)

    def standardised(self) -> torch.Tensor:
        return F.layer_norm(self.weight, self.weight.shape[1:], eps=self.eps)

    def strided(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, :, :: self.stride[0], :: self.stride[1]]

    def pointwise(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if self.channels_last:
            # A 1 x 1 convolution is then one large matrix product.
            return F.linear(x.permute(0, 2, 3, 1).contiguous(), weight.flatten(1)).permute(0, 3, 1, 2)
        if weight.numel() > _NARROW_WEIGHTS:
            return F.conv2d(x, weight)
        # With few channels, the convolution's kernel mostly reorders memory.
        return torch.bmm(weight.flatten(1).expand(len(x), -1, -1), x.flatten(2)).unflatten(2, x.shape[2:])


class JoinedBottleneck(_Replacement):
    """A block that projects its shortcut. That and its last convolution are one product, of their joined inputs."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        last = self.conv3
        projection = self.downsample.conv
        normed = self.norm1(x)
        inner = self.norm3(self.conv2(self.norm2(self.conv1(normed))))
        if x.device.type != "cpu":
            return last(inner) + projection(normed)
        inputs = torch.cat([inner, projection.strided(normed)], 1)
        return last.pointwise(inputs, torch.cat([last.standardised(), projection.standardised()], 1))


@cache
@torch.inference_mode(False)
def _taps(kernel: int, height: int, width: int) -> torch.Tensor:
    """Return which of a kernel's taps takes each cell to each other, as [taps, cells * cells] of zeros and ones."""
    impulses = torch.eye(height * width).view(-1, 1, height, width)
    return F.unfold(impulses, kernel, padding=kernel // 2).transpose(0, 1).flatten(1)


class DepthwiseConv(nn.Conv2d):
    """On a small grid a wide kernel lies mostly on padding, and one matrix for each channel is quicker on a CPU."""

    def __init__(self, plain: nn.Conv2d) -> None:
        channels = plain.in_channels
        kernel = plain.kernel_size[0]
        super().__init__(channels, channels, kernel, padding=kernel // 2, groups=channels, device="meta")
        self.weight = plain.weight
        self.bias = plain.bias

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        _, channels, height, width = x.shape
        cells = height * width
        if x.device.type != "cpu" or cells > _FEW_CELLS:
            return super().forward(x)
        taps = _taps(self.kernel_size[0], height, width).to(self.weight.dtype)
        matrices = (self.weight.flatten(1) @ taps).view(channels, cells, cells)
        mixed = torch.baddbmm(self.bias[:, None, None], x.transpose(0, 1).contiguous().flatten(2), matrices)
        return mixed.transpose(0, 1).unflatten(2, (height, width))


class LastStageConv(nn.Conv2d):
    """On a grid of 2 x 2 cells a 3 x 3 kernel lies mostly on padding, and one dense product is quicker on a CPU."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__(plain.in_channels, plain.out_channels, 3, padding=1, bias=False, device="meta")
        self.weight = plain.weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu" or x.shape[2:] != (2, 2):
            return super().forward(x)
        taps = _taps(3, 2, 2).to(self.weight.dtype).view(9, 4, 4)
        matrix = torch.einsum("tab,oit->boai", taps, self.weight.flatten(2)).reshape(4 * self.out_channels, -1)
        mixed = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix)
        return mixed.unflatten(1, (2, 2, -1)).permute(0, 3, 1, 2)


@cache
@torch.inference_mode(False)
def _halving_windows() -> torch.Tensor:
    """Return a 4 x 4 grid's cells under each 3 x 3 window at a stride of 2. They count from 1, and 0 is the padding."""
    cells = torch.arange(1.0, 17).view(1, 4, 4)
    return F.unfold(cells, 3, padding=1, stride=2).T.flatten().long()


class LastHalvingConv(nn.Conv2d):
    """The CPU's kernel is slow at the gradients of a 3 x 3 convolution that halves a grid of 4 x 4 cells."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__(plain.in_channels, plain.out_channels, 3, stride=2, padding=1, bias=False, device="meta")
        self.weight = plain.weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu" or x.shape[2:] != (4, 4):
            return super().forward(x)
        cells = F.pad(x.permute(0, 2, 3, 1).flatten(1, 2), (0, 0, 1, 0))
        windows = cells.index_select(1, _halving_windows()).view(len(x), 2, 2, -1)
        return F.linear(windows, self.weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


class ResNetHead(_Replacement):
    """A head whose gradient has its channels last, as the blocks' outputs have. GELU's is far slower if they differ."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        # This pooling's gradient takes the layout of its input. With a window of one cell it does nothing else.
        window = x.shape[2:] if hasattr(self, "pool") else 1
        return self.fc(self.drop(F.avg_pool2d(x, window).flatten(1)))


def _with_channels_last(layer: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """A convolution's output has the layout of its input, and so then has every sum of the blocks after it."""
    (images,) = inputs
    return images.contiguous(memory_format=torch.channels_last) if images.is_cpu else images


def _in_autocast_precision(layer: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """Adding the positions makes the tokens fp32, and every block would then convert them back and forth."""
    (tokens,) = inputs
    return tokens.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else tokens


def _is_centred(layer: Any, kernel: int, stride: int = 1) -> bool:
    """Tell a plain convolution with this square kernel and stride, whose zero padding centres it on its cells."""
    if type(layer) is not nn.Conv2d:
        return False
    geometry = layer.kernel_size, layer.padding, layer.stride, layer.dilation, layer.padding_mode
    return geometry == ((kernel, kernel), (kernel // 2, kernel // 2), (stride, stride), (1, 1), "zeros")


def _is_narrow_three_by_three(layer: Any) -> bool:
    if not _is_centred(layer, 3) or layer.groups > 1 or layer.bias is not None:
        return False
    return max(layer.in_channels, layer.out_channels) <= _MOST_DENSE_CHANNELS


def _is_halving_three_by_three(layer: Any) -> bool:
    return _is_centred(layer, 3, stride=2) and layer.groups == 1 and layer.bias is None


def _is_plain_depthwise(layer: Any) -> bool:
    if not _is_centred(layer, 7) or layer.bias is None:
        return False
    return layer.groups == layer.in_channels == layer.out_channels > 1


def _can_join(block: Any) -> bool:
    if type(block) is not PreActBottleneck or type(block.downsample) is not DownsampleConv:
        return False
    convolutions = (block.conv3, block.downsample.conv)
    are_narrow = all(isinstance(layer, FastConv) and not layer.channels_last for layer in convolutions)
    return are_narrow and isinstance(block.drop_path, nn.Identity) and isinstance(block.downsample.norm, nn.Identity)


def _is_plain_conv(layer: Any) -> bool:
    return type(layer) is StdConv2d and layer.groups == 1 and layer.bias is None


def _is_plain_block(block: Any) -> bool:
    """Tell a standard block from the variants that some of timm's named models have."""
    attention = getattr(block, "attn", None)
    if type(block) is not Block or not attention or attention.qkv.bias is None or attention.attn_drop.p:
        return False
    working = {name for name, part in attention.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
    return working == {"qkv", "proj"}


def _replace(network: nn.Module, matches: Callable[[Any], bool], build: Callable[[Any], nn.Module]) -> None:
    for name, layer in list(network.named_modules()):
        if matches(layer):
            network.set_submodule(name, build(layer))


def _channels_last_entry(network: nn.Module) -> nn.Module | None:
    """Return the layer that takes the images, if the layers after it want their channels last."""
    embedding = getattr(network, "patch_embed", None)
    if type(network) in (VisionTransformer, MlpMixer, SwinTransformer) and type(embedding) is PatchEmbed:
        # Joining a class token to the patches puts their channels last anyway.
        return None if getattr(network, "has_class_token", False) else embedding.proj
    body: Any = getattr(embedding, "backbone", network)
    blocks = [layer for layer in body.modules() if isinstance(layer, ResidualBlock)]
    return body.stem if blocks and blocks[0].channels_last else None


def speed_up(network: nn.Module) -> nn.Module:
    """Put the fast layers into a network from `build_model`, in place. Only its logits keep their meaning."""
    if type(network) is VisionTransformer and network.global_pool == "token":
        _replace(network, lambda layer: layer is network.blocks[-1] and _is_plain_block(layer), ClassTokenBlock)
    if type(network) is VisionTransformer:
        attentions: list[Any] = [block.attn for block in network.blocks if _is_plain_block(block)]
        _replace(network, lambda layer: layer in attentions and layer.head_dim < _LEAST_HEAD, PaddedAttention)
        _replace(network, lambda layer: hasattr(layer, "relative_bias"), BiasedAttention)
        if 0 < len(network.blocks) <= _FEW_BLOCKS:
            network.blocks[0].register_forward_pre_hook(_in_autocast_precision)
    if (entry := _channels_last_entry(network)) is not None:
        entry.register_forward_pre_hook(_with_channels_last)
    convolutions: list[Any] = list(filter(_is_plain_conv, network.modules()))
    # With channels last, the CPU's group norm is up to four times slower, which only wide convolutions make up for.
    wide = all(layer.out_channels >= _WIDE_CHANNELS for layer in convolutions)
    _replace(network, _is_plain_conv, partial(FastConv, channels_last=wide))
    _replace(network, _can_join, JoinedBottleneck)
    _replace(network, _is_plain_depthwise, DepthwiseConv)
    _replace(network, _is_narrow_three_by_three, LastStageConv)
    _replace(network, _is_halving_three_by_three, LastHalvingConv)
    if type(network) is nn.Sequential and any(isinstance(layer, ResidualBlock) for layer in network.modules()):
        _replace(network, lambda layer: layer is network[-1], ResNetHead)
    return network.train(network.training)
