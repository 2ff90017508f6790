"""Converting deep images, which hold floats or more than 8 bits, to bytes. One scale serves a whole data set."""

import numpy as np

# The default values for black and white, by kind of deep image.
USUAL_RANGES = {"int": (0.0, 65535.0), "float": (0.0, 255.0)}
# Two more bits multiply every value by four, so a new image that is off by three times is on another scale.
_OTHER_SCALE = 3
# An image's span is taken from about this many of its values.
_SAMPLED_VALUES = 50_000
# Maps mark the places without data with a huge number.
_NO_DATA = 1e30


class UnknownScale(Exception):
    """An image whose values do not show which of them are black and white. The message says what to do."""


def value_range(low: float, high: float, floats: bool) -> tuple[float, float]:
    """Return the values that stand for black and white, given a data set's lowest and highest values."""
    if not floats and low >= 0 and high < 2**16:
        # A camera of 10, 12 or 14 bits is saved in 16.
        return 0.0, next((2.0**bits - 1 for bits in (8, 10, 12, 14) if high < 2**bits), 65535.0)
    # Values that reach well into 0 to 1, or into 0 to 255, are taken to be on that scale.
    if low >= 0 and 0.5 < high <= 1:
        return 0.0, 1.0
    if low >= 0 and 64 < high <= 255:
        return 0.0, 255.0
    return (low, high) if high > low else (0.0, max(1.0, high))


def span_of(values: np.ndarray) -> tuple[float, float]:
    """Return an image's lowest and highest values, ignoring a few hot or dead pixels."""
    # The step is made odd, so that the sample does not keep to the same few columns of an even width.
    step = max(1, values.size // _SAMPLED_VALUES) | 1
    values = values.ravel()[::step]
    values = values[np.abs(values.astype(np.float64)) < _NO_DATA]
    low, high = np.quantile(values, (0.001, 0.999), method="nearest") if len(values) else (0, 0)
    return float(low), float(high)


def _evident_range(values: np.ndarray, kind: str) -> tuple[float, float]:
    """Return the values for black and white if the image alone makes them clear, or else raise UnknownScale."""
    low, high = span_of(values)
    if low >= 0 and kind == "float" and high <= 1:
        return 0.0, 1.0
    if low >= 0 and kind == "float" and 64 < high <= 255:
        return 0.0, 255.0
    if low >= 0 and kind == "int" and high < 2**16:
        # Bytes become 16 bits by a factor of 257 or 256.
        was_8_bits = (values % 257 == 0).all() or (values % 256 == 0).all()
        is_beyond_14_bits = high >= 2**14
        if is_beyond_14_bits or was_8_bits:
            return USUAL_RANGES["int"]
    readings = "a bright image of fewer bits or a dark one of 16" if kind == "int" else "on any scale"
    raise UnknownScale(
        f"its values run from {low:g} to {high:g}, which could be {readings}, and the model learnt from no such "
        "files. Save it with 8 bits, or as floats from 0 to 1"
    )


def range_for_new_image(
    values: np.ndarray, kind: str, trained_range: tuple[float, float] | None, peaks: list[float] | None
) -> tuple[float, float] | None:
    """Return what is black and white in a deep image that a model is to label, or None for the usual range.

    `trained_range` is that of the training images of this kind, if it was not the usual one. `peaks` are the
    highest values of the dimmest and of the brightest of them.
    """
    if not (trained_range or peaks):
        evident = _evident_range(values, kind)
        return None if evident == USUAL_RANGES[kind] else evident
    black, white = trained_range or USUAL_RANGES[kind]
    dimmest = peaks[0] if peaks else black
    peak = span_of(values)[1]
    is_too_dark = dimmest > black and peak - black < (dimmest - black) / _OTHER_SCALE
    is_too_bright = peak - black > (white - black) * _OTHER_SCALE
    if is_too_dark or is_too_bright:
        raise UnknownScale(
            f"its values reach {peak:g}, but those of the model's own images reached {dimmest:g} to {white:g}, so it "
            "seems to be on another scale. Save it on theirs, or with 8 bits"
        )
    return trained_range


def to_bytes(values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    black, white = span
    scaled = (np.nan_to_num(values.astype(np.float64)).clip(black, white) - black) * (255 / (white - black))
    return scaled.round().astype(np.uint8)
