"""Parameters and FLOPs, traced from the model itself."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from scaling.errors import InputError
from scaling.models.build import build_model
from scaling.models.names import MODEL_NAMES, resolve_model
from scaling.study.run import Architecture


@dataclass(frozen=True)
class Cost:
    """The size of a model, and its FLOPs for one image at two per multiply-add."""

    params: int
    forward_flops: int

    @property
    def train_flops(self) -> int:
        """Forward and backward, the backward pass counting as two forward ones, as in the paper's Table 6."""
        return 3 * self.forward_flops


@cache
def model_cost(shape: Architecture) -> Cost:
    """Trace one forward pass, allocating no weights."""
    # On the meta device attention is plain matrix products. The CPU's fused kernel would count as zero.
    with torch.device("meta"):
        network = build_model(shape).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, 3, shape.image_size, shape.image_size))
    return Cost(sum(weight.numel() for weight in network.parameters()), counter.get_total_flops())


def describe_models(names: Iterable[str] = (), *, image_size: int = 224, classes: int = 1000) -> list[dict[str, Any]]:
    """Return the size and cost of the named models, or of all listed ones that fit the image size."""
    names = list(names)
    rows = []
    for given in names or MODEL_NAMES:
        try:
            name, shape = resolve_model(given, image_size=image_size, classes=classes)
        except InputError:
            if names:
                raise
            continue
        cost = model_cost(shape)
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
