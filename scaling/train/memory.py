"""Training the same run in less of a device's memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from scaling.models.layers import batch_norms
from scaling.study.resources import Resources
from scaling.study.run import Run

_CONTAINERS = nn.Sequential | nn.ModuleList


def _blocks(module: nn.Module) -> list[nn.Module]:
    """Return the innermost modules that are members of a list of layers, and have layers of their own."""
    blocks = []
    for child in module.children():
        is_block = isinstance(module, _CONTAINERS) and not isinstance(child, _CONTAINERS) and list(child.children())
        if inner_blocks := _blocks(child):
            blocks += inner_blocks
        elif is_block:
            blocks.append(child)
    return blocks


@contextmanager
def _keeping_statistics(block: nn.Module) -> Iterator[None]:
    """Restore BatchNorm's running statistics afterwards, so that recomputing a block does not update them twice."""
    saved = [(buffer, buffer.clone()) for norm in batch_norms(block) for buffer in norm.buffers()]
    try:
        yield
    finally:
        for buffer, value in saved:
            buffer.data.copy_(value)


def _recomputed(block: nn.Module, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    def contexts() -> Any:
        return nullcontext(), _keeping_statistics(block)

    return checkpoint(partial(forward, **options), *inputs, use_reentrant=False, context_fn=contexts)


def recompute_activations(network: nn.Module) -> None:
    """Keep only each block's input for the backward pass, which computes the rest again. The results are the same."""
    for block in _blocks(network):
        block.forward = partial(_recomputed, block, block.forward)


def with_less_memory(run: Run, resources: Resources, has_batch_norm: bool) -> Resources | None:
    """Return resources under which a run needs less memory and keeps its id, or None if there are none."""
    passes = resources.accumulation(run.config.batch_size)
    images_per_pass = math.ceil(run.config.batch_size / (resources.ranks * passes))
    # A pass keeps at least two images.
    halved = resources.model_copy(update={"micro_batch": max(2, math.ceil(images_per_pass / 2))})
    # BatchNorm normalises each pass by itself, so smaller passes would make another run.
    if not has_batch_norm and halved.accumulation(run.config.batch_size) > passes:
        return halved
    return None if resources.recompute else resources.model_copy(update={"recompute": True})


def is_crowded() -> bool:
    """Tell whether other processes hold more of the GPU's memory than this process does."""
    if not torch.cuda.is_initialized():
        return False
    free, total = torch.cuda.mem_get_info()
    reserved_here = torch.cuda.memory_reserved()
    used_by_others = total - free - reserved_here
    return used_by_others > reserved_here
