"""Parameters and FLOPs, traced from the model itself."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from scaling.errors import InputError, ScalingWarning, listed, located
from scaling.models.build import build_model
from scaling.models.flop_counter import counting
from scaling.models.latency import one_thread
from scaling.models.layers import batch_norms
from scaling.models.names import MODEL_NAMES
from scaling.models.outside import any_model
from scaling.models.user_code import blaming_user_code
from scaling.study.run import Architecture

# The largest model that `is_small`.
_SMALL_WIDTH = 144
_SMALL_BLOCKS = 9
_SMALL_GRID = 32
_SMALL_IMAGE_SIZE = 256


@dataclass(frozen=True)
class Cost:
    """A model's size, and its FLOPs for one image at two per multiply-add. `unknown` names uncounted operations."""

    params: int
    forward_flops: int
    unknown: tuple[str, ...] = ()
    has_batch_norm: bool = False

    @property
    def train_flops(self) -> int:
        """The FLOPs of one training pass. The backward pass counts as two forward passes, as in the paper's Table 6."""
        return 3 * self.forward_flops


def _traced(shape: Architecture, device: str) -> Cost:
    # On a busy machine, threads that wait for each other make so small a pass ten times slower.
    with one_thread(), torch.random.fork_rng([]), torch.device(device):
        network = build_model(shape).eval()
        with counting() as count:
            network(torch.zeros(1, 3, shape.image_size, shape.image_size))
    params = sum(weight.numel() for weight in network.parameters())
    return Cost(params, count.flops, tuple(sorted(count.unknown)), bool(batch_norms(network)))


def is_small(shape: Architecture) -> bool:
    """Tell whether a model is so small that tracing it is quicker on the CPU than on the meta device."""
    blocks = shape.depth + sum(shape.conv_blocks + shape.stages) + sum(count for _, count, _ in shape.conv_stages)
    # A network without patches counts as having patches of 8 px.
    grid = shape.image_size // (shape.patch_size or 8)
    conv_width = max((width for width, _, _ in shape.conv_stages), default=4 * shape.conv_width)
    # An MLP counts as a quarter of its size, and the head as a tenth of its classes.
    widest = max(shape.width, conv_width, shape.mlp_size // 4, shape.classes // 10)
    has_few_weights = widest <= _SMALL_WIDTH and blocks <= _SMALL_BLOCKS
    has_small_input = grid <= _SMALL_GRID and shape.image_size <= _SMALL_IMAGE_SIZE
    return shape.is_ours and has_few_weights and has_small_input


@cache
def model_cost(shape: Architecture) -> Cost:
    """Trace one forward pass, if possible without allocating a large model's weights."""
    if not (shape.factory or is_small(shape)):
        # Some of timm's models read their tensors' values, which the meta device does not have.
        with suppress(Exception):
            return _traced(shape, "meta")
    with blaming_user_code(shape.factory):
        return _traced(shape, "cpu")


def describe_models(names: Iterable[str] = (), *, image_size: int = 224, classes: int = 1000) -> list[dict[str, Any]]:
    """Return the size and cost of the named models, or of all listed ones that fit the image size."""
    names = list(names)
    rows = []
    for spec in names or MODEL_NAMES:
        try:
            name, shape = any_model(spec, image_size, classes)
        except InputError:
            if names:
                raise
            continue
        with located(spec):
            cost = model_cost(shape)
        if cost.unknown:
            message = f"the FLOPs of {name} leave out {listed(cost.unknown, 'and')}, which the counter does not know."
            warnings.warn(message, ScalingWarning, stacklevel=2)
        rows.append(
            {
                "name": name,
                "family": shape.family,
                "patch_size": shape.patch_size,
                "params": cost.params,
                "forward_flops": cost.forward_flops,
                "train_flops": cost.train_flops,
            }
        )
    return rows
