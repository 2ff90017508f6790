"""Weights and optimiser state as plain CPU tensors, the same however many devices hold them."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.utils._pytree import tree_map_only

from scaling.models.trained import Weights
from scaling.train import ranks

# The checkpoint key for an optimiser's whole `state_dict`. No parameter has this name.
_STATE_DICT_KEY = ""


def whole_tensor(tensor: torch.Tensor, *, keep: bool = True) -> torch.Tensor:
    """Return a CPU copy of a tensor that may be sharded, or without `keep` an empty tensor."""
    # Every rank takes part in gathering a sharded tensor, even one that has no use for the copy.
    whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return whole.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) if keep else torch.empty(0)


def placed_like(value: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Return a copy of `value` that is on the device of `like`, and sharded as that is."""
    if value.ndim == 0:
        return value.to(like.device, copy=True)
    if isinstance(like, DTensor):
        return distribute_tensor(value.to(like.device), like.device_mesh, like.placements, src_data_rank=None).clone()
    return torch.empty_like(like).copy_(value)


def gather_weights(network: nn.Module) -> Weights:
    return {name: whole_tensor(tensor) for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Weights) -> None:
    network.load_state_dict({name: placed_like(weights[name], like) for name, like in network.state_dict().items()})


def _is_saved_by_name(optimizer: torch.optim.Optimizer) -> bool:
    return type(optimizer) in (torch.optim.AdamW, torch.optim.SGD)


def gather_optimizer(weights: Mapping[str, nn.Parameter], optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Return the optimiser's state, complete on the first rank only: by parameter name, or as its `state_dict`."""
    if not _is_saved_by_name(optimizer):
        return {_STATE_DICT_KEY: tree_map_only(torch.Tensor, whole_tensor, optimizer.state_dict())}
    return {
        name: {
            slot: whole_tensor(value, keep=ranks.rank() == 0) for slot, value in optimizer.state.get(weight, {}).items()
        }
        for name, weight in weights.items()
    }


def load_optimizer(
    weights: Mapping[str, nn.Parameter], optimizer: torch.optim.Optimizer, state: dict[str, Any]
) -> None:
    if _is_saved_by_name(optimizer):
        for name, weight in weights.items():
            if state[name]:
                optimizer.state[weight] = {slot: placed_like(value, weight) for slot, value in state[name].items()}
        return
    # The rates are this run's, and the checkpoint may be that of another budget.
    rates = [group["lr"] for group in optimizer.param_groups]
    optimizer.load_state_dict(tree_map_only(torch.Tensor, torch.clone, state[_STATE_DICT_KEY]))
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate


def share_buffers(network: nn.Module) -> None:
    """Give every rank the first one's buffers, such as BatchNorm's statistics, which are the ones that are saved."""
    if ranks.world_size() > 1 and (buffers := saved_buffers(network)):
        first_rank_buffers = ranks.from_first({name: buffer.cpu() for name, buffer in buffers.items()})
        for name, value in first_rank_buffers.items():
            buffers[name].copy_(value)


def saved_buffers(network: nn.Module) -> dict[str, torch.Tensor]:
    saved = network.state_dict().keys()
    return {name: buffer for name, buffer in network.named_buffers() if name in saved}


def reseed(seed: int) -> None:
    """Seed torch, Python and NumPy, since a user's layers or an optimiser may draw from any of them."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def own_random_state() -> Iterator[None]:
    """Leave the caller's random streams as they were."""
    python = random.getstate()
    numpy = np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
