"""Faster ways to compute the same function. They change no weights, no names in a state dict, and no FLOP count."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import StdConv2d
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

_NARROW_WEIGHTS = 4096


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


class _NarrowPointwise(StdConv2d):
    """A 1 x 1 convolution as a matrix product. With few channels, the CPU's kernel mostly reorders memory."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu":
            return super().forward(x)
        weight = F.layer_norm(self.weight.flatten(1), [self.in_channels], eps=self.eps)
        x = x[:, :, :: self.stride[0], :: self.stride[1]]
        return torch.bmm(weight.expand(len(x), -1, -1), x.flatten(2)).unflatten(2, x.shape[2:])


def _is_narrow_pointwise(layer: Any) -> bool:
    is_pointwise = type(layer) is StdConv2d and layer.kernel_size == (1, 1) and layer.groups == 1 and layer.bias is None
    return is_pointwise and layer.weight.numel() <= _NARROW_WEIGHTS


def _is_plain(block: Any) -> bool:
    """Tell a standard block from the variants that some of timm's named models have."""
    attention = getattr(block, "attn", None)
    if type(block) is not Block or not attention or attention.qkv.bias is None or attention.attn_drop.p:
        return False
    working = {name for name, part in attention.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
    return working == {"qkv", "proj"}


def speed_up(network: nn.Module) -> nn.Module:
    """Switch a network from `build_model` to its fast paths, in place. Only its logits keep their meaning."""
    if isinstance(network, VisionTransformer) and network.global_pool == "token" and _is_plain(network.blocks[-1]):
        network.blocks[-1].__class__ = _ClassTokenBlock
    for layer in filter(_is_narrow_pointwise, network.modules()):
        layer.__class__ = _NarrowPointwise
    return network
