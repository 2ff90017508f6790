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
from scaling.models.build import head_name
from scaling.models.initialising import first_convolution
from scaling.models.layers import rate_scales
from scaling.study.config import RunConfig
from scaling.train import state
from scaling.train.muon import QUICK_OPTIONS, QuickMuon

# torch's own, whose state is kept by the parameters' names, and can be sharded.
PLAIN = ("adamw", "sgd")
_FEW_WEIGHTS = 250_000
_TRIAL_STEPS, _TRIAL_BREAK = 14, 7


def uses(optimizer: str) -> set[str]:
    """Return which of the settings `beta1`, `beta2` and `momentum` an optimiser has."""
    if optimizer in PLAIN:
        return {"momentum"} if optimizer == "sgd" else {"beta1", "beta2"}
    if (name := optimizer.removeprefix("lookahead_")) not in (known := timm.optim.list_optimizers()):
        raise InputError(f"timm has no optimizer {shown(optimizer)}. {suggestion(name, map(str, known))}")
    info = timm.optim.get_optimizer_info(name)
    return {*["beta1", "beta2"] * info.has_betas, *["momentum"] * info.has_momentum}


def make_optimizer(
    weights: Mapping[str, nn.Parameter],
    config: RunConfig,
    fused: bool = True,
    scales: Mapping[str, float] | None = None,
    head: str = "head",
    whitened: str = "",
) -> torch.optim.Optimizer:
    """Return an optimiser of the unfrozen weights, which decays the kernels only. `scales` are of the rate.

    `head` names the last layer, and `whitened` the first one's kernel, if it was whitened.
    """
    grouped = defaultdict(list)
    for name, weight in ((name, weight) for name, weight in weights.items() if weight.requires_grad):
        is_kernel = name.endswith("weight") and weight.ndim > 1
        # Muon is for hidden kernels, and leaves the rest to AdamW.
        hidden = is_kernel and not ("muon" in config.optimizer and (name == whitened or name.startswith(f"{head}.")))
        # Decay would take away the scale that whitening gave the first layer.
        is_decayed = is_kernel and name != whitened
        grouped[not is_decayed, not hidden, (scales or {}).get(name, 1.0)].append(weight)
    groups = [
        {"params": own, "weight_decay": 0.0 if undecayed else config.weight_decay, "lr_scale": scale}
        | ({"use_fallback": True} if outer and "muon" in config.optimizer else {})
        for (undecayed, outer, scale), own in sorted(grouped.items(), key=lambda item: item[0])
    ]
    arguments: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(config.optimizer_args or "{}").items()
    }
    betas = config.beta1, config.beta2
    given: dict[str, Any] = {"momentum": config.momentum} if "momentum" in uses(config.optimizer) else {}
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, config.lr, **(given | arguments))
    if config.optimizer == "adamw":
        given |= {"betas": betas, "fused": fused}
        return torch.optim.AdamW(groups, config.lr, **(given | arguments))
    # Each has betas of its own, unless the run sets them.
    given |= {} if betas == (0.9, 0.999) else {"betas": betas}
    if config.optimizer == "muon" and arguments.keys() <= QUICK_OPTIONS:
        return QuickMuon(groups, config.lr, config.weight_decay, **given | arguments)
    return timm.optim.create_optimizer_v2(groups, config.optimizer, config.lr, config.weight_decay, **given | arguments)


def network_optimizer(
    network: nn.Module, weights: Mapping[str, nn.Parameter], config: RunConfig, fused: bool = True
) -> torch.optim.Optimizer:
    """Return the optimiser of a network's `weights`, with any of its objective's."""
    scales = rate_scales(network, config.layer_decay) if config.layer_decay < 1 else None
    head = head_name(network) if "muon" in config.optimizer else ""
    first = first_convolution(network).weight if config.whiten else None
    whitened = next((name for name, weight in weights.items() if weight is first), "")
    return make_optimizer(weights, config, fused, scales, head, whitened)


def _trial(config: RunConfig, interrupted: bool) -> list[torch.Tensor]:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 8))
    weights = dict(network.named_parameters())
    optimizer = make_optimizer(weights, config)
    for step in range(_TRIAL_STEPS):
        if interrupted and step == _TRIAL_BREAK:
            torch.save(state.gather_optimizer(weights, optimizer), file := io.BytesIO())
            file.seek(0)
            optimizer = make_optimizer(weights, config)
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
    if optimizer in PLAIN and not arguments:
        return True
    with state.own_random_state(), torch.enable_grad():
        try:
            straight = _trial(config, interrupted=False)
        except Exception as error:  # An optimiser can refuse its arguments, or want a missing library, in any way.
            way_out = "Check optimizer_args." if arguments else "Take another."
            raise InputError(
                f"optimizer {optimizer} cannot take a plain step ({str(error)[:300]}). {way_out}"
            ) from None
        try:
            return all(map(torch.equal, straight, _trial(config, interrupted=True)))
        except Exception:
            return False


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
