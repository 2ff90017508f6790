"""Bringing images of more than 8 bits, or of floats, to bytes. One scale serves a whole data set."""

import numpy as np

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
