"""Decoding a user's image files, whatever their names claim, into upright RGB pictures.

A deep image is one that holds floats or more than 8 bits. `depth.py` finds the scale that turns it into bytes.
"""

import importlib.util
import io
import warnings
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from scaling.data.transforms.depth import UnknownScale, range_for_new_image, span_of, to_bytes

# These bound the memory that one file can take.
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 250_000_000
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"
_HEIC = (".heic", ".heif", ".hif")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", *_HEIC)
# Pillow knows more formats, but some of them run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# EXIF's tag, and those of its values that swap the width and the height.
_ORIENTATION = 0x0112
_SIDEWAYS = (5, 6, 7, 8)
# The quality of the JPEGs in packs. Changing it would change their pixels.
_JPEG_QUALITY = 92
# JPEG's decoder can make a picture up to this many times smaller.
_MAX_JPEG_REDUCTION = 8
# Twice the side of the thumbnails by which near copies are found.
_SMALLEST_PREVIEW = 32
# The grey levels that may lie behind a transparent image, the usual one first.
_WHITE = 255
_BACKGROUNDS = (_WHITE, 0, 128)
# Ink within this many levels of the background is hard to see.
_MIN_CONTRAST = 32
# This share of an outline may be hard to see, since a cut-out photograph has a few such pixels on any background.
_TOLERATED_LOSS = 0.05

# Of a deep image: "int" or "float", and its lowest and highest values.
Span = tuple[str, float, float]


class Examined(NamedTuple):
    """A picture's upright size, its `span` if it is deep, and whether it is `light_ink`, which white would hide."""

    size: tuple[int, int]
    span: Span | None = None
    light_ink: bool = False


class BadImage(Exception):
    """A file that gives no picture. The message is the cause."""


def is_hidden(name: str) -> bool:
    """Tell the files and folders that systems leave behind, such as `._a.jpg`, `.DS_Store` and `__MACOSX`."""
    return name.startswith((".", "__MACOSX", "@eaDir", "$RECYCLE"))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_hidden(name)


def _background_for(image: Image.Image) -> int:
    """Return the grey level to put behind a picture: white, unless its outline would vanish on white."""
    if not image.has_transparency_data:
        return _WHITE
    pixels = np.asarray(image.convert("RGBA"))
    alpha = pixels[..., 3]
    clear = np.pad(alpha < 255, 1)
    touches_clear = clear[1:-1, 1:-1] | clear[:-2, 1:-1] | clear[2:, 1:-1] | clear[1:-1, :-2] | clear[1:-1, 2:]
    outline = pixels[touches_clear & (alpha > 0)].astype(np.int16)
    if not len(outline):
        return _WHITE
    colours = outline[:, :3]
    opacity = outline[:, 3]

    def hidden_share(background: int) -> float:
        is_hard_to_see = np.abs(colours - background).max(axis=1) < _MIN_CONTRAST
        # All tolerable backgrounds tie, so the first of them wins.
        return max(np.average(is_hard_to_see, weights=opacity), _TOLERATED_LOSS)

    return min(_BACKGROUNDS, key=hidden_share)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, which turns almost everything white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, (_background_for(image),) * 3)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@cache
def reads_heic() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


def _open(content: bytes) -> Image.Image:
    is_heic = content[4:8] == b"ftyp" and content[8:12] in _HEIC_BRANDS and b"avif" not in content[8:32]
    if not is_heic:
        formats = ("PNG",) if content[:4] == b"\x89PNG" else _FORMATS
        return Image.open(io.BytesIO(content), formats=formats)
    if not reads_heic():
        raise BadImage("HEIC needs an optional library: pip install pillow-heif")
    from pillow_heif import register_heif_opener

    register_heif_opener()
    try:
        return Image.open(io.BytesIO(content), formats=["HEIF"])
    except Image.UnidentifiedImageError:
        raise BadImage("it is a damaged HEIC image") from None


def _deep_kind(image: Image.Image) -> str | None:
    if image.mode == "F":
        return "float"
    return "int" if image.mode.startswith("I") else None


def with_8_bits(content: bytes, ranges: dict[str, tuple[float, float]]) -> bytes:
    """Convert a deep image file to 8 bits, if `ranges` gives black and white for its kind ("int" or "float")."""
    image = _open(content)
    black_and_white = ranges.get(_deep_kind(image) or "")
    if black_and_white is None:
        return content
    pixels = to_bytes(np.asarray(ImageOps.exif_transpose(image)), black_and_white)
    written = io.BytesIO()
    Image.fromarray(pixels).save(written, "PPM")
    return written.getvalue()


def on_known_scale(content: bytes, ranges: dict[str, tuple[float, float]], peaks: dict[str, list[float]]) -> bytes:
    """Convert a deep image file to 8 bits, on the scale of training images with these `ranges` and `peaks`."""
    image = _open(content)
    kind = _deep_kind(image) or ""
    try:
        black_and_white = range_for_new_image(np.asarray(image), kind, ranges.get(kind), peaks.get(kind))
    except UnknownScale as error:
        raise BadImage(str(error)) from None
    return with_8_bits(content, {kind: black_and_white}) if black_and_white else content


def decode(content: bytes, shrink: float = 1.0) -> Image.Image:
    """Return the picture. A JPEG may come out up to `shrink` times smaller, which is much faster."""
    return _upright(_open(content), shrink)


def _smallest_size(size: Sequence[int], shrink: float) -> tuple[int, int]:
    return max(1, round(size[0] / shrink)), max(1, round(size[1] / shrink))


def jpeg_reduction(size: Sequence[int], shrink: float) -> int:
    """Return how many times smaller `decode` makes a JPEG of some width and height: 1, 2, 4 or 8, as in Pillow."""
    width, height = _smallest_size(size, shrink)
    ratio = min(size[0] // width, size[1] // height) if shrink >= 2 else 1
    power_of_two_below = 1 << (ratio.bit_length() - 1)
    return min(_MAX_JPEG_REDUCTION, power_of_two_below)


def _upright(image: Image.Image, shrink: float = 1.0) -> Image.Image:
    if shrink >= 2:
        image.draft("RGB", _smallest_size(image.size, shrink))
    image.load()
    if image.getexif().get(_ORIENTATION, 1) != 1:
        ImageOps.exif_transpose(image, in_place=True)
    return as_rgb(image)


def examine(content: bytes) -> Examined:
    """Decode a file to its end, and describe its picture."""
    return examine_with_preview(content)[0]


def _examine_opened(image: Image.Image) -> tuple[Examined, Image.Image]:
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(_TOO_LARGE)
    if image.format in ("JPEG", "MPO"):
        size = image.size[::-1] if image.getexif().get(_ORIENTATION) in _SIDEWAYS else image.size
        return Examined(size), _upright(image, shrink=min(_MAX_JPEG_REDUCTION, min(size) / _SMALLEST_PREVIEW))
    if image.format == "PNG" and image.mode in ("RGB", "L"):
        image.load()
        # Only metadata could rotate the picture, and some of it is read only after the pixels.
        if image.info.keys() <= {"dpi", "gamma", "srgb", "Software"}:
            return Examined(image.size), as_rgb(image)
    kind = _deep_kind(image)
    preview = _upright(image)
    span = None
    if kind:
        low, high = span_of(np.asarray(image))
        span = (kind, low, high)
        if high > low:
            # The scale of the whole data set is not known yet, so the preview uses the image's own.
            preview = as_rgb(Image.fromarray(to_bytes(np.asarray(image), (low, high))))
    return Examined(preview.size, span, light_ink=_background_for(image) != _WHITE), preview


def examine_with_preview(content: bytes) -> tuple[Examined, Image.Image]:
    """Return what `examine` does, and the picture in RGB, which may be decoded smaller."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _examine_opened(_open(content))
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


def shrinks_for(boxes: np.ndarray, size: int) -> np.ndarray:
    """Return how many times smaller each image may be decoded, if its part in [..., 4] boxes is to fill `size`."""
    return (boxes[..., 2:] - boxes[..., :2]).min(axis=-1) / size


def box_on(picture: Image.Image, full_size: np.ndarray, box: np.ndarray) -> tuple[float, float, float, float]:
    """Return where a box lies on a picture that was decoded smaller than its `full_size`."""
    width, height = picture.size
    across = width / int(full_size[0])
    down = height / int(full_size[1])
    left, top, right, bottom = box.tolist()
    return min(left * across, width), min(top * down, height), min(right * across, width), min(bottom * down, height)


def resized_box(picture: Image.Image, full_size: np.ndarray, box: np.ndarray, size: int, bicubic: bool) -> np.ndarray:
    method = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    return np.asarray(picture.resize((size, size), method, box_on(picture, full_size, box)))


def framed(content: bytes, full_size: np.ndarray, box: np.ndarray, size: int, bicubic: bool) -> np.ndarray:
    """Return uint8 [size, size, 3]: the part `box` of an image whose upright width and height are known."""
    return resized_box(decode(content, float(shrinks_for(box, size))), full_size, box, size, bicubic)


def as_jpeg(image: Image.Image) -> tuple[bytes, tuple[int, int]]:
    written = io.BytesIO()
    image.save(written, "JPEG", quality=_JPEG_QUALITY)
    return written.getvalue(), image.size


def shrunk(content: bytes, width: int, height: int, short_side: int) -> tuple[bytes, tuple[int, int]]:
    """Return a JPEG whose short side is at most `short_side`, and its size. A small plain JPEG is left unchanged."""
    shrink = max(1, min(width, height) / short_side)
    if shrink == 1 and is_plain_jpeg(content):
        return content, (width, height)
    size = round(width / shrink), round(height / shrink)
    return as_jpeg(decode(content, shrink).resize(size, Image.Resampling.BILINEAR))
