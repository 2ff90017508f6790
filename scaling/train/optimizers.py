"""The optimiser, and clipping."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

import timm.optim
import torch
from torch import nn
from torch.distributed.tensor import DTensor

from scaling.errors import InputError, shown, suggestion
from scaling.models.head import head_name
from scaling.models.initialising import first_convolution
from scaling.models.layers import rate_scales
from scaling.study.config import RunConfig
from scaling.train import state
from scaling.train.muon import QUICK_OPTIONS, QuickMuon

# The state of torch's own optimisers is saved by parameter name, and can be sharded.
TORCH_OPTIMIZERS = ("adamw", "sgd")
# Up to this many weights, `clip_gradients` copies all gradients into one tensor.
_FEW_WEIGHTS = 250_000
# The defaults of `beta1` and `beta2` in a run's settings.
_DEFAULT_BETAS = (0.9, 0.999)
# Lookahead updates every 6 steps. The toy run in `resumes_exactly` has one such update on each side of its checkpoint.
_TOY_STEPS = 14
_TOY_CHECKPOINT_STEP = 7


def uses(optimizer: str) -> set[str]:
    """Return which of the settings `beta1`, `beta2` and `momentum` an optimiser has."""
    if optimizer in TORCH_OPTIMIZERS:
        return {"momentum"} if optimizer == "sgd" else {"beta1", "beta2"}
    name = optimizer.removeprefix("lookahead_")
    timm_names = timm.optim.list_optimizers()
    if name not in timm_names:
        raise InputError(f"timm has no optimizer {shown(optimizer)}. {suggestion(name, map(str, timm_names))}")
    info = timm.optim.get_optimizer_info(name)
    settings: set[str] = set()
    if info.has_betas:
        settings |= {"beta1", "beta2"}
    if info.has_momentum:
        settings.add("momentum")
    return settings


def _parameter_groups(
    weights: Mapping[str, nn.Parameter], config: RunConfig, scales: Mapping[str, float], head: str, whitened_kernel: str
) -> list[dict[str, Any]]:
    is_muon = "muon" in config.optimizer
    by_kind = defaultdict(list)
    for name, weight in weights.items():
        if not weight.requires_grad:
            continue
        is_kernel = name.endswith("weight") and weight.ndim > 1
        # Decay would take away the scale that whitening gave the first layer.
        skips_decay = not is_kernel or name == whitened_kernel
        is_outer_layer = name == whitened_kernel or name.startswith(f"{head}.")
        # Muon is for hidden kernels, and leaves the rest to AdamW.
        skips_muon = not is_kernel or (is_muon and is_outer_layer)
        scale = scales.get(name, 1.0) * (config.outer_rate if is_outer_layer else 1)
        by_kind[skips_decay, skips_muon, scale].append(weight)
    groups = []
    # Keep these groups and their order: clipping sums in this order, and checkpoints store timm's state by position.
    for kind in sorted(by_kind):
        skips_decay, skips_muon, scale = kind
        weight_decay = 0.0 if skips_decay else config.weight_decay
        group: dict[str, Any] = {"params": by_kind[kind], "weight_decay": weight_decay, "lr_scale": scale}
        if is_muon and skips_muon:
            group["use_fallback"] = True
        groups.append(group)
    return groups


def _make_optimizer(
    weights: Mapping[str, nn.Parameter],
    config: RunConfig,
    *,
    fused: bool = True,
    scales: Mapping[str, float] | None = None,
    head: str = "head",
    whitened_kernel: str = "",
) -> torch.optim.Optimizer:
    """Return an optimiser of the unfrozen weights. Only kernels decay, and `scales` multiply the weights' rates.

    `head` names the last layer, and `whitened_kernel` the first one's kernel, if it was whitened.
    """
    groups = _parameter_groups(weights, config, scales or {}, head, whitened_kernel)
    user_arguments = json.loads(config.optimizer_args or "{}")
    betas = config.beta1, config.beta2
    arguments: dict[str, Any] = {}
    if "momentum" in uses(config.optimizer):
        arguments["momentum"] = config.momentum
    if config.optimizer == "adamw":
        arguments |= {"betas": betas, "fused": fused}
    elif config.optimizer != "sgd" and betas != _DEFAULT_BETAS:
        # Each of timm's optimisers has its own default betas, which hold unless the run sets others.
        arguments["betas"] = betas
    arguments |= {name: tuple(value) if isinstance(value, list) else value for name, value in user_arguments.items()}

    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, config.lr, **arguments)
    if config.optimizer == "adamw":
        return torch.optim.AdamW(groups, config.lr, **arguments)
    if config.optimizer == "muon" and user_arguments.keys() <= QUICK_OPTIONS:
        return QuickMuon(groups, config.lr, config.weight_decay, **arguments)
    return timm.optim.create_optimizer_v2(groups, config.optimizer, config.lr, config.weight_decay, **arguments)


def network_optimizer(
    network: nn.Module, weights: Mapping[str, nn.Parameter], config: RunConfig, *, fused: bool = True
) -> torch.optim.Optimizer:
    """Return the optimiser for `weights`, which are the network's and any that its objective has."""
    scales = rate_scales(network, config.layer_decay) if config.layer_decay < 1 else None
    head = head_name(network) if "muon" in config.optimizer or config.outer_rate != 1 else ""
    first_kernel = first_convolution(network).weight if config.whiten else None
    whitened_kernel = next((name for name, weight in weights.items() if weight is first_kernel), "")
    return _make_optimizer(weights, config, fused=fused, scales=scales, head=head, whitened_kernel=whitened_kernel)


def _train_toy_network(config: RunConfig, *, interrupted: bool) -> list[torch.Tensor]:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 8))
    weights = dict(network.named_parameters())
    optimizer = _make_optimizer(weights, config)
    for step in range(_TOY_STEPS):
        if interrupted and step == _TOY_CHECKPOINT_STEP:
            file = io.BytesIO()
            torch.save(state.gather_optimizer(weights, optimizer), file)
            file.seek(0)
            optimizer = _make_optimizer(weights, config)
            state.load_optimizer(weights, optimizer, torch.load(file, weights_only=True))
        state.reseed(step)
        optimizer.zero_grad()
        network(torch.randn(4, 3, 4, 4)).square().mean().backward()
        optimizer.step()
    return list(weights.values())


@cache
def resumes_exactly(optimizer: str, arguments: str | None) -> bool:
    """Train a toy network twice, once through a checkpoint, and tell whether they agree. Refuse what cannot train."""
    config = RunConfig(data="", model="", budget="", optimizer=optimizer, optimizer_args=arguments)
    if optimizer in TORCH_OPTIMIZERS and not arguments:
        return True
    with state.own_random_state(), torch.enable_grad():
        try:
            uninterrupted = _train_toy_network(config, interrupted=False)
        except Exception as error:  # An optimiser can refuse its arguments, or want a missing library, in any way.
            way_out = "Check optimizer_args." if arguments else "Take another."
            raise InputError(
                f"optimizer {optimizer} cannot take a plain step ({str(error)[:300]}). {way_out}"
            ) from None
        try:
            return all(map(torch.equal, uninterrupted, _train_toy_network(config, interrupted=True)))
        except Exception:
            return False


def clip_gradients(weights: list[torch.Tensor], clip_norm: float) -> None:
    """Scale all gradients down together, where their norm is above `clip_norm`."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    is_whole_on_cpu = not isinstance(gradients[0], DTensor) and gradients[0].is_cpu
    if not is_whole_on_cpu or sum(map(torch.numel, gradients)) > _FEW_WEIGHTS:
        nn.utils.clip_grad_norm_(weights, clip_norm, foreach=True)
        return
    # On a CPU, torch takes the tensors one at a time, which is a twentieth of a small model's step.
    norm = torch.cat([gradient.flatten() for gradient in gradients]).square().sum().sqrt()
    scale = clip_norm / (norm + 1e-6)  # As in torch's `clip_grad_norm_`.
    if scale < 1:
        torch._foreach_mul_(gradients, scale)
