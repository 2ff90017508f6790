"""Weights and optimiser state as plain CPU tensors, the same however many devices hold them."""

from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor

from scaling.models.trained import Weights
from scaling.train import ranks


def whole_tensor(tensor: torch.Tensor, keep: bool = True) -> torch.Tensor:
    # Every rank takes part in gathering a sharded tensor, even one that has no use for the copy.
    whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return whole.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) if keep else torch.empty(0)


def placed_like(value: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if value.ndim == 0:
        return value.to(like.device, copy=True)
    if isinstance(like, DTensor):
        return distribute_tensor(value.to(like.device), like.device_mesh, like.placements, src_data_rank=None).clone()
    return torch.empty_like(like).copy_(value)


def gather_weights(network: nn.Module) -> Weights:
    return {name: whole_tensor(tensor) for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Weights) -> None:
    network.load_state_dict({name: placed_like(weights[name], like) for name, like in network.state_dict().items()})


def gather_optimizer(network: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Weights]:
    """Return the optimiser's state by parameter name, complete on the first rank only."""
    return {
        name: {slot: whole_tensor(value, keep=ranks.rank() == 0) for slot, value in optimizer.state[weight].items()}
        for name, weight in network.named_parameters()
    }


def load_optimizer(network: nn.Module, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    for name, weight in network.named_parameters():
        optimizer.state[weight] = {slot: placed_like(value, weight) for slot, value in state[name].items()}
