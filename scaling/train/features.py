"""A frozen network's features, computed once and kept in the cache."""

import hashlib
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from scaling.data.source import Split
from scaling.data.stream import make_loader
from scaling.data.transforms.framing import Framing
from scaling.data.transforms.resizing import normalise
from scaling.models.head import classifier_of
from scaling.study.files import cache_dir, replacing
from scaling.study.run import Architecture

# Four images of 224 px still fit in a CPU's own cache. A GPU takes more.
_PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "gpu": 128 * 224**2}
_MAX_BATCH_SIZE = 256
# Features are saved in parts, one file each, so an interruption loses at most one part.
_BATCHES_PER_PART = 64


class Stopped(Exception):
    """The worker was asked to stop. The features so far are kept."""


def never_stop() -> bool:
    return False


class Features(NamedTuple):
    """`values` are the [images, features] of the images at `indices`.

    `seconds` are [images, 2]: what loading each one and its forward pass took, when they were computed.
    """

    indices: np.ndarray
    values: np.ndarray
    seconds: np.ndarray


def concatenate_features(*parts: Features) -> Features:
    return Features(
        indices=np.concatenate([part.indices for part in parts]),
        values=np.concatenate([part.values for part in parts]),
        seconds=np.concatenate([part.seconds for part in parts]),
    )


def features_name(weights_fingerprint: str, shape: Architecture, fast_layers: bool) -> str:
    """Return a network's name in the cache. It leaves out the number of classes, which changes only the head."""
    return f"{weights_fingerprint} {shape.model_dump(exclude_defaults=True, exclude={'classes'})} {fast_layers}"


def _read(path: Path) -> Features:
    with np.load(path) as part:
        return Features(*(part[name] for name in Features._fields))


@dataclass(frozen=True)
class Extractor:
    """Computes a network's features, which are the input of its last layer.

    They are cached if it has a `name`, from `features_name`. `load_network` is called only if the cache lacks some.
    """

    load_network: Callable[[], nn.Module]
    framing: Framing
    device: torch.device
    name: str | None = None
    loaders: int = 0
    should_stop: Callable[[], bool] = never_stop

    @cached_property
    def _network(self) -> nn.Module:
        return self.load_network()

    @property
    def _batch_size(self) -> int:
        pixels = _PIXELS_PER_BATCH["gpu" if self.device.type == "cuda" else "cpu"]
        return min(_MAX_BATCH_SIZE, max(1, pixels // self.framing.size**2))

    @torch.no_grad()
    def _compute(self, split: Split, indices: np.ndarray) -> Features:
        size = self._batch_size
        starts = range(0, len(indices), size)
        batches = make_loader(
            lambda start: split.load(indices[start : start + size], self.framing), starts, self.loaders, self.device
        )
        values: list[torch.Tensor] = []

        def keep_input(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
            values.append(inputs[0].flatten(1).float().cpu())

        head = classifier_of(self._network)
        forward_seconds = 0.0
        started = time.perf_counter()
        with head.register_forward_pre_hook(keep_input):
            for loaded in batches:
                if self.should_stop():
                    raise Stopped
                loaded_at = time.perf_counter()
                self._network(normalise(split.render(loaded.to(self.device), self.framing)))
                forward_seconds += time.perf_counter() - loaded_at
        loading_seconds = time.perf_counter() - started - forward_seconds
        seconds_per_image = np.array([loading_seconds, forward_seconds]) / len(indices)
        seconds = np.tile(seconds_per_image, (len(indices), 1))
        return Features(indices, torch.cat(values).numpy(), seconds)

    def features(self, split: Split, indices: np.ndarray, split_key: str) -> Features:
        """Return the features at `indices`, computing those not cached. `split_key` names the split's content."""
        digest = hashlib.sha256(repr((self.name, self.framing, split_key)).encode()).hexdigest()[:32]
        folder = cache_dir() / "features" / digest
        parts = list(map(_read, sorted(folder.glob("*.npz")))) if self.name else []
        cached_indices = np.concatenate([part.indices for part in parts]) if parts else indices[:0]
        missing = np.setdiff1d(indices, cached_indices)
        part_size = _BATCHES_PER_PART * self._batch_size
        for start in range(0, len(missing), part_size):
            parts.append(self._compute(split, missing[start : start + part_size]))
            if self.name:
                with replacing(folder / f"{uuid.uuid4().hex}.npz") as partial, partial.open("wb") as file:
                    np.savez(file, **parts[-1]._asdict())
        joined = concatenate_features(*parts)
        # The parts come in any order and may hold other images too, so look up the row of each index.
        order = np.argsort(joined.indices, kind="stable")
        rows = order[np.searchsorted(joined.indices[order], indices)]
        return Features(indices, joined.values[rows], joined.seconds[rows])
