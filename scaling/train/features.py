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
from scaling.models.build import classifier_of
from scaling.study.files import cache_dir, replacing
from scaling.study.run import Architecture

# On a CPU, a batch of four images of 224 px still fits in the cache. A GPU takes more.
_PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "gpu": 128 * 224**2}
# Of a batch, however small the images are.
_MOST_IMAGES = 256
# An interruption loses at most a part.
_BATCHES_A_PART = 64


class Stopped(Exception):
    """The worker was asked to stop. The features so far are kept."""


class Features(NamedTuple):
    """`values` are the [images, features] of the images at `indices`.

    `seconds` are [images, 2]: what loading each one and its forward pass took, when they were computed.
    """

    indices: np.ndarray
    values: np.ndarray
    seconds: np.ndarray


def features_name(weights_fingerprint: str, shape: Architecture, fast_layers: bool) -> str:
    """Return what decides a network's features. Its head does not."""
    return f"{weights_fingerprint} {shape.model_dump(exclude_defaults=True, exclude={'classes'})} {fast_layers}"


def _read(path: Path) -> Features:
    with np.load(path) as part:
        return Features(*(part[name] for name in Features._fields))


@dataclass(frozen=True)
class Extractor:
    """Reads the input of a network's last layer. With a `features_name`, it caches what it reads.

    `load_network` is called only if the cache lacks something.
    """

    load_network: Callable[[], nn.Module]
    framing: Framing
    device: torch.device
    name: str | None = None
    loaders: int = 0
    should_stop: Callable[[], bool] = bool

    @cached_property
    def _network(self) -> nn.Module:
        return self.load_network()

    @property
    def _batch_size(self) -> int:
        pixels = _PIXELS_PER_BATCH["gpu" if self.device.type == "cuda" else "cpu"]
        return min(_MOST_IMAGES, max(1, pixels // self.framing.size**2))

    @torch.no_grad()
    def _compute(self, split: Split, indices: np.ndarray) -> Features:
        size = self._batch_size
        starts = range(0, len(indices), size)
        batches = make_loader(
            lambda start: split.load(indices[start : start + size], self.framing), starts, self.loaders, self.device
        )
        values: list[torch.Tensor] = []
        head = classifier_of(self._network)
        forward_seconds = 0.0
        started = time.perf_counter()
        with head.register_forward_pre_hook(lambda _, inputs: values.append(inputs[0].flatten(1).float().cpu())):
            for loaded in batches:
                if self.should_stop():
                    raise Stopped
                loaded_at = time.perf_counter()
                self._network(normalise(split.render(loaded.to(self.device), self.framing)))
                forward_seconds += time.perf_counter() - loaded_at
        loading_seconds = time.perf_counter() - started - forward_seconds
        seconds = np.tile(np.array([loading_seconds, forward_seconds]) / len(indices), (len(indices), 1))
        return Features(indices, torch.cat(values).numpy(), seconds)

    def features(self, split: Split, indices: np.ndarray, split_key: str) -> Features:
        """`split_key` names the split's content, for the cache."""
        digest = hashlib.sha256(repr((self.name, self.framing, split_key)).encode()).hexdigest()[:32]
        folder = cache_dir() / "features" / digest
        parts = list(map(_read, sorted(folder.glob("*.npz")))) if self.name else []
        missing = np.setdiff1d(indices, np.concatenate([indices[:0], *(part.indices for part in parts)]))
        part_size = _BATCHES_A_PART * self._batch_size
        for start in range(0, len(missing), part_size):
            parts.append(self._compute(split, missing[start : start + part_size]))
            if self.name:
                with replacing(folder / f"{uuid.uuid4().hex}.npz") as partial, partial.open("wb") as file:
                    np.savez(file, **parts[-1]._asdict())
        known = Features(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(known.indices, kind="stable")
        places = order[np.searchsorted(known.indices[order], indices)]
        return Features(indices, known.values[places], known.seconds[places])
