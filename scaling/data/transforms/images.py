"""Decoding a user's image files, whatever their names claim, into upright RGB pictures."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from scaling.data.transforms.framing import Framing

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 250_000_000
# HEIC is listed so that a phone's photographs are named as unreadable, and not passed over in silence.
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".ppm",
    ".pgm",
    ".heic",
)
# Pillow knows more formats, but some of them run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_ORIENTATION = 0x0112


class BadImage(Exception):
    """A file that gives no picture. The message is the cause."""


def is_hidden(name: str) -> bool:
    """Tell the files and folders that systems leave behind, such as `._a.jpg`, `.DS_Store` and `__MACOSX`."""
    return name.startswith((".", "__MACOSX", "@eaDir", "$RECYCLE"))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_hidden(name)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, which turns almost everything white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _open(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=_FORMATS)


def decode(content: bytes, shrink: float = 1.0) -> Image.Image:
    """Return the picture. A JPEG may come out up to `shrink` times smaller, which is much faster."""
    image = _open(content)
    if shrink >= 2:
        image.draft("RGB", (max(1, round(image.width / shrink)), max(1, round(image.height / shrink))))
    ImageOps.exif_transpose(image, in_place=True)
    return _rgb(image)


def checked_size(content: bytes) -> tuple[int, int]:
    """Decode a file to its end, and return its upright width and height."""
    too_large = BadImage(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _open(content)
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            upright = decode(content, shrink=8)
            if image.format not in ("JPEG", "MPO"):
                return upright.size
            return image.size[::-1] if image.getexif().get(_ORIENTATION) in (5, 6, 7, 8) else image.size
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise BadImage(f"it is not a {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} image") from None
    except BadImage:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise BadImage(str(error) or type(error).__name__) from None


def is_plain_jpeg(content: bytes) -> bool:
    """Tell whether a file is an upright RGB or grey JPEG, which any decoder reads alike."""
    image = _open(content)
    return image.format == "JPEG" and image.mode in ("RGB", "L") and image.getexif().get(_ORIENTATION, 1) == 1


def decode_for(content: bytes, full_size: np.ndarray, box: np.ndarray, size: int) -> tuple[Image.Image, np.ndarray]:
    """Decode an image no larger than its part `box` needs to fill `size`, and return it with that box on it."""
    image = decode(content, shrink=min(box[2] - box[0], box[3] - box[1]) / size)
    return image, np.minimum(box * np.tile(image.size / full_size, 2), np.tile(image.size, 2))


def framed(content: bytes, full_size: np.ndarray, box: np.ndarray, framing: Framing) -> np.ndarray:
    """Return uint8 [size, size, 3]: the part `box` of an image whose upright width and height are known."""
    image, region = decode_for(content, full_size, box, framing.size)
    method = Image.Resampling.BICUBIC if framing.bicubic else Image.Resampling.BILINEAR
    return np.asarray(image.resize((framing.size, framing.size), method, tuple(region)))
