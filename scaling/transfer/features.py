"""A frozen network's features, computed once and kept in the cache."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from scaling.data.source import Split
from scaling.data.stream import make_loader
from scaling.data.transforms.framing import Framing
from scaling.data.transforms.resizing import normalise
from scaling.models.build import classifier_of
from scaling.study.files import cache_dir, replacing

# About as much as 16 images of 224 px, on a CPU. A GPU takes more.
_PIXELS_PER_BATCH, _MOST_IMAGES = 16 * 224**2, 256


@dataclass(frozen=True)
class Extractor:
    """Reads the input of a network's last layer. With a `fingerprint` of its weights, it caches what it reads."""

    network: nn.Module
    framing: Framing
    device: torch.device
    fingerprint: str | None = None
    loaders: int = 0

    @torch.no_grad()
    def _compute(self, split: Split, indices: np.ndarray) -> np.ndarray:
        size = min(
            _MOST_IMAGES, max(1, _PIXELS_PER_BATCH * (8 if self.device.type == "cuda" else 1) // self.framing.size**2)
        )
        found: list[torch.Tensor] = []
        hook = classifier_of(self.network).register_forward_pre_hook(
            lambda _, x: found.append(x[0].flatten(1).float().cpu())
        )
        starts = range(0, len(indices), size)
        try:
            for loaded in make_loader(
                lambda at: split.load(indices[at : at + size], self.framing), starts, self.loaders, self.device
            ):
                self.network(normalise(split.render(loaded.to(self.device), self.framing)))
        finally:
            hook.remove()
        return torch.cat(found).numpy()

    def features(self, split: Split, indices: np.ndarray, split_key: str) -> np.ndarray:
        """Return [images, features]. `split_key` names the split's content, for the cache."""
        path = None
        if self.fingerprint:
            name = hashlib.sha256(repr((self.fingerprint, self.framing, split_key)).encode()).hexdigest()[:32]
            path = cache_dir() / "features" / f"{name}.npz"
        known, parts = np.empty(0, np.int64), []
        if path and path.exists():
            with np.load(path) as cached:
                known, parts = cached["indices"], [cached["features"]]
        if len(missing := np.setdiff1d(indices, known)):
            known, parts = np.concatenate([known, missing]), [np.concatenate([*parts, self._compute(split, missing)])]
            if path:
                with replacing(path) as partial, partial.open("wb") as file:
                    np.savez(file, indices=known, features=parts[0])
        order = np.argsort(known)
        return parts[0][order[np.searchsorted(known[order], indices)]]
