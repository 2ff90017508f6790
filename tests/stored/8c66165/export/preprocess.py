"""`prepare` frames an image for the model."""

from __future__ import annotations
import importlib
import json
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
import numpy as np
import importlib.util
import io
import warnings
from functools import cache
from PIL import Image, ImageOps
from typing import Any
from PIL import Image


# What files get unless their values call for another.
USUAL_RANGES = {"int": (0.0, 65535.0), "float": (0.0, 255.0)}


def value_range(low: float, high: float, floats: bool) -> tuple[float, float]:
    """Return the values that are to be black and white, given those that a data set spans."""
    if not floats and low >= 0 and high < 2**16:
        # A camera of 10, 12 or 14 bits is saved in 16.
        return 0.0, next((2.0**bits - 1 for bits in (8, 10, 12, 14) if high < 2**bits), 65535.0)
    if low >= 0 and (0.5 < high <= 1 or 64 < high <= 255):
        return 0.0, 1.0 if high <= 1 else 255.0
    return (low, high) if high > low else (0.0, max(1.0, high))


def span_of(values: np.ndarray) -> tuple[float, float]:
    """Return the values that an image spans, but for a few hot or dead pixels."""
    values = values.ravel()[:: max(1, values.size // 50_000) | 1]
    # Maps mark the places without data with a huge number.
    values = values[np.abs(values.astype(np.float64)) < 1e30]
    low, high = np.quantile(values, (0.001, 0.999), method="nearest") if len(values) else (0, 0)
    return float(low), float(high)


def to_bytes(values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    scaled = (np.nan_to_num(values.astype(np.float64)).clip(*span) - span[0]) * (255 / (span[1] - span[0]))
    return scaled.round().astype(np.uint8)


MAX_PIXELS = 80_000_000
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"
MAX_FILE_BYTES = 250_000_000
_HEIC = (".heic", ".heif", ".hif")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", *_HEIC)
# Pillow knows more formats, but some of them run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION = 0x0112
_JPEG_QUALITY = 92

# Of a deep image: "int" or "float", and its lowest and highest values.
Span = tuple[str, float, float]


class BadImage(Exception):
    """A file that gives no picture. The message is the cause."""


def is_hidden(name: str) -> bool:
    """Tell the files and folders that systems leave behind, such as `._a.jpg`, `.DS_Store` and `__MACOSX`."""
    return name.startswith((".", "__MACOSX", "@eaDir", "$RECYCLE"))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_hidden(name)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, which turns almost everything white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@cache
def reads_heic() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


def _open(content: bytes) -> Image.Image:
    if content[4:8] != b"ftyp" or content[8:12] not in _HEIC_BRANDS or b"avif" in content[8:32]:
        return Image.open(io.BytesIO(content), formats=("PNG",) if content[:4] == b"\x89PNG" else _FORMATS)
    if not reads_heic():
        raise BadImage("HEIC needs an optional library: pip install pillow-heif")
    from pillow_heif import register_heif_opener

    register_heif_opener()
    try:
        return Image.open(io.BytesIO(content), formats=["HEIF"])
    except Image.UnidentifiedImageError:
        raise BadImage("it is a damaged HEIC image") from None


def _deep_kind(image: Image.Image) -> str | None:
    return "float" if image.mode == "F" else "int" if image.mode.startswith("I") else None


def with_8_bits(content: bytes, ranges: dict[str, tuple[float, float]]) -> bytes:
    """Return a file of deep integers or of floats as one of bytes, given the `ranges` of those kinds."""
    image = _open(content)
    if (span := ranges.get(_deep_kind(image) or "")) is None:
        return content
    Image.fromarray(to_bytes(np.asarray(ImageOps.exif_transpose(image)), span)).save(written := io.BytesIO(), "PPM")
    return written.getvalue()


def decode(content: bytes, shrink: float = 1.0) -> Image.Image:
    """Return the picture. A JPEG may come out up to `shrink` times smaller, which is much faster."""
    return _upright(_open(content), shrink)


def _upright(image: Image.Image, shrink: float = 1.0) -> Image.Image:
    if shrink >= 2:
        image.draft("RGB", (max(1, round(image.width / shrink)), max(1, round(image.height / shrink))))
    image.load()
    if image.getexif().get(_ORIENTATION, 1) != 1:
        ImageOps.exif_transpose(image, in_place=True)
    return as_rgb(image)


def examine(content: bytes) -> tuple[tuple[int, int], Span | None]:
    """Decode a file to its end. Return its upright width and height, and if it is deep the span of its values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _open(content)
            if image.width * image.height > MAX_PIXELS:
                raise BadImage(_TOO_LARGE)
            if image.format in ("JPEG", "MPO"):
                size = image.size[::-1] if image.getexif().get(_ORIENTATION) in (5, 6, 7, 8) else image.size
                _upright(image, shrink=8)
                return size, None
            if image.format == "PNG" and image.mode in ("RGB", "L"):
                image.load()
                # Only metadata, of which some follows the pixels, could turn it.
                if image.info.keys() <= {"dpi", "gamma", "srgb", "Software"}:
                    return image.size, None
            kind = _deep_kind(image)
            return _upright(image).size, (kind, *span_of(np.asarray(image))) if kind else None
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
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


def framed(content: bytes, full_size: np.ndarray, box: np.ndarray, size: int, bicubic: bool) -> np.ndarray:
    """Return uint8 [size, size, 3]: the part `box` of an image whose upright width and height are known."""
    image, region = decode_for(content, full_size, box, size)
    method = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    return np.asarray(image.resize((size, size), method, tuple(region)))


def as_jpeg(image: Image.Image) -> tuple[bytes, tuple[int, int]]:
    written = io.BytesIO()
    image.save(written, "JPEG", quality=_JPEG_QUALITY)
    return written.getvalue(), image.size


def shrunk(content: bytes, width: int, height: int, short_side: int) -> tuple[bytes, tuple[int, int]]:
    """Return a JPEG whose short side is at most `short_side`. One that already is so stays byte for byte."""
    shrink = max(1, min(width, height) / short_side)
    if shrink == 1 and is_plain_jpeg(content):
        return content, (width, height)
    size = round(width / shrink), round(height / shrink)
    return as_jpeg(decode(content, shrink).resize(size, Image.Resampling.BILINEAR))


def central_sides(widths: np.ndarray, heights: np.ndarray, keep: float, squash: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the sides of a square that is `keep` of the short side across, or with `squash` of each side."""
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
    """Return [images, 4] boxes of some sides, by default in the centre: left, top, right, bottom."""
    left, top = (widths - width) * across, (heights - height) * down
    return np.stack([left, top, np.minimum(left + width, widths), np.minimum(top + height, heights)], axis=1)


def central_box(width: int, height: int, keep: float, squash: bool) -> np.ndarray:
    widths, heights = np.array([width]), np.array([height])
    return placed(widths, heights, *central_sides(widths, heights, keep, squash))[0]


def scaled_size(width: int, height: int, size: int, keep: float, squash: bool) -> tuple[int, int]:
    """Return the width and the height at which an image's central box is `size` across."""
    left, top, right, bottom = central_box(width, height, keep, squash)
    return round(size * width / (right - left)), round(size * height / (bottom - top))


def as_stored(content: bytes, steps: dict[str, Any]) -> np.ndarray:
    """Return uint8 [side, side, 3]: at the `stored_size` of a model that learnt from raw pixels, else at its `size`."""
    size, _ = examine(content)
    content = with_8_bits(content, steps["ranges"]) if steps["ranges"] else content
    if steps["packed_side"]:
        content, size = shrunk(content, *size, steps["packed_side"])
    if steps["stored_size"]:
        return framed(content, np.array(size), central_box(*size, 1.0, False), steps["stored_size"], False)
    box = central_box(*size, steps["keep"], steps["squash"])
    return framed(content, np.array(size), box, steps["size"], steps["bicubic"])


def as_input(content: bytes, steps: dict[str, Any]) -> np.ndarray:
    """Return uint8 [size, size, 3]. Where raw pixels are resized, Pillow may round to the next value from torch's."""
    pixels, size = as_stored(content, steps), steps["size"]
    if not steps["stored_size"]:
        return pixels
    whole = scaled_size(len(pixels), len(pixels), size, steps["keep"], steps["squash"])
    method = Image.Resampling.BICUBIC if steps["bicubic"] else Image.Resampling.BILINEAR
    channels = [Image.fromarray(pixels[..., at].astype(np.float32)).resize(whole, method) for at in range(3)]
    edge = round((whole[0] - size) / 2)
    return (
        np.dstack(list(map(np.asarray, channels)))[edge : edge + size, edge : edge + size]
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )


CONFIG = json.loads((Path(__file__).parent / "config.json").read_text(encoding="utf-8"))


def prepare(file):
    """Return an image file as uint8 [size, size, 3], framed as the model needs it."""
    return as_input(Path(file).read_bytes(), CONFIG["preprocessing"])
