"""From an image file to the pixels that a model was scored on, with Pillow and numpy alone.

`steps` are an export's `preprocessing`, which docs/using-a-model.md describes.
"""

from typing import Any

import numpy as np
from PIL import Image

from scaling.data.transforms.boxes import central_box, scaled_size
from scaling.data.transforms.images import examine, framed, on_known_scale, shrunk


def as_stored(content: bytes, steps: dict[str, Any]) -> np.ndarray:
    """Return uint8 [side, side, 3]. The side is `stored_size` if the model trained on raw pixels, else `size`."""
    size, span, _ = examine(content)
    if span:
        content = on_known_scale(content, steps["ranges"], steps["peaks"])
    if steps["packed_side"]:
        content, size = shrunk(content, *size, steps["packed_side"])
    if steps["stored_size"]:
        box = central_box(*size, 1.0, steps["stored_whole"])
        return framed(content, np.array(size), box, steps["stored_size"], False)
    box = central_box(*size, steps["keep"], steps["squash"])
    return framed(content, np.array(size), box, steps["size"], steps["bicubic"])


def as_input(content: bytes, steps: dict[str, Any]) -> np.ndarray:
    """Return uint8 [size, size, 3]. Where raw pixels are resized, Pillow's rounding may differ from torch's by 1."""
    pixels = as_stored(content, steps)
    if not steps["stored_size"]:
        return pixels
    size = steps["size"]
    scaled = scaled_size(len(pixels), len(pixels), size, steps["keep"], steps["squash"])
    method = Image.Resampling.BICUBIC if steps["bicubic"] else Image.Resampling.BILINEAR
    # In floats, as torch resizes them. Pillow holds floats one channel at a time.
    channels = [Image.fromarray(pixels[..., channel].astype(np.float32)) for channel in range(3)]
    resized = np.dstack([np.asarray(channel.resize(scaled, method)) for channel in channels])
    margin = round((scaled[0] - size) / 2)
    centre = resized[margin : margin + size, margin : margin + size]
    return centre.round().clip(0, 255).astype(np.uint8)
