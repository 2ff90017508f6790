"""Augmentation of whole batches, on the device, with every draw keyed on the sample's position in the run."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from scaling.data.keyed_random import Draws
from scaling.data.transforms import deit
from scaling.data.transforms.framing import CENTRAL_SHARE, SMALL_IMAGE, Framing, to_device
from scaling.data.transforms.resizing import normalise
from scaling.study.run import Run

_CROPPING = ("crop", "inception", "deit")


def usual_augmentation(image_size: int) -> str:
    """Return what `auto` means. An Inception crop would leave almost nothing of a small image."""
    return "pad_crop" if image_size <= SMALL_IMAGE else "inception"


def evaluation_framing(run: Run) -> Framing:
    """After Inception crops, which enlarge objects, pre-training is scored on the paper's central 224 of 256."""
    shape, zoomed = run.architecture, run.config.augmentation in _CROPPING and not run.config.squash
    return Framing(shape.image_size, CENTRAL_SHARE if zoomed else 1.0, squash=run.config.squash, bicubic=shape.bicubic)


def training_framing(run: Run, draws: Draws, decode_later: bool = False) -> Framing:
    random = draws if run.config.augmentation in _CROPPING else None
    return replace(evaluation_framing(run), keep=1.0, draws=random, decode_later=decode_later and random is not None)


def shift_and_flip(pixels: torch.Tensor, draws: Draws, padding: int) -> torch.Tensor:
    """Pad [images, 3, size, size] with black, crop back at a random place, and mirror half of them."""
    count, channels, size, _ = pixels.shape
    if channels > 1 and pixels.stride(1) == 0:
        # Grey images are one channel seen three times.
        return shift_and_flip(pixels[:, :1], draws, padding).expand(-1, channels, -1, -1)
    if padding:
        down, across = to_device((draws.uniform("shift", 2) * (2 * padding + 1)).astype(np.int64), pixels)
        windows = F.pad(pixels, (padding,) * 4).unfold(2, size, 1).unfold(3, size, 1)
        pixels = windows[torch.arange(count, device=pixels.device), :, down, across]
    # Picking whole images from both versions is several times faster than writing the mirrored ones into place.
    picks = np.arange(count) + count * (draws.uniform("flip")[0] < 0.5)
    return torch.cat([pixels, pixels.flip(3)]).index_select(0, to_device(picks, pixels))


def one_hot(labels: torch.Tensor, classes: int) -> torch.Tensor:
    """Turn [images, labels] class numbers, padded with -1, into [images, classes] zeros and ones."""
    return torch.zeros(len(labels), classes + 1, device=labels.device).scatter_(1, labels + 1, 1.0)[:, 1:]


def moved(augmentation: str, pixels: torch.Tensor, draws: Draws) -> torch.Tensor:
    """Shift and mirror framed uint8 pixels, as far as an augmentation does."""
    if augmentation in ("none", "crop"):
        return pixels
    # An eighth of the side is the customary 4 px of a 32 px image.
    return shift_and_flip(pixels, draws, pixels.shape[-1] // 8 if augmentation == "pad_crop" else 0)


def augment(
    augmentation: str, pixels: torch.Tensor, targets: torch.Tensor, draws: Draws
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return model inputs and targets for framed uint8 pixels."""
    pixels = moved(augmentation, pixels, draws)
    if augmentation == "deit":
        return deit.mix(deit.erase(normalise(deit.rand_augment(pixels, draws)), draws), targets, draws)
    return normalise(pixels), targets
