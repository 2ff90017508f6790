"""How long a model takes to answer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from statistics import median

import torch
from torch import nn

from scaling.models.build import build_model
from scaling.study.run import Architecture

# Three is the fewest passes whose median ignores an outlier. A warm-up pass comes first, and is not counted.
_REPEATS = 3
# Every run measures its latency, so the measurement is brief.
_LATENCY_SECONDS = 0.02


@torch.no_grad()
def forward_seconds(network: nn.Module, images: torch.Tensor, at_least: float) -> float:
    """Return the median time of a forward pass, repeating it for `at_least` this many seconds."""
    times: list[float] = []
    while len(times) <= _REPEATS or sum(times[1:]) < at_least:
        start = time.perf_counter()
        # Reading a number back waits for a GPU to finish.
        network(images)[0, 0].item()
        times.append(time.perf_counter() - start)
    return median(times[1:])


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
def latency_seconds(shape: Architecture, device: torch.device) -> float:
    """Return the seconds of one image's forward pass in fp32, on a GPU or on one CPU thread."""
    with one_thread(), torch.random.fork_rng([]):
        network = build_model(shape).to(device).eval()
        image = torch.zeros(1, 3, shape.image_size, shape.image_size, device=device)
        return forward_seconds(network, image, _LATENCY_SECONDS)
