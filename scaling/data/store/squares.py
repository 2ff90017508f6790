"""A split of small, equal squares, such as CIFAR's, decoded once into a file that all workers and commands share.

For such an image, decoding takes longer than a small network does, and resizing it alone is mostly Python's overhead.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from scaling.data.transforms.images import box_on, decode, jpeg_reduction
from scaling.study.claims import exclusively
from scaling.study.files import replacing

LARGEST_SIDE = 64
# Decoding this many takes about half a minute, and at the largest side fills 1.6 GB of disk.
MOST_IMAGES = 130_000
# This many pictures fit in a core's cache.
_AT_ONCE = 64


def _write_decoded(file: BinaryIO, read: Callable[[np.ndarray], list[bytes]], images: int, shrink: float) -> None:
    """Write [images, side, side, 3], or a 1-D placeholder if the sizes differ, as when only some files are JPEGs."""
    # Only a JPEG is decoded smaller under `shrink`.
    shape = np.asarray(decode(read(np.arange(1))[0], shrink)).shape
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (images, *shape)})
    for chunk in np.array_split(np.arange(images), math.ceil(images / _AT_ONCE)):
        pictures = [np.asarray(decode(content, shrink)) for content in read(chunk)]
        if any(picture.shape != shape for picture in pictures):
            file.seek(0)
            file.truncate()
            np.save(file, np.zeros(1, np.uint8))
            return
        file.write(np.stack(pictures).tobytes())


def decoded_squares(
    stem: Path, read: Callable[[np.ndarray], list[bytes]], images: int, side: int, shrink: float
) -> np.ndarray | None:
    """Return all of a split's pictures, or None if they decode to different sizes. `stem` names the cache file."""
    path = stem.with_name(f"{stem.name}-{jpeg_reduction((side, side), shrink)}.npy")
    if not path.exists():
        with exclusively(path.parent):
            # Another process may have written it while this one waited.
            if not path.exists():
                with replacing(path) as partial, partial.open("wb") as file:
                    _write_decoded(file, read, images, shrink)
    pictures = np.load(path, mmap_mode="r")
    return pictures if pictures.ndim == 4 else None


def _resized_chunk(pictures: np.ndarray, box: tuple[float, ...], size: int, method: Image.Resampling) -> np.ndarray:
    """Resize many squares in two passes, as Pillow does one: across in a tall strip, then down in a wide strip."""
    count, side = pictures.shape[:2]
    left, top, right, bottom = box
    column = Image.fromarray(pictures.reshape(count * side, side, 3))
    narrowed = np.asarray(column.resize((size, column.height), method, (left, 0, right, column.height)))
    row = Image.fromarray(narrowed.reshape(count, side, size, 3).swapaxes(0, 1).reshape(side, count * size, 3))
    resized = np.asarray(row.resize((row.width, size), method, (0, top, row.width, bottom)))
    return resized.reshape(size, count, size, 3).swapaxes(0, 1)


def resized_together(
    pictures: np.ndarray, full_size: np.ndarray, box: np.ndarray, size: int, bicubic: bool
) -> np.ndarray:
    """Return uint8 [pictures, size, size, 3], which is what `resized_box` gives for each, bit for bit."""
    method = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    decoded_box = box_on(Image.fromarray(pictures[0]), full_size, box)
    if pictures.shape[1] == size and decoded_box == (0, 0, size, size):
        return pictures
    chunks = (pictures[start : start + _AT_ONCE] for start in range(0, len(pictures), _AT_ONCE))
    return np.concatenate([_resized_chunk(chunk, decoded_box, size, method) for chunk in chunks])
