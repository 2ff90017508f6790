"""Which part of each image a model sees, and at what size."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torchvision.ops import roi_align

from scaling.data.keyed_random import Draws
from scaling.data.transforms.boxes import central_sides, placed
from scaling.data.transforms.resizing import central_part

# Images up to this side are packed as raw pixels, and augmented by shifts in place of crops.
SMALL_IMAGE = 64
# The paper scores the central 224 px of an image resized to 256.
CENTRAL_SHARE = 224 / 256
# Inception's crop: the ranges of its share of the area and of its aspect ratio, and its tries to fit in the image.
_AREA_RANGE = (0.05, 1.0)
_ASPECT_RANGE = (3 / 4, 4 / 3)
_ATTEMPTS = 10
# The mild crop is BiT's (Kolesnikov et al. 2020): 128 px of 160 from an image under 96 x 96 px, and else 480 of 512.
_MILD_SMALL_AREA = 96 * 96
_MILD_SMALL_SHARE = 128 / 160
_MILD_SHARE = 480 / 512


def packed_side(image_size: int) -> int:
    """Return the side at which JPEGs are packed, so that the central 7/8 that evaluation takes is `image_size`."""
    # The whole frame is packed, and not just its centre, since random crops need it.
    return math.ceil(image_size / CENTRAL_SHARE)


def to_device(values: np.ndarray, like: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Copy a small array to where a batch is, on CUDA without waiting for the device."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if like.is_cuda:
        return tensor.pin_memory().to(like.device, non_blocking=True)
    # Only CUDA keeps the source alive until it is read. On Apple's GPUs an unawaited copy of a temporary array reads
    # freed memory (pytorch issues 139550 and 189690).
    return tensor.to(like.device)


@dataclass(frozen=True)
class Framing:
    """How to crop each image, before it is resized to `size` x `size`.

    Without `draws`, the crop is a central square whose side is the share `keep` of the image's short side.
    With `draws`, the crop is random: Inception's, or BiT's if `mild` is set.
    With `squash`, a central or mild crop keeps the image's own proportions, which the resizing then distorts.
    With `decode_later`, random crops of image files are loaded as `Crops`, which decode on reaching their device.
    """

    size: int
    keep: float = 1.0
    draws: Draws | None = None
    squash: bool = False
    bicubic: bool = False
    decode_later: bool = False
    mild: bool = False

    def boxes(self, widths: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Return [images, 4] boxes: left, top, right, bottom."""
        if self.draws is None:
            return placed(widths, heights, *central_sides(widths, heights, self.keep, self.squash))
        if self.mild:
            share = np.where(widths * heights < _MILD_SMALL_AREA, _MILD_SMALL_SHARE, _MILD_SHARE)
            width, height = central_sides(widths, heights, 1.0, self.squash)
            return placed(widths, heights, width * share, height * share, *self.draws.uniform("crop place", 2))
        # Inception's crop. The arrays down to `fits` are [attempts, images].
        area = widths * heights * np.interp(self.draws.uniform("crop area", _ATTEMPTS), (0, 1), _AREA_RANGE)
        aspect = np.exp(np.interp(self.draws.uniform("crop aspect", _ATTEMPTS), (0, 1), np.log(_ASPECT_RANGE)))
        tried_widths = np.sqrt(area * aspect)
        tried_heights = np.sqrt(area / aspect)
        fits = (tried_widths <= widths) & (tried_heights <= heights)
        # Each image takes its first attempt that fits, or else a square.
        first_fit = (fits.argmax(axis=0), np.arange(len(widths)))
        square_side = np.minimum(widths, heights) * self.keep
        width = np.where(fits[first_fit], tried_widths[first_fit], square_side)
        height = np.where(fits[first_fit], tried_heights[first_fit], square_side)
        return placed(widths, heights, width, height, *self.draws.uniform("crop place", 2))

    def apply(self, pixels: torch.Tensor) -> torch.Tensor:
        """Frame uint8 [images, height, width] or [images, height, width, 3] as uint8 [images, 3, size, size]."""
        images = pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2)
        count, _, height, width = images.shape
        if self.draws is not None:
            boxes = self.boxes(np.full(count, width), np.full(count, height))
            regions = to_device(np.column_stack([np.arange(count), boxes]), images, torch.float32)
            images = roi_align(images.float(), regions, self.size, aligned=True).round().byte()
        else:
            images = central_part(images, self.size, self.keep, self.squash, self.bicubic)
        return images.expand(-1, 3, -1, -1)


# For `Split.load` on raw pixels or synthetic scenes, which are framed only when they are rendered.
UNUSED_FRAMING = Framing(0)
