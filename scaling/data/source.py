"""What every kind of data looks like to the rest of the package."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from scaling.data.draws import key, permute
from scaling.data.framing import Framing
from scaling.errors import InputError

_VALIDATION_SHARE, _VALIDATION_LIMIT = 0.1, 10_000


class Split(Protocol):
    """Labelled images, by index. Reading has two stages, so that each kind does its work where it is cheap."""

    def __len__(self) -> int: ...

    def labels(self, indices: np.ndarray) -> np.ndarray:
        """Return [images, most labels of one image] class numbers, padded with -1."""

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        """Return what `render` needs. This runs on the CPU, perhaps in a loader process."""

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        """Return uint8 [images, 3, size, size] pixels on the device that `loaded` is on."""


@dataclass(frozen=True)
class PixelSplit:
    """Images of one size, held as uint8 [images, height, width] or [images, height, width, 3]."""

    pixels: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.pixels)

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self.classes[indices, None].astype(np.int64)

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        return torch.from_numpy(self.pixels[indices])

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        return framing.apply(loaded)


@dataclass(frozen=True)
class Selection:
    """Some of a split's images: `locate` maps indices here to indices there."""

    whole: Split
    size: int
    locate: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.size

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self.whole.labels(self.locate(indices))

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        return self.whole.load(self.locate(indices), framing)

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        return self.whole.render(loaded, framing)


def shuffled(split: Split, seed: int, start: int, stop: int) -> Selection:
    """Return places `start` to `stop` of a seeded shuffle of a split."""
    return Selection(split, stop - start, lambda indices: permute(indices + start, len(split), seed))


@dataclass(frozen=True)
class Source:
    """A data set. `splits` holds what it came with; `train`, `val` and `test` are what runs use."""

    name: str
    fingerprint: str
    classes: tuple[str, ...]
    image_size: int
    splits: dict[str, Split]

    def _held_out(self) -> int:
        return min(max(1, int(len(self.splits["train"]) * _VALIDATION_SHARE)), _VALIDATION_LIMIT)

    @property
    def test(self) -> Split:
        return self.splits["test"]

    @property
    def val(self) -> Split:
        return self.splits.get("val") or shuffled(self.splits["train"], key("validation"), 0, self._held_out())

    @property
    def train(self) -> Split:
        """The training images that are left once the validation split is set aside."""
        whole = self.splits["train"]
        if "val" in self.splits:
            return whole
        if len(whole) <= self._held_out():
            raise InputError(f"{self.name} has too few training images to hold some out. Add images.")
        return shuffled(whole, key("validation"), self._held_out(), len(whole))


def pixel_source(name: str, classes: tuple[str, ...], splits: dict[str, PixelSplit]) -> Source:
    """Return a source of in-memory arrays, fingerprinted by their content."""
    digest = hashlib.sha256()
    for split in splits.values():
        digest.update(np.ascontiguousarray(split.pixels))
        digest.update(split.classes.astype("<i8"))
    return Source(name, digest.hexdigest()[:16], classes, splits["train"].pixels.shape[1], dict(splits))
