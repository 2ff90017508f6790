"""DeiT's augmentation (Touvron et al. 2021): RandAugment, random erasing, and Mixup or CutMix.

The operations are torchvision's. They are chosen here, by keyed draws, since the libraries' own classes draw from
a global generator and give a whole batch the same choice.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.special import betaincinv
from torchvision.transforms.v2 import InterpolationMode, functional as ops

from scaling.data.keyed_random import Draws
from scaling.data.transforms.framing import to_device

# DeiT's settings. RandAugment has a magnitude of 9 in 10, and two layers that each apply half of the time.
_LEVEL = 0.9
_LAYERS = 2
_CHANCE_OF_LAYER = 0.5
_MIXUP_ALPHA = 0.8
_CUTMIX_ALPHA = 1.0
_CHANCE_OF_CUTMIX = 0.5
_CHANCE_OF_ERASING = 0.25
_MIN_ERASED_AREA = 0.02
_MAX_ERASED_AREA = 1 / 3
_MIN_ERASED_ASPECT = 0.3


def _affine(
    pixels: torch.Tensor, angle: float = 0, shift: tuple[float, float] = (0, 0), shear: tuple[float, float] = (0, 0)
) -> torch.Tensor:
    shift_pixels = [share * pixels.shape[-1] for share in shift]
    degrees = np.degrees(np.arctan(shear)).tolist()
    return ops.affine(pixels, angle, shift_pixels, 1.0, degrees, InterpolationMode.BILINEAR, fill=[128.0])


def _solarize_add(pixels: torch.Tensor) -> torch.Tensor:
    return torch.where(pixels < 128, pixels + int(110 * _LEVEL), pixels)


def _operations(sign: int) -> list[Callable[[torch.Tensor], torch.Tensor]]:
    """Return the fifteen operations of timm's `rand-m9-inc1`, with `sign` as the direction of each."""
    level = sign * _LEVEL
    enhancers = (ops.adjust_saturation, ops.adjust_contrast, ops.adjust_brightness, ops.adjust_sharpness)
    return [
        ops.autocontrast,
        ops.equalize,
        ops.invert,
        _solarize_add,
        partial(ops.posterize, bits=4 - int(4 * _LEVEL)),
        partial(ops.solarize, threshold=256 - int(256 * _LEVEL)),
        *(lambda pixels, enhance=enhance: enhance(pixels, 1 + 0.9 * level) for enhance in enhancers),
        partial(_affine, angle=30 * level),
        partial(_affine, shear=(0.3 * level, 0)),
        partial(_affine, shear=(0, 0.3 * level)),
        partial(_affine, shift=(0.45 * level, 0)),
        partial(_affine, shift=(0, 0.45 * level)),
    ]


_OPERATIONS = _operations(1) + _operations(-1)


def rand_augment(pixels: torch.Tensor, draws: Draws) -> torch.Tensor:
    """Give each uint8 image its own operations, applying each operation to all its images at once."""
    pixels = pixels.clone()
    for shares in draws.uniform("rand augment", _LAYERS):
        # A number beyond the last operation means that this layer leaves the image alone.
        numbers = (shares / _CHANCE_OF_LAYER * len(_OPERATIONS)).astype(int)
        for number in np.unique(numbers[numbers < len(_OPERATIONS)]):
            members = to_device(np.flatnonzero(numbers == number), pixels)
            pixels[members] = _OPERATIONS[number](pixels[members])
    return pixels


def _box_masks(
    images: torch.Tensor, top: np.ndarray, left: np.ndarray, height: np.ndarray, width: np.ndarray
) -> torch.Tensor:
    """Return [images, 1, size, size] masks, for boxes given as shares of the side."""
    pixel_centres = (np.arange(images.shape[-1]) + 0.5) / images.shape[-1]
    rows = to_device((pixel_centres >= top[:, None]) & (pixel_centres < (top + height)[:, None]), images)
    columns = to_device((pixel_centres >= left[:, None]) & (pixel_centres < (left + width)[:, None]), images)
    return rows[:, None, :, None] & columns[:, None, None, :]


def erase(images: torch.Tensor, draws: Draws) -> torch.Tensor:
    """Cover 2% to a third of an image with one random colour, in a random quarter of the images."""
    chance, area, aspect, down, across, *colour = draws.uniform("erase", 8)
    area = _MIN_ERASED_AREA + area * (_MAX_ERASED_AREA - _MIN_ERASED_AREA)
    area = np.where(chance < _CHANCE_OF_ERASING, area, 0)
    # Log-uniform from the smallest aspect ratio to its inverse.
    aspect = _MIN_ERASED_ASPECT ** (1 - 2 * aspect)
    height = np.sqrt(area * aspect).clip(max=1)
    width = np.sqrt(area / aspect).clip(max=1)
    fill = to_device(2 * np.transpose(colour) - 1, images, images.dtype)[:, :, None, None]
    return torch.where(_box_masks(images, down * (1 - height), across * (1 - width), height, width), fill, images)


def _neighbours(images: torch.Tensor) -> torch.Tensor:
    """Return the index of the image that each is mixed with. Neighbours are always on the same device."""
    # XOR with 1 swaps 0 with 1, 2 with 3, and so on. The last of an odd number is its own neighbour.
    return to_device(np.minimum(np.arange(len(images)) ^ 1, len(images) - 1), images)


def mixup(images: torch.Tensor, targets: torch.Tensor, draws: Draws, alpha: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Blend each image with its neighbour, whose share is drawn from Beta(alpha, alpha) and is the smaller one."""
    # `betaincinv` is Beta's quantile function, so a draw below 1/2 gives a share below 1/2.
    shares = to_device(betaincinv(alpha, alpha, draws.uniform("mixup")[0] / 2), images, images.dtype)
    partners = _neighbours(images)
    return images.lerp(images[partners], shares[:, None, None, None]), targets.lerp(targets[partners], shares[:, None])


def mix(images: torch.Tensor, targets: torch.Tensor, draws: Draws) -> tuple[torch.Tensor, torch.Tensor]:
    """Mix each image with its neighbour, by Mixup or CutMix."""
    choice, share, down, across = draws.uniform("mix", 4)
    is_cutmix = choice < _CHANCE_OF_CUTMIX
    alpha = np.where(is_cutmix, _CUTMIX_ALPHA, _MIXUP_ALPHA)
    share = betaincinv(alpha, alpha, share)
    # CutMix takes the neighbour's share as a square, and Mixup takes it evenly from every pixel.
    side = np.sqrt(share) * is_cutmix
    partner_weights = _box_masks(images, down - side / 2, across - side / 2, side, side).to(images.dtype)
    partner_weights += to_device(share * ~is_cutmix, images, images.dtype)[:, None, None, None]
    partners = _neighbours(images)
    partner_shares = partner_weights.mean(dim=(2, 3))
    return images.lerp(images[partners], partner_weights), targets.lerp(targets[partners], partner_shares)
