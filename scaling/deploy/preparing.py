"""From an image file to the pixels that a model was scored on, with Pillow and numpy alone.

`preprocessing` is the part of an export's config.json that docs/using-a-model.md describes. Training images were
stored either as files, perhaps shrunk to `packed_side`, or as raw pixels in squares of `stored_size`. A new image
takes the same steps.
"""

from typing import Any

import numpy as np
from PIL import Image

from scaling.data.transforms.boxes import central_box, scaled_size
from scaling.data.transforms.images import examine, framed, on_known_scale, shrunk


def as_stored(content: bytes, preprocessing: dict[str, Any]) -> np.ndarray:
    """Return uint8 [side, side, 3]. The side is `stored_size` if the model trained on raw pixels, else `size`."""
    size, span, _ = examine(content)
    # Only an image of more than 8 bits has a span of values.
    if span:
        content = on_known_scale(content, preprocessing["ranges"], preprocessing["peaks"])
    if preprocessing["packed_side"]:
        content, size = shrunk(content, *size, preprocessing["packed_side"])
    if preprocessing["stored_size"]:
        box = central_box(*size, keep=1.0, squash=preprocessing["stored_whole"])
        return framed(content, np.array(size), box, preprocessing["stored_size"], bicubic=False)
    box = central_box(*size, preprocessing["keep"], preprocessing["squash"])
    return framed(content, np.array(size), box, preprocessing["size"], preprocessing["bicubic"])


def as_input(content: bytes, preprocessing: dict[str, Any]) -> np.ndarray:
    """Return uint8 [size, size, 3]. Where raw pixels are resized, Pillow's rounding may differ from torch's by 1."""
    pixels = as_stored(content, preprocessing)
    if not preprocessing["stored_size"]:
        return pixels
    size = preprocessing["size"]
    scaled = scaled_size(len(pixels), len(pixels), size, preprocessing["keep"], preprocessing["squash"])
    method = Image.Resampling.BICUBIC if preprocessing["bicubic"] else Image.Resampling.BILINEAR
    # torch resizes in floats, so Pillow must too, and it holds floats only one channel at a time.
    channels = [Image.fromarray(pixels[..., channel].astype(np.float32)) for channel in range(3)]
    resized = np.dstack([np.asarray(channel.resize(scaled, method)) for channel in channels])
    margin = round((scaled[0] - size) / 2)
    centre = resized[margin : margin + size, margin : margin + size]
    return centre.round().clip(0, 255).astype(np.uint8)
