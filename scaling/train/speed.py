"""A device's peak FLOP/s, to compare a run's speed with."""

import time
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F

# NVIDIA's dense bf16 FLOP/s for a whole card, and its multiprocessors, by the start of the card's name.
_CARDS = {"NVIDIA H100 80GB HBM3": (989e12, 132), "NVIDIA H200": (989e12, 132), "NVIDIA A100": (312e12, 108)}
_SHARE_OF_BF16 = {"bf16": 1.0, "tf32": 0.5}
_TIMINGS = 4


def published_peak(name: str, multiprocessors: int, precision: str) -> float | None:
    """Return a known card's FLOP/s. A MIG slice has the card's name, and a part of its multiprocessors."""
    if "NVL" in name or precision not in _SHARE_OF_BF16:
        return None
    for card, (card_flops, card_multiprocessors) in _CARDS.items():
        if name.startswith(card):
            return card_flops * _SHARE_OF_BF16[precision] * multiprocessors / card_multiprocessors
    return None


def _best_rate(flops: float, compute: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(_TIMINGS):
        start = time.perf_counter()
        # Reading a number back waits for a GPU to finish.
        compute().flatten()[0].item()
        times.append(time.perf_counter() - start)
    return flops / min(times)


@cache
def peak_flops(device: torch.device, precision: str) -> float:
    """Return a known card's published peak, or else the best rate of a large product or convolution here."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        if peak := published_peak(card.name, card.multi_processor_count, precision):
            return peak
    size = 512 if device.type == "cpu" else 4096
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.ones(size, size, device=device, dtype=dtype)
    product_rate = _best_rate(2 * size**3, lambda: matrix @ matrix)
    if device.type != "cpu":
        return product_rate
    # Time a convolution too. It uses another library, and on AMD's processors may be twice as fast as a product.
    images = torch.ones(4, 128, 30, 30, dtype=dtype).contiguous(memory_format=torch.channels_last)
    kernels = torch.ones(128, 128, 3, 3, dtype=dtype).contiguous(memory_format=torch.channels_last)
    output_pixels = len(images) * 28 * 28  # Without padding, 30 px become 28.
    convolution_rate = _best_rate(2 * output_pixels * kernels.numel(), lambda: F.conv2d(images, kernels))
    return max(product_rate, convolution_rate)
