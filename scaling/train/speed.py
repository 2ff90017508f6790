"""What a device could do at best, to set a run's speed against."""

import time
from functools import cache

import torch

# NVIDIA's dense bf16 figures, in FLOP/s, by the start of the card's name.
_BF16_PEAKS = {"NVIDIA H100 80GB HBM3": 989e12, "NVIDIA H200": 989e12, "NVIDIA A100": 312e12}


@cache
def peak_flops(device: torch.device, precision: str) -> float:
    """Return a known card's published peak, or else the best rate of a large matrix product here."""
    on_gpu = device.type == "cuda"
    if on_gpu and precision == "bf16":
        name = torch.cuda.get_device_name(device)
        if peaks := [peak for card, peak in _BF16_PEAKS.items() if name.startswith(card) and "NVL" not in name]:
            return peaks[0]
    size, times = 4096 if on_gpu else 512, []
    matrix = torch.ones(size, size, device=device, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    for _ in range(6):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
