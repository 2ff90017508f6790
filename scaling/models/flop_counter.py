"""Counting FLOPs, and naming the operations that cannot be counted."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count, flop_registry

aten = torch.ops.aten
# As in the papers, work that is linear in the size of a tensor is left out. It is known by torch's tags, by a word in
# the operation's name, or by its whole name.
_LINEAR_TAGS = {"pointwise", "reduction", "view_copy", "inplace_view", "nondeterministic_seeded"}
_LINEAR_WORDS = re.compile(
    "norm|pool|softmax|dropout|upsample|pad|loss|cross_entropy|embedding|grid_sampler"
    "|index|scatter|gather|select|slice|masked|split|cat|stack|view|copy|clone"
    "|zero|ones|empty|full|fill|arange|linspace|eye|tensor|lift|detach|scalar"
    "|roll|flip|repeat|im2col|col2im|unfold|shuffle|tri|diag|sort|topk|cumsum"
    "|cumprod|glu|elu|hard|sigmoid|softplus|mish|threshold|where|nonzero|unique"
    "|median|one_hot|equal|assert|record_function|rand|bernoulli|uniform|floor_divide"
)
_LINEAR_NAMES = ("sum", "mean", "var", "var_mean", "std", "max", "min")
# An operation with one of these words is never linear, although "triangular_solve" also matches "tri".
_HEAVY_WORDS = re.compile("linalg|trilinear|matrix|triangular|dist|rnn|attention")


def _is_pointwise_in_place(name: str) -> bool:
    """An in-place operation such as `add_` may lack the tag that `add` has."""
    plain = getattr(aten, name.rstrip("_"), None) if name.endswith("_") else None
    if not plain:
        return False
    return any(torch.Tag.pointwise in getattr(plain, overload).tags for overload in plain.overloads())


def _is_linear(operation: Any) -> bool:
    name = operation.overloadpacket.__name__
    if operation.namespace not in ("aten", "prim", "prims", "profiler"):
        return False
    if _HEAVY_WORDS.search(name) and name != "linalg_vector_norm":
        return False
    if operation.is_view or name in _LINEAR_NAMES or _LINEAR_WORDS.search(name):
        return True
    return any(tag.name in _LINEAR_TAGS for tag in operation.tags) or _is_pointwise_in_place(name)


def _convolution_backward(gradient: Any, x: Any, weight: Any, *options: Any, **_: Any) -> int:
    """Each of the two gradients costs what the forward pass does. torch's own formula forgets the groups."""
    _bias_sizes, _stride, _padding, _dilation, transposed, _output_padding, _groups, output_mask = options
    needs_input_gradient, needs_weight_gradient, _needs_bias_gradient = output_mask
    return conv_flop_count(x, weight, gradient, transposed) * (needs_input_gradient + needs_weight_gradient)


# torch calls a formula with the shapes of an operation's tensors.
_FORMULAS: dict[Any, Callable[..., int]] = {
    aten.convolution_backward: _convolution_backward,
    aten.mv: lambda matrix, *_, **__: 2 * math.prod(matrix),
    aten.addmv: lambda _, matrix, *__, **___: 2 * math.prod(matrix),
    aten.dot: lambda vector, *_, **__: 2 * math.prod(vector),
}


@dataclass
class Count:
    """`unknown` names the operations that may be costly but have no formula, and so are not in `flops`."""

    flops: int = 0
    unknown: set[str] = field(default_factory=set)


class _UnknownOperations(TorchDispatchMode):
    def __init__(self, names: set[str]) -> None:
        super().__init__()
        self.names = names

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        packet = operation.overloadpacket
        if packet not in flop_registry and packet not in _FORMULAS and not _is_linear(operation):
            self.names.add(str(packet))
        return operation(*args, **kwargs or {})


@contextmanager
def counting() -> Iterator[Count]:
    """Count the block's products and convolutions, at two FLOPs for a multiply-add."""
    count = Count()
    # Attention as plain matrix products, since the CPU's fused kernel has no formula.
    with (
        sdpa_kernel(SDPBackend.MATH),
        _UnknownOperations(count.unknown),
        FlopCounterMode(display=False, custom_mapping=_FORMULAS) as counter,
    ):
        yield count
    count.flops = counter.get_total_flops()
