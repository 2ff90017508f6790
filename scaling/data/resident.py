"""Keeping a small split on the device, so that a step sends it only indices."""

from dataclasses import dataclass

import numpy as np
import torch

from scaling.data.source import Split, index_chunks
from scaling.data.transforms.framing import UNUSED_FRAMING, Framing

# The rest of the device's memory is the model's.
_MAX_BYTES = 2**30
# Images are sent this many at a time, so that the host never holds them all.
_CHUNK = 65_536


@dataclass(frozen=True)
class Resident:
    """A split that is loaded in advance: `loaded` holds the result of `whole.load` for every image."""

    whole: Split
    loaded: torch.Tensor

    def __len__(self) -> int:
        return len(self.whole)

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self.whole.labels(indices)

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        return torch.tensor(indices)

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        return self.whole.render(self.loaded.index_select(0, loaded), framing)


def kept_on(device: torch.device, split: Split, images_read: int) -> Split:
    """Return the split held on `device`, if it fits there and the run reads at least one epoch of it.

    The split must be raw pixels or synthetic scenes. What is loaded from image files depends on the crop.
    """
    if images_read < len(split):
        return split
    image_bytes = split.load(np.arange(1), UNUSED_FRAMING).nbytes
    if len(split) * image_bytes > _MAX_BYTES:
        return split
    chunks = [split.load(indices, UNUSED_FRAMING).to(device) for indices in index_chunks(split, _CHUNK)]
    return Resident(split, torch.cat(chunks))
