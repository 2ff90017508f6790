"""The optimiser, and clipping."""

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from scaling.study.config import RunConfig

_FEW_WEIGHTS = 250_000


def make_optimizer(network: nn.Module, config: RunConfig, fused: bool = True) -> torch.optim.Optimizer:
    """Return AdamW or SGD, decaying the kernels only."""
    kernels: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, weight in network.named_parameters():
        (kernels if name.endswith("weight") and weight.ndim > 1 else others).append(weight)
    groups = [{"params": kernels, "weight_decay": config.weight_decay}, {"params": others, "weight_decay": 0.0}]
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=config.lr, momentum=config.momentum)
    return torch.optim.AdamW(groups, lr=config.lr, betas=(config.beta1, config.beta2), fused=fused)


def clip_gradients(weights: list[torch.Tensor], clip_norm: float) -> None:
    """Scale all gradients down together, where their norm is above `clip_norm`."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    if isinstance(gradients[0], DTensor) or not gradients[0].is_cpu or sum(map(torch.numel, gradients)) > _FEW_WEIGHTS:
        nn.utils.clip_grad_norm_(weights, clip_norm, foreach=True)
        return
    # On a CPU, torch takes the tensors one at a time, which is a twentieth of a small model's step.
    scale = clip_norm / (torch.cat([gradient.flatten() for gradient in gradients]).square().sum().sqrt() + 1e-6)
    if scale < 1:
        torch._foreach_mul_(gradients, scale)
