"""Stages of 3 x 3 convolutions at any width and depth: the ResNet's recipe, and the hybrid's trunk."""

import math
from collections import OrderedDict

import torch
from timm.layers import DropPath
from torch import nn

from scaling.study.run import Architecture

_BOTTLENECK_EXPANSION = 4


def _normed_conv(before: int, after: int, kernel: int, stride: int, shape: Architecture) -> nn.Sequential:
    pools = stride > 1 and shape.downsample == "max_pool"
    layers = nn.Sequential(nn.Conv2d(before, after, kernel, 1 if pools else stride, kernel // 2, bias=False))
    if pools:
        layers.append(nn.MaxPool2d(stride, ceil_mode=True))
    norm = nn.BatchNorm2d(after) if shape.norm == "batch" else nn.GroupNorm(math.gcd(32, after // 2), after)
    return layers.append(norm)


class ResidualBlock(nn.Module):
    """He et al.'s basic block, or their bottleneck, with a projection wherever the shape changes."""

    def __init__(self, before: int, width: int, stride: int, shape: Architecture, stochastic_depth: float) -> None:
        super().__init__()
        if shape.block == "basic":
            self.channels = width
            layers = [(before, width, 3, stride), (width, width, 3, 1)]
        else:
            self.channels = _BOTTLENECK_EXPANSION * width
            layers = [(before, width, 1, 1), (width, width, 3, stride), (width, self.channels, 1, 1)]
        self.channels_last = shape.norm == "batch"
        self.branch = nn.Sequential()
        for layer in layers:
            self.branch.extend([_normed_conv(*layer, shape), nn.GELU()])
        self.branch[-1] = DropPath(stochastic_depth)
        self.shortcut = nn.Sequential()
        if stride > 1:
            pool = nn.MaxPool2d if shape.downsample == "max_pool" else nn.AvgPool2d
            self.shortcut.append(pool(stride, ceil_mode=True))
        if before != self.channels:
            self.shortcut.append(_normed_conv(before, self.channels, 1, 1, shape))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Pooling and batch norm are several times quicker with the channels last, and group norm is slower.
        x = x.contiguous(memory_format=torch.channels_last) if self.channels_last else x
        return nn.functional.gelu(self.branch(x) + self.shortcut(x))


def convolutional_trunk(shape: Architecture, stochastic_depth: float) -> tuple[nn.Sequential, int, int]:
    """Return a stem that cuts the image into patches and the blocks after it, with their last channels and grid."""
    stride = shape.stem_stride or 1
    channels = shape.conv_width
    grid = shape.image_size // stride
    stem = nn.Sequential(nn.Conv2d(3, channels, stride, stride), nn.Identity() if shape.linear_stem else nn.GELU())
    layout = [(width, 1 if at else first) for width, count, first in shape.conv_stages for at in range(count)]
    blocks = nn.Sequential()
    block_shape = shape
    for at, (width, stride) in enumerate(layout):
        if shape.downsample == "mixed":
            has_halved = grid < shape.image_size // (shape.stem_stride or 1)
            block_shape = shape.model_copy(update={"downsample": "stride" if has_halved else "max_pool"})
        block = ResidualBlock(channels, width, stride, block_shape, stochastic_depth * at / max(1, len(layout) - 1))
        blocks.append(block)
        channels = block.channels
        grid = math.ceil(grid / stride)
    return nn.Sequential(OrderedDict(stem=stem, blocks=blocks)), channels, grid
