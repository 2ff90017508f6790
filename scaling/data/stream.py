"""The batches of a run. Each is a pure function of the seed and the step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import torch
from torch.utils.data import DataLoader

from scaling.data.keyed_random import Draws, key, permute
from scaling.data.source import Split
from scaling.data.transforms.augment import distorted, moved, one_hot, training_framing
from scaling.data.transforms.framing import to_device
from scaling.study.run import Run


class Piece(TypedDict):
    """The part of a batch that one device takes in one forward pass, as it leaves the loader."""

    number: int
    loaded: torch.Tensor
    labels: torch.Tensor


def make_loader(load: Callable[[int], Any], numbers: range, workers: int, device: torch.device) -> DataLoader:
    """Return a loader of `load(number)` for each number, in order."""
    return DataLoader(
        numbers,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=load,  # type: ignore[arg-type]
        num_workers=workers,
        # Forked workers share the parent's memory maps, and nothing has to be pickled.
        multiprocessing_context="fork" if workers else None,
        pin_memory=device.type == "cuda",
    )


def sample_indices(positions: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Return the images at some positions of an endless stream, which shows each image once an epoch."""
    epochs, offsets = np.divmod(positions, size)
    indices = np.empty_like(positions)
    for epoch in np.unique(epochs):
        indices[epochs == epoch] = permute(offsets[epochs == epoch], size, key("order", seed, epoch))
    return indices


@dataclass(frozen=True)
class BatchStream:
    """Cuts every global batch into `pieces`. Pieces are numbered across the whole run: step = number // pieces."""

    run: Run
    subset: Split
    pieces: int = 1
    decode_later: bool = False

    def draws(self, number: int) -> Draws:
        """Return the random numbers of a piece's samples, keyed on their positions in the run."""
        step, piece = divmod(number, self.pieces)
        batch_size = self.run.config.batch_size
        # Cuts fall between pairs, which Mixup mixes.
        pairs = batch_size // 2
        start = 2 * (pairs * piece // self.pieces)
        stop = batch_size if piece == self.pieces - 1 else 2 * (pairs * (piece + 1) // self.pieces)
        return Draws(self.run.config.seed, step * batch_size + np.arange(start, stop))

    def _flips(self, draws: Draws) -> np.ndarray | None:
        """Under `alternate_flips`, an image is mirrored in every second epoch (arXiv 2404.00498)."""
        if not self.run.config.alternate_flips:
            return None
        indices = sample_indices(draws.positions, len(self.subset), draws.seed)
        starts_mirrored = Draws(draws.seed, indices).uniform("flip")[0] < 0.5
        epochs = draws.positions // len(self.subset)
        return starts_mirrored ^ (epochs % 2 == 1)

    def load(self, number: int) -> Piece:
        draws = self.draws(number)
        indices = sample_indices(draws.positions, len(self.subset), draws.seed)
        loaded = self.subset.load(indices, training_framing(self.run, draws, self.decode_later))
        return {"number": number, "loaded": loaded, "labels": torch.from_numpy(self.subset.labels(indices))}

    def several(self, steps: range, device: torch.device) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Prepare several one-piece steps at once, and yield the batch that `load` and `finish` give for each."""
        config = self.run.config
        draws = Draws(config.seed, np.arange(steps.start * config.batch_size, steps.stop * config.batch_size))
        indices = sample_indices(draws.positions, len(self.subset), draws.seed)
        framing = training_framing(self.run, draws)
        on_device = torch.empty(0, device=device)
        loaded = to_device(self.subset.load(indices, framing).numpy(), on_device)
        labels = to_device(self.subset.labels(indices), on_device)
        pixels = moved(config, self.subset.render(loaded, framing), draws, self._flips(draws))
        batches = zip(steps, pixels.split(config.batch_size), labels.split(config.batch_size), strict=True)
        for step, step_pixels, step_labels in batches:
            targets = one_hot(step_labels, self.run.architecture.classes)
            yield distorted(config, step_pixels, targets, self.draws(step))

    def finish(self, piece: Piece) -> tuple[torch.Tensor, torch.Tensor]:
        """Return augmented images [n, 3, size, size] and targets [n, classes], on the piece's device."""
        draws = self.draws(piece["number"])
        pixels = self.subset.render(piece["loaded"], training_framing(self.run, draws))
        pixels = moved(self.run.config, pixels, draws, self._flips(draws))
        targets = one_hot(piece["labels"], self.run.architecture.classes)
        return distorted(self.run.config, pixels, targets, draws)
