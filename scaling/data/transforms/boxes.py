"""The part of an image that a model sees, in pixels."""

import numpy as np


def central_sides(widths: np.ndarray, heights: np.ndarray, keep: float, squash: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the width and height of the central crop: `keep` of the short side, or with `squash` of each side."""
    side = np.minimum(widths, heights) * keep
    return (widths * keep, heights * keep) if squash else (side, side)


def placed(
    widths: np.ndarray,
    heights: np.ndarray,
    width: np.ndarray,
    height: np.ndarray,
    across: np.ndarray | float = 0.5,
    down: np.ndarray | float = 0.5,
) -> np.ndarray:
    """Return [images, 4] boxes (left, top, right, bottom) of `width` x `height`, in images of `widths` x `heights`.

    `across` and `down` are the shares of the free space that lie to the left of a box and above it.
    """
    left = (widths - width) * across
    top = (heights - height) * down
    return np.stack([left, top, np.minimum(left + width, widths), np.minimum(top + height, heights)], axis=1)


def central_box(width: int, height: int, keep: float, squash: bool) -> np.ndarray:
    widths = np.array([width])
    heights = np.array([height])
    return placed(widths, heights, *central_sides(widths, heights, keep, squash))[0]


def scaled_size(width: int, height: int, size: int, keep: float, squash: bool) -> tuple[int, int]:
    """Return the width and the height at which an image's central box is `size` across."""
    left, top, right, bottom = central_box(width, height, keep, squash)
    return round(size * width / (right - left)), round(size * height / (bottom - top))
