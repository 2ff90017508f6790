"""The paper's inference comparison: images a second and peak memory, by model and input size."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from scaling.models.build import build_model
from scaling.models.cost import model_cost
from scaling.models.latency import forward_seconds
from scaling.models.outside import any_model
from scaling.train.devices import default_device, device_name

_TIMING_SECONDS = 0.5
# The number of ImageNet's classes, as in the paper's comparison.
_CLASSES = 1000


class _LiveBytes(TorchDispatchMode):
    """Tracks the bytes of all live tensors and their peak, which the CPU's allocator does not report."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.peak = 0

    def hold(self, tensors: Iterable[Any]) -> None:
        for storage in (tensor.untyped_storage() for tensor in tensors if isinstance(tensor, torch.Tensor)):
            if storage.data_ptr() not in self.live:
                self.live[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, storage.data_ptr(), None)
        self.peak = max(self.peak, sum(self.live.values()))

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        self.hold(tree_leaves(result))
        return result


def peak_bytes(network: nn.Module, images: torch.Tensor) -> int:
    """Return the most memory that weights, images and activations take at once, without kernels' scratch space."""
    with torch.no_grad(), _LiveBytes() as counter:
        counter.hold([*network.parameters(), images])
        network(images)
    return counter.peak


def measure_inference(names: Iterable[str], image_sizes: Iterable[int], batch_size: int = 32) -> list[dict[str, Any]]:
    """Time untrained models on this machine: in bf16 on a GPU, and else in fp32. Each keeps its patch size."""
    device = default_device()
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    hardware = device_name(device) if device.type != "cpu" else f"CPU, {torch.get_num_threads()} threads"
    sizes = sorted(set(image_sizes))
    # All models are resolved first, so that a wrong name or size is refused before anything is timed.
    cases = []
    for name in dict.fromkeys(names):
        _, smallest = any_model(name, sizes[0], _CLASSES)
        cases += [any_model(name, size, _CLASSES, patch_size=smallest.patch_size) for size in sizes]
    rows = []
    for name, shape in cases:
        network = build_model(shape).to(device, dtype).eval()
        images = torch.rand(batch_size, 3, shape.image_size, shape.image_size, device=device, dtype=dtype)
        rows.append(
            {
                "model": name,
                "family": shape.family,
                "patch_size": shape.patch_size,
                "image_size": shape.image_size,
                "batch_size": batch_size,
                "forward_flops": model_cost(shape).forward_flops,
                "images_per_second": batch_size / forward_seconds(network, images, _TIMING_SECONDS),
                "peak_bytes": peak_bytes(network, images),
                "hardware": hardware,
            }
        )
    return rows
