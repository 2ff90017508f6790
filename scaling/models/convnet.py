"""Stages of 3 x 3 convolutions at any width and depth: the ResNet family's network, and a hybrid's first part."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import TYPE_CHECKING

import torch
from timm.layers import DropPath
from torch import nn

if TYPE_CHECKING:
    from scaling.study.run import Architecture

# As in He et al., a bottleneck's output is four times as wide as its 3 x 3 convolution.
_BOTTLENECK_EXPANSION = 4


def _normed_conv(inputs: int, outputs: int, kernel: int, stride: int, norm: str, *, max_pool: bool) -> nn.Sequential:
    """Return a convolution and its norm. With `max_pool`, pooling takes the place of the convolution's stride."""
    pools = stride > 1 and max_pool
    layers = nn.Sequential(nn.Conv2d(inputs, outputs, kernel, 1 if pools else stride, kernel // 2, bias=False))
    if pools:
        layers.append(nn.MaxPool2d(stride, ceil_mode=True))
    if norm == "batch":
        return layers.append(nn.BatchNorm2d(outputs))
    # 32 groups, or in a narrow layer as many as leave each group two channels.
    return layers.append(nn.GroupNorm(math.gcd(32, outputs // 2), outputs))


class ResidualBlock(nn.Module):
    """He et al.'s basic block, or their bottleneck, with a projection wherever the shape changes."""

    def __init__(
        self, inputs: int, width: int, stride: int, shape: Architecture, stochastic_depth: float, *, max_pool: bool
    ) -> None:
        super().__init__()
        # Each convolution's input channels, output channels, kernel and stride.
        if shape.block == "basic":
            self.channels = width
            convolutions = [(inputs, width, 3, stride), (width, width, 3, 1)]
        else:
            self.channels = _BOTTLENECK_EXPANSION * width
            convolutions = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.channels, 1, 1)]
        self.channels_last = shape.norm == "batch"
        self.branch = nn.Sequential()
        for convolution in convolutions:
            self.branch.extend([_normed_conv(*convolution, shape.norm, max_pool=max_pool), nn.GELU()])
        # DropPath replaces the last activation, which `forward` applies after the sum.
        self.branch[-1] = DropPath(stochastic_depth)
        self.shortcut = nn.Sequential()
        if stride > 1:
            pool = nn.MaxPool2d if max_pool else nn.AvgPool2d
            self.shortcut.append(pool(stride, ceil_mode=True))
        if inputs != self.channels:
            self.shortcut.append(_normed_conv(inputs, self.channels, 1, 1, shape.norm, max_pool=max_pool))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Pooling and batch norm are several times quicker with the channels last, and group norm is slower.
        x = x.contiguous(memory_format=torch.channels_last) if self.channels_last else x
        return nn.functional.gelu(self.branch(x) + self.shortcut(x))


def convolutional_body(shape: Architecture, stochastic_depth: float) -> tuple[nn.Sequential, int, int]:
    """Return a stem that cuts the image into patches and the blocks after it, with their last channels and grid."""
    stem_stride = shape.stem_stride or 1
    channels = shape.conv_width
    stem_grid = shape.image_size // stem_stride
    activation = nn.Identity() if shape.linear_stem else nn.GELU()
    stem = nn.Sequential(nn.Conv2d(3, channels, stem_stride, stem_stride), activation)
    # Only the first block of a stage has its stride.
    layout = [
        (width, stride if index == 0 else 1) for width, count, stride in shape.conv_stages for index in range(count)
    ]
    blocks = nn.Sequential()
    grid = stem_grid
    for index, (width, stride) in enumerate(layout):
        # "mixed" pools for the first halving, and strides after it.
        max_pool = shape.downsample == "max_pool" or (shape.downsample == "mixed" and grid == stem_grid)
        drop_rate = stochastic_depth * index / max(1, len(layout) - 1)
        block = ResidualBlock(channels, width, stride, shape, drop_rate, max_pool=max_pool)
        blocks.append(block)
        channels = block.channels
        grid = math.ceil(grid / stride)
    return nn.Sequential(OrderedDict(stem=stem, blocks=blocks)), channels, grid
