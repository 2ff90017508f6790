"""timm's Muon, with a step that suits small networks."""

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import Any

import timm.optim
import torch

# The options that `QuickMuon` supports. A run with any other option uses timm's own Muon.
QUICK_OPTIONS = {"nesterov", "ns_steps"}
# The coefficients of the Newton-Schulz polynomial, one set for each step. These are timm's default.
_COEFFICIENTS = timm.optim.muon._COEFFICIENTS["quintic"]
# Past this aspect ratio `_through_gram` takes fewer FLOPs: about half, for a 3 x 3 convolution. It squares the
# condition number, which fp32 bears for a few steps only.
_GRAM_ASPECT = 1.5
_MAX_GRAM_STEPS = 3
# An orthogonalised update is scaled to this root mean square, which is usual for AdamW's (arXiv 2502.16982).
_UPDATE_RMS = 0.2


def _normalised(matrices: torch.Tensor) -> torch.Tensor:
    return matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)


def _through_gram(x: torch.Tensor, steps: int) -> torch.Tensor:
    """Take the Newton-Schulz steps on the small Gram matrix of x, since each multiplies x by a polynomial of it."""
    gram = torch.bmm(x, x.mT)
    factors: list[torch.Tensor] = []
    for a, b, c in _COEFFICIENTS[:steps]:
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return reduce(torch.bmm, [*reversed(factors), x])


def orthogonalised(matrices: torch.Tensor, steps: int) -> torch.Tensor:
    """Return [matrices, rows, columns], no taller than wide, with all singular values brought near to 1."""
    _, rows, columns = matrices.shape
    if steps <= _MAX_GRAM_STEPS and columns > _GRAM_ASPECT * rows:
        return _through_gram(_normalised(matrices), steps)
    # Most CPUs emulate bf16, at a tenth of the speed of fp32.
    x = _normalised(matrices if matrices.is_cpu else matrices.bfloat16())
    for step in range(steps):
        a, b, c = _COEFFICIENTS[min(step, len(_COEFFICIENTS) - 1)]
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class QuickMuon(timm.optim.Muon):
    """timm's Muon with the same updates and state, made faster by orthogonalising matrices of one shape together."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight] = _first_state(weight, group)
            if weights and group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            if matrices := [weight for weight in weights if self.state[weight]["use_muon"]]:
                self._muon_step(matrices, group)
            if others := [weight for weight in weights if not self.state[weight]["use_muon"]]:
                self._adam_step(others, group)
        return loss

    def _muon_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        gradients = [weight.grad for weight in weights]
        updates: Any = [self.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_lerp_(updates, gradients, 1 - group["momentum"])
        if group["nesterov"]:
            updates = torch._foreach_lerp(gradients, updates, group["momentum"])
        # A tall matrix is transposed, and so is batched with the wide ones of the same sides.
        by_shape = defaultdict(list)
        for weight, update in zip(weights, updates, strict=True):
            matrix = update.flatten(1)
            is_tall = len(matrix) > matrix.shape[1]
            wide_matrix = matrix.T if is_tall else matrix
            by_shape[wide_matrix.shape].append((weight, wide_matrix, is_tall))
        for (_, columns), entries in by_shape.items():
            directions = orthogonalised(torch.stack([matrix for _, matrix, _ in entries]), group["ns_steps"])
            rate = group["lr"] * _UPDATE_RMS * columns**0.5
            for (weight, _, is_tall), direction in zip(entries, directions, strict=True):
                weight.sub_((direction.T if is_tall else direction).reshape(weight.shape), alpha=rate)

    def _adam_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        beta1, beta2 = group["betas"]
        gradients = [weight.grad for weight in weights]
        means: Any = [self.state[weight]["exp_avg"] for weight in weights]
        squares = [self.state[weight]["exp_avg_sq"] for weight in weights]
        counts = [self.state[weight]["step"] for weight in weights]
        torch._foreach_add_(counts, 1)
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - beta2)
        if group["nesterov"]:
            means = torch._foreach_lerp(means, gradients, 1 - beta1)
        steps = [count.item() for count in counts]
        corrections = [(1 - beta2**step) ** 0.5 for step in steps]
        scales = torch._foreach_sqrt(squares)
        torch._foreach_add_(scales, [group["eps"] * correction for correction in corrections])
        rates = [
            -group["lr"] * correction / (1 - beta1**step) for step, correction in zip(steps, corrections, strict=True)
        ]
        torch._foreach_addcdiv_(weights, means, scales, rates)


def _first_state(weight: torch.Tensor, group: dict[str, Any]) -> dict[str, Any]:
    if not group.get("use_fallback") and timm.optim.muon._is_suitable_for_muon(weight):
        return {"use_muon": True, "momentum_buffer": torch.zeros_like(weight)}
    return {
        "use_muon": False,
        "step": torch.tensor(0.0),
        "exp_avg": torch.zeros_like(weight),
        "exp_avg_sq": torch.zeros_like(weight),
    }
