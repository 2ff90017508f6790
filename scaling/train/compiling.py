"""Deciding whether `torch.compile` saves a run time, and compiling its training pass."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import nn

from scaling.errors import ScalingWarning, first_line
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.study.units import parse_budget

Forward = Callable[[torch.Tensor], torch.Tensor]

# These are estimates, not measurements.
# Compiling takes about a minute and saves about a fifth of the time, so a run must be this long to repay it.
_REPAYING_SECONDS = 300
# An uncompiled ("eager") step reaches this share of a card's peak, unless it waits for Python to launch its kernels.
_EAGER_SHARE_OF_PEAK = 1 / 3
_SHORTEST_EAGER_STEP_SECONDS = 0.005


def repays_compiling(run: Run, steps: int, resources: Resources, gpu_peak_flops: float) -> bool:
    """Tell whether the `steps` that a run has left on a GPU are enough to repay compiling."""
    # A time budget's steps were timed uncompiled, and compiling would shorten each family's time by another share.
    if parse_budget(run.config.budget).unit == "seconds":
        return False
    if resources.strategy == "fsdp" and resources.ranks > 1:
        return False
    step_seconds = run.step_flops / (resources.ranks * gpu_peak_flops * _EAGER_SHARE_OF_PEAK)
    return steps * max(step_seconds, _SHORTEST_EAGER_STEP_SECONDS) >= _REPAYING_SECONDS


@cache
def can_compile(device: torch.device) -> bool:
    """Compile one small function, and warn if that fails, as it does on a machine with no C compiler."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # Dynamo, Inductor and Triton each have their own.
        cause = first_line(error)
        message = f"torch.compile does not work here, so runs train uncompiled, and more slowly. It says: {cause}"
        warnings.warn(message, ScalingWarning, stacklevel=2)
        return False
    return True


def compiled(network: nn.Module, *, cuda_graphs: bool) -> Forward:
    """Return a network's training pass, compiled on first use. The network itself stays as it is, for evaluation.

    CUDA graphs overwrite their last outputs, so they suit only gradients that are used before the next pass.
    """
    # A worker trains many models, and past eight variants of one function torch stops compiling it.
    torch.compiler.reset()
    inner = torch.compile(
        lambda images: network(images), mode="reduce-overhead" if cuda_graphs else None, dynamic=False
    )

    def forward(images: torch.Tensor) -> torch.Tensor:
        if cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        return inner(images)

    return forward
