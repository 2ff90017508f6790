"""Signatures: 288-byte summaries of pictures, which hardly change with resizing, compression or brightness."""

import numpy as np
from PIL import Image

# Enough to tell pictures apart, and too coarse to show noise or JPEG's artefacts.
THUMBNAIL_SIDE = 16
# Colour is kept at a quarter of the resolution, as JPEG keeps little of it too.
_COLOUR_BLOCK = 4
# The first half of a signature stays as it is in a mirror, and the second changes its sign.
HALF = THUMBNAIL_SIDE**2 // 2 + (THUMBNAIL_SIDE // _COLOUR_BLOCK) ** 2
# Where no pixel is further than this from the mean, in grey levels, the pattern is only rounding.
_BLANK = 2.0
# In a smaller picture, as in the 8 px digits, different images are as near as copies are.
_SMALLEST_SIDE = 12


def thumbnail(picture: Image.Image) -> bytes:
    """Squash a whole RGB picture to a small square. A picture too small to compare gets a blank one."""
    if max(picture.size) < _SMALLEST_SIDE:
        return bytes(3 * THUMBNAIL_SIDE**2)
    return picture.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=4).tobytes()


def _centred(planes: np.ndarray) -> np.ndarray:
    return planes - planes.mean(axis=(1, 2), keepdims=True)


def _coarse(planes: np.ndarray) -> np.ndarray:
    """Average over blocks, scaled so that a block weighs as much as its pixels did."""
    blocks = THUMBNAIL_SIDE // _COLOUR_BLOCK
    return planes.reshape(-1, blocks, _COLOUR_BLOCK, blocks, _COLOUR_BLOCK).sum(axis=(2, 4)) / _COLOUR_BLOCK


def signatures(thumbnails: list[bytes]) -> np.ndarray:
    """Return int8 [images, 2 * HALF]. Cosine similarity is the pictures' correlation, and a blank picture is all 0."""
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)
    red, green, blue = (_centred(pixels[..., channel].astype(np.float32)) for channel in range(3))
    grey = (red + 2 * green + blue) / 4
    planes = [grey, _coarse(red - grey), _coarse(blue - grey)]
    # Adding a plane's mirror image gives its even part, and subtracting it the odd part. The left half holds either.
    halves = []
    for sign in (1, -1):
        for plane in planes:
            folded = (plane + sign * plane[..., ::-1])[..., : plane.shape[2] // 2] / 2
            halves.append(folded.reshape(len(pixels), -1))
    values = np.concatenate(halves, axis=1)
    largest = np.abs(values).max(axis=1, keepdims=True)
    scale = np.where(largest > _BLANK, 127 / np.maximum(largest, _BLANK), 0)
    return np.rint(values * scale).astype(np.int8)
