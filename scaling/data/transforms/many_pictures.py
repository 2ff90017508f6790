"""Resizing many small, square pictures of one size in two calls. One by one, Python's overhead would dominate."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from scaling.data.transforms.images import box_on


def resized_together(
    pictures: Sequence[Image.Image], full_size: np.ndarray, box: np.ndarray, size: int, bicubic: bool
) -> np.ndarray:
    """Return uint8 [pictures, size, size, 3], which is what `resized_box` gives for each, bit for bit.

    Pillow resizes a square across and then down. So the pictures lie one below another for the first, and side by side
    for the second.
    """
    method = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    count = len(pictures)
    width, height = pictures[0].size
    left, top, right, bottom = box_on(pictures[0], full_size, box)
    column = Image.frombytes("RGB", (width, count * height), b"".join(picture.tobytes() for picture in pictures))
    narrowed = np.asarray(column.resize((size, column.height), method, (left, 0, right, column.height)))
    row = Image.fromarray(narrowed.reshape(count, height, size, 3).swapaxes(0, 1).reshape(height, count * size, 3))
    resized = np.asarray(row.resize((row.width, size), method, (0, top, row.width, bottom)))
    return resized.reshape(size, count, size, 3).swapaxes(0, 1)
