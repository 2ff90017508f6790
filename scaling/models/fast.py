"""Faster ways to compute the same function. They change no weights, no names in a state dict, and no FLOP count."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import StdConv2d
from timm.models.resnetv2 import DownsampleConv, PreActBottleneck
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

_NARROW_WEIGHTS, _WIDE_CHANNELS = 4096, 64


class _ClassTokenBlock(Block):
    """A last block that skips the patch tokens' queries and MLP, whose outputs the head never reads."""

    def forward(self, x: torch.Tensor, attn_mask: torch.Tensor | None = None, is_causal: bool = False) -> torch.Tensor:
        attention: Any = self.attn
        batch, tokens, width = x.shape
        normed, weight, bias = self.norm1(x), attention.qkv.weight, attention.qkv.bias
        query = F.linear(normed[:, 0], weight[:width], bias[:width]).view(batch, attention.num_heads, 1, -1)
        keys_values = F.linear(normed, weight[width:], bias[width:]).view(batch, tokens, 2, attention.num_heads, -1)
        keys, values = (part.transpose(1, 2) for part in keys_values.unbind(2))
        mixed = F.scaled_dot_product_attention(query, keys, values).reshape(batch, 1, width)
        token = x[:, :1] + self.drop_path1(self.ls1(attention.proj_drop(attention.proj(mixed))))
        return token + self.drop_path2(self.ls2(self.mlp(self.norm2(token))))


class _ChannelsFirstConv(StdConv2d):
    """A standardised convolution that spares the CPU's kernels what they do badly."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu":
            return super().forward(x)
        weight = self.standardised()
        if self.kernel_size != (1, 1):
            return F.conv2d(self._laid_out(x), weight, None, self.stride, self.padding, self.dilation)
        # The kernel for a strided 1 x 1 convolution is up to three times slower than dropping the pixels first.
        return self.pointwise(self.strided(x), weight)

    def standardised(self) -> torch.Tensor:
        return F.layer_norm(self.weight, self.weight.shape[1:], eps=self.eps)

    def strided(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, :, :: self.stride[0], :: self.stride[1]]

    def _laid_out(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def pointwise(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if weight.numel() > _NARROW_WEIGHTS:
            return F.conv2d(x, weight)
        # With few channels, the convolution's kernel mostly reorders memory.
        return torch.bmm(weight.flatten(1).expand(len(x), -1, -1), x.flatten(2)).unflatten(2, x.shape[2:])


class _ChannelsLastConv(_ChannelsFirstConv):
    """The same with channels last, where a 1 x 1 convolution is one large matrix product."""

    def _laid_out(self, x: torch.Tensor) -> torch.Tensor:
        return x.contiguous(memory_format=torch.channels_last)

    def pointwise(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return F.linear(x.permute(0, 2, 3, 1).contiguous(), weight.flatten(1)).permute(0, 3, 1, 2)


class _JoinedBottleneck(PreActBottleneck):
    """A block that projects its shortcut. That and its last convolution are one product, of their joined inputs."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu":
            return super().forward(x)
        last: Any = self.conv3
        projection: Any = self.get_submodule("downsample.conv")
        normed = self.norm1(x)
        inputs = [self.norm3(self.conv2(self.norm2(self.conv1(normed)))), projection.strided(normed)]
        return last.pointwise(torch.cat(inputs, 1), torch.cat([last.standardised(), projection.standardised()], 1))


def _can_join(block: Any) -> bool:
    if type(block) is not PreActBottleneck or type(block.downsample) is not DownsampleConv:
        return False
    convolutions, others = (block.conv3, block.downsample.conv), (block.drop_path, block.downsample.norm)
    narrow = all(type(layer) is _ChannelsFirstConv for layer in convolutions)
    return narrow and all(isinstance(layer, nn.Identity) for layer in others)


def _is_plain_conv(layer: Any) -> bool:
    return type(layer) is StdConv2d and layer.groups == 1 and layer.bias is None


def _is_plain_block(block: Any) -> bool:
    """Tell a standard block from the variants that some of timm's named models have."""
    attention = getattr(block, "attn", None)
    if type(block) is not Block or not attention or attention.qkv.bias is None or attention.attn_drop.p:
        return False
    working = {name for name, part in attention.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
    return working == {"qkv", "proj"}


def speed_up(network: nn.Module) -> nn.Module:
    """Switch a network from `build_model` to its fast paths, in place. Only its logits keep their meaning."""
    if (
        isinstance(network, VisionTransformer)
        and network.global_pool == "token"
        and _is_plain_block(network.blocks[-1])
    ):
        network.blocks[-1].__class__ = _ClassTokenBlock
    convolutions: list[Any] = list(filter(_is_plain_conv, network.modules()))
    # With channels last, the CPU's group norm is up to four times slower, which only wide convolutions make up for.
    wide = all(layer.out_channels >= _WIDE_CHANNELS for layer in convolutions)
    for layer in convolutions:
        layer.__class__ = _ChannelsLastConv if wide else _ChannelsFirstConv
    for block in filter(_can_join, network.modules()):
        block.__class__ = _JoinedBottleneck
    return network
