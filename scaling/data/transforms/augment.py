"""Augmentation of whole batches, on the device, with every draw keyed on the sample's position in the run."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from scaling.data.keyed_random import Draws
from scaling.data.transforms import deit
from scaling.data.transforms.framing import CENTRAL_SHARE, Framing, to_device
from scaling.data.transforms.resizing import normalise
from scaling.study.augmentations import AUGMENTATIONS
from scaling.study.config import RunConfig
from scaling.study.run import Run


def evaluation_framing(run: Run) -> Framing:
    """Return the framing for evaluation: the central 224 of 256 after Inception crops, which enlarge objects."""
    architecture = run.architecture
    squash = bool(run.config.squash)
    zoomed = AUGMENTATIONS[run.config.augmentation].crop == "inception" and not squash
    keep = CENTRAL_SHARE if zoomed else 1.0
    return Framing(architecture.image_size, keep, squash=squash, bicubic=architecture.bicubic)


def training_framing(run: Run, draws: Draws, decode_later: bool = False) -> Framing:
    framing = evaluation_framing(run)
    augmentation = AUGMENTATIONS[run.config.augmentation]
    if augmentation.has_fixed_framing:
        return framing
    return replace(framing, keep=1.0, draws=draws, mild=augmentation.crop == "mild", decode_later=decode_later)


def shift_and_flip(
    pixels: torch.Tensor, draws: Draws, padding: int, mirror: bool | np.ndarray = True, reflect: bool = False
) -> torch.Tensor:
    """Pad [images, 3, size, size] with black or their reflection, and crop back at a random place.

    `mirror` says which images are mirrored, or with True that a random half are.
    """
    count, channels, size, _ = pixels.shape
    if channels > 1 and pixels.stride(1) == 0:
        # A grey image's three channels are views of one, so only that one is moved.
        return shift_and_flip(pixels[:, :1], draws, padding, mirror, reflect).expand(-1, channels, -1, -1)
    if padding:
        offsets = (draws.uniform("shift", 2) * (2 * padding + 1)).astype(np.int64)
        down, across = to_device(offsets, pixels)
        padded = F.pad(pixels, (padding,) * 4, "reflect" if reflect else "constant")
        windows = padded.unfold(2, size, 1).unfold(3, size, 1)
        pixels = windows[torch.arange(count, device=pixels.device), :, down, across]
    if mirror is False:
        return pixels
    is_mirrored = draws.uniform("flip")[0] < 0.5 if mirror is True else mirror
    # Picking whole images from both versions is several times faster than writing the mirrored ones into place.
    picks = np.arange(count) + count * is_mirrored
    return torch.cat([pixels, pixels.flip(3)]).index_select(0, to_device(picks, pixels))


def one_hot(labels: torch.Tensor, classes: int) -> torch.Tensor:
    """Turn [images, labels] class numbers, padded with -1, into [images, classes] zeros and ones."""
    # The padding lands in an extra first column, which is dropped.
    return torch.zeros(len(labels), classes + 1, device=labels.device).scatter_(1, labels + 1, 1.0)[:, 1:]


def moved(config: RunConfig, pixels: torch.Tensor, draws: Draws, alternating: np.ndarray | None = None) -> torch.Tensor:
    """Apply the augmentation's shift and mirror to uint8 pixels. `alternating`, if given, says which to mirror."""
    crop, mirror, _ = AUGMENTATIONS[config.augmentation]
    padding = int(pixels.shape[-1] * config.max_shift) if crop == "shift" else 0
    flips = alternating if mirror and alternating is not None else mirror
    return shift_and_flip(pixels, draws, padding, flips, reflect=config.padding == "reflect")


def distorted(
    config: RunConfig, pixels: torch.Tensor, targets: torch.Tensor, draws: Draws
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return model inputs and targets for a batch of uint8 pixels that have been framed and moved."""
    if config.mixup:
        return deit.mixup(normalise(pixels), targets, draws, config.mixup)
    if AUGMENTATIONS[config.augmentation].deit:
        images = deit.erase(normalise(deit.rand_augment(pixels, draws)), draws)
        return deit.mix(images, targets, draws)
    return normalise(pixels), targets
