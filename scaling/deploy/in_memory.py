"""Encoding PIL images and arrays as image files, so that they are prepared exactly as files are."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from scaling.data.readers.arrays import channels_last
from scaling.data.transforms.depth import USUAL_RANGES, UnknownScale, range_for_new_image, to_bytes
from scaling.errors import InputError

# Grey, RGB and RGBA.
_CHANNELS = (1, 3, 4)


def _holds_paths(array: Any) -> bool:
    """Tell whether an array holds file paths, as a column of a DataFrame may."""
    # NumPy's kinds for objects and for three sorts of string.
    return getattr(getattr(array, "dtype", None), "kind", "f") in "OUST"


def is_in_memory(image: object) -> bool:
    return isinstance(image, Image.Image) or (hasattr(image, "ndim") and not _holds_paths(image))


def one_by_one(images: Any) -> list[Any]:
    """Split a PIL image, or an array of one or more images, into a list of single images."""
    if isinstance(images, Image.Image) or images.ndim < 3:
        return [images]
    if images.ndim > 3:
        return list(images)
    if images.shape[0] in _CHANNELS[1:] and images.shape[2] not in _CHANNELS:
        raise InputError(
            f"an array of the shape {tuple(images.shape)} could be one colour image or {len(images)} grey ones. "
            "Give [array] for one image, or list(array) for several."
        )
    return [images] if images.shape[2] in _CHANNELS else list(images)


def as_file(image: Any, steps: dict[str, Any]) -> bytes:
    """Encode an image as a PNG. Values of more than 8 bits are scaled to the range that the model was trained on."""
    pixels = channels_last(ImageOps.exif_transpose(image) if isinstance(image, Image.Image) else image)
    if pixels.dtype != np.uint8:
        kind = "float" if pixels.dtype.kind in "fb" else "int"
        # NumPy makes int64 of plain numbers, which says nothing about their depth.
        holds_bytes = kind == "int" and pixels.itemsize > 2 and 0 <= pixels.min() <= pixels.max() <= 255
        trained_range = steps["ranges"].get(kind)
        try:
            if holds_bytes and not trained_range:
                span: Any = (0, 255)
            else:
                span = range_for_new_image(pixels.astype(float), kind, trained_range, steps["peaks"].get(kind))
        except UnknownScale as error:
            raise InputError(f"{error}.") from None
        pixels = to_bytes(pixels, span or USUAL_RANGES[kind])
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
