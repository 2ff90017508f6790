"""Encoding PIL images and arrays as image files, so that they are prepared exactly as files are."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from scaling.data.readers.arrays import channels_last
from scaling.data.transforms.depth import USUAL_RANGES, UnknownScale, range_for_new_image, to_bytes
from scaling.errors import InputError

# RGB and RGBA have 3 and 4 channels, and grey has 1.
_COLOUR_CHANNELS = (3, 4)
_CHANNELS = (1, *_COLOUR_CHANNELS)


def _holds_paths(array: Any) -> bool:
    """Tell whether an array holds file paths, as a column of a DataFrame may."""
    dtype = getattr(array, "dtype", None)
    # These are NumPy's kinds for objects and for three sorts of string. A tensor's dtype has no kind.
    return getattr(dtype, "kind", None) in ("O", "U", "S", "T")


def is_in_memory(image: object) -> bool:
    return isinstance(image, Image.Image) or (hasattr(image, "ndim") and not _holds_paths(image))


def one_by_one(images: Any) -> list[Any]:
    """Split a PIL image, or an array of one or more images, into a list of single images."""
    if isinstance(images, Image.Image) or images.ndim < 3:
        return [images]
    if images.ndim > 3:
        return list(images)
    if images.shape[0] in _COLOUR_CHANNELS and images.shape[2] not in _CHANNELS:
        raise InputError(
            f"an array of the shape {tuple(images.shape)} could be one colour image or {len(images)} grey ones. "
            "Give [array] for one image, or list(array) for several."
        )
    return [images] if images.shape[2] in _CHANNELS else list(images)


def _scaled_to_bytes(pixels: np.ndarray, preprocessing: dict[str, Any]) -> np.ndarray:
    """Return floats, booleans or wide integers as uint8, on the scale of the images that the model was trained on."""
    kind = "float" if pixels.dtype.kind in "fb" else "int"
    trained_range = preprocessing["ranges"].get(kind)
    # NumPy makes int64 of plain numbers, so a type of more than 16 bits says nothing about the image's bit depth.
    holds_bytes = kind == "int" and pixels.itemsize > 2 and 0 <= pixels.min() <= pixels.max() <= 255
    if holds_bytes and not trained_range:
        return to_bytes(pixels, (0, 255))
    try:
        span = range_for_new_image(pixels.astype(float), kind, trained_range, preprocessing["peaks"].get(kind))
    except UnknownScale as error:
        raise InputError(f"{error}.") from None
    return to_bytes(pixels, span or USUAL_RANGES[kind])


def as_file(image: Any, preprocessing: dict[str, Any]) -> bytes:
    """Encode an image as an 8-bit PNG."""
    pixels = channels_last(ImageOps.exif_transpose(image) if isinstance(image, Image.Image) else image)
    if pixels.dtype != np.uint8:
        pixels = _scaled_to_bytes(pixels, preprocessing)
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
