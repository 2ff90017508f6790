"""Each process's cache of decoded image files.

A small data set is shown thousands of times, and decoding a photograph takes longer than a small model's step. A search
also goes back and forth between resolutions, and reopens its data for each round.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from scaling.data.transforms.framing import Framing
from scaling.data.transforms.images import decode, jpeg_reduction

# This limit applies to a split's whole pictures, and again to its pixels under each of the latest few framings.
REMEMBERED_BYTES = 300_000_000
_REMEMBERED_FRAMINGS = 8
# Pillow holds an RGB pixel in four bytes.
_BYTES_PER_PIXEL = 4
# Pictures are cached only if this share of the split would fit, since a smaller share would save little time.
_MIN_CACHED_SHARE = 0.25


class Decoded:
    """The cache of one split. It returns exactly the pixels that decoding again would give."""

    def __init__(self, images: int) -> None:
        self._images = images
        self._pictures: dict[tuple[int, int], Image.Image] = {}
        self._cached_bytes = 0
        self._framed = lru_cache(_REMEMBERED_FRAMINGS)(self._empty_frames)

    def _empty_frames(self, framing: Framing) -> tuple[np.ndarray, np.ndarray]:
        return np.empty((self._images, 3, framing.size, framing.size), np.uint8), np.zeros(self._images, bool)

    def pictures(
        self, indices: np.ndarray, sizes: np.ndarray, shrinks: np.ndarray, read: Callable[[np.ndarray], list[bytes]]
    ) -> list[Image.Image]:
        """Return the pictures at `indices`, each up to `shrinks` times smaller. `read` gives the uncached files."""
        keys = list(zip(indices.tolist(), map(jpeg_reduction, sizes.tolist(), shrinks.tolist()), strict=True))
        missing = [position for position, key in enumerate(keys) if key not in self._pictures]
        new = {}
        for position, content in zip(missing, read(indices[missing]), strict=True):
            picture = decode(content, shrinks[position])
            new[position] = picture
            picture_bytes = _BYTES_PER_PIXEL * picture.width * picture.height
            is_worth_caching = picture_bytes * self._images * _MIN_CACHED_SHARE <= REMEMBERED_BYTES
            if is_worth_caching and self._cached_bytes + picture_bytes <= REMEMBERED_BYTES:
                # A copy, since the original holds on to its file.
                self._pictures[keys[position]] = picture.copy()
                self._cached_bytes += picture_bytes
        return [new[position] if position in new else self._pictures[key] for position, key in enumerate(keys)]

    def framed(
        self, indices: np.ndarray, framing: Framing, frame: Callable[[np.ndarray, Framing], np.ndarray]
    ) -> np.ndarray:
        """Return `frame(indices, framing)`, from the cache where possible. The framing must not be random."""
        if self._images * 3 * framing.size**2 > REMEMBERED_BYTES:
            return frame(indices, framing)
        pixels, is_cached = self._framed(framing)
        new = np.unique(indices[~is_cached[indices]])
        if len(new):
            pixels[new] = frame(new, framing)
            is_cached[new] = True
        return pixels[indices]


@lru_cache(3)
def decoded_split(store: str, name: str, images: int) -> Decoded:
    """Return the cache of a split. Only those of the latest source's three splits are kept."""
    return Decoded(images)
