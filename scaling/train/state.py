"""Weights and optimiser state as plain CPU tensors, the same however many devices hold them."""

from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor

from scaling.models.trained import Weights
from scaling.train import ranks


def _whole(tensor: torch.Tensor, keep: bool = True) -> torch.Tensor:
    # Every rank takes part in gathering a sharded tensor, even one that has no use for the copy.
    whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return whole.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) if keep else torch.empty(0)


def _placed(value: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if value.ndim == 0:
        return value.to(like.device, copy=True)
    if isinstance(like, DTensor):
        return distribute_tensor(value.to(like.device), like.device_mesh, like.placements, src_data_rank=None).clone()
    return torch.empty_like(like).copy_(value)


def gather_weights(network: nn.Module) -> Weights:
    return {name: _whole(tensor) for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Weights) -> None:
    network.load_state_dict({name: _placed(weights[name], like) for name, like in network.state_dict().items()})


def gather_optimizer(network: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Weights]:
    """Return the optimiser's state by parameter name, complete on the first rank only."""
    return {
        name: {slot: _whole(value, keep=ranks.rank() == 0) for slot, value in optimizer.state[weight].items()}
        for name, weight in network.named_parameters()
    }


def load_optimizer(network: nn.Module, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    for name, weight in network.named_parameters():
        optimizer.state[weight] = {slot: _placed(value, weight) for slot, value in state[name].items()}


class WeightAverage:
    """An exponential moving average of the weights, or with a decay of 0 nothing at all."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.decay, self.network = decay, network
        self.means = {name: weight.detach().clone() for name, weight in network.named_parameters() if decay}

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.decay:
            # Corrected as Adam's moments are, or a short run would average mostly its starting weights.
            rate = (1 - self.decay) / (1 - self.decay**step)
            torch._foreach_lerp_(list(self.means.values()), list(self.network.parameters()), rate)

    @torch.no_grad()
    def apply(self) -> None:
        for name, mean in self.means.items():
            self.network.get_parameter(name).copy_(mean)

    def gather(self) -> Weights:
        return {name: _whole(mean) for name, mean in self.means.items()}

    def load(self, means: Weights) -> None:
        self.means = {name: _placed(means[name], like) for name, like in self.means.items()}
