"""What a process keeps of the image files that it has decoded.

A few photographs are shown thousands of times, and decoding one takes longer than a small model's step. A search also
goes back and forth between resolutions, and opens its data anew for each round.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from scaling.data.transforms.framing import Framing
from scaling.data.transforms.images import decode, jpeg_reduction

# The most to keep of a split's whole pictures, and of its pixels under each of the latest few framings.
REMEMBERED_BYTES = 300_000_000
_REMEMBERED_FRAMINGS = 8
# Pillow holds a colour pixel in four.
_BYTES_A_PIXEL = 4


class Decoded:
    """The memory of one split of so many `images`. What it gives is what decoding again would give, bit for bit."""

    def __init__(self, images: int) -> None:
        self._images = images
        self._pictures: dict[tuple[int, int], Image.Image] = {}
        self._picture_bytes = 0
        self._framed = lru_cache(_REMEMBERED_FRAMINGS)(self._nothing_framed)

    def _nothing_framed(self, framing: Framing) -> tuple[np.ndarray, np.ndarray]:
        return np.empty((self._images, 3, framing.size, framing.size), np.uint8), np.zeros(self._images, bool)

    def pictures(
        self, indices: np.ndarray, sizes: np.ndarray, shrinks: np.ndarray, read: Callable[[np.ndarray], list[bytes]]
    ) -> list[Image.Image]:
        """Return some pictures, each up to its shrink smaller than its size. `read` gives the files of others."""
        keys = list(zip(indices.tolist(), map(jpeg_reduction, sizes.tolist(), shrinks.tolist()), strict=True))
        missing = [at for at, key in enumerate(keys) if key not in self._pictures]
        new = {}
        for at, content in zip(missing, read(indices[missing]), strict=True):
            picture = new[at] = decode(content, shrinks[at])
            size = _BYTES_A_PIXEL * picture.width * picture.height
            # Where only a small part of a split would fit, keeping that part would spare little.
            if max(size * self._images / 4, self._picture_bytes + size) <= REMEMBERED_BYTES:
                # A copy, since the original holds on to its file.
                self._pictures[keys[at]] = picture.copy()
                self._picture_bytes += size
        return [new[at] if at in new else self._pictures[key] for at, key in enumerate(keys)]

    def framed(
        self, indices: np.ndarray, framing: Framing, frame: Callable[[np.ndarray, Framing], np.ndarray]
    ) -> np.ndarray:
        """Return what `frame` makes of some images, under a framing that draws nothing at random."""
        if self._images * 3 * framing.size**2 > REMEMBERED_BYTES:
            return frame(indices, framing)
        pixels, is_known = self._framed(framing)
        if len(new := np.unique(indices[~is_known[indices]])):
            pixels[new] = frame(new, framing)
            is_known[new] = True
        return pixels[indices]


@lru_cache(3)
def decoded_split(store: str, name: str, images: int) -> Decoded:
    """Return the memory of a split, which is kept for the three splits of the latest source."""
    return Decoded(images)
