"""The central part of a batch of raw pixels, at a model's size and in its range."""

import torch
import torch.nn.functional as F
from torchvision.transforms.v2.functional import center_crop

from scaling.data.transforms.boxes import scaled_size


def central_part(images: torch.Tensor, size: int, keep: float, squash: bool, bicubic: bool) -> torch.Tensor:
    """Turn uint8 [images, channels, height, width] into uint8 [images, channels, size, size]."""
    height, width = images.shape[2:]
    if keep == 1 and height == width == size:
        return images
    scaled = scaled_size(width, height, size, keep, squash)[::-1]
    resized = F.interpolate(images.float(), scaled, mode="bicubic" if bicubic else "bilinear", antialias=True)
    return center_crop(resized, [size]).round().clamp(0, 255).byte()


def normalise(pixels: torch.Tensor) -> torch.Tensor:
    """Map uint8 pixels to [-1, 1]."""
    return pixels.to(torch.float32, memory_format=torch.contiguous_format).mul_(2 / 255).sub_(1)
