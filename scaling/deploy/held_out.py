"""A finished run's predictions for the images that it did not train on."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from scaling.data.source import Source
from scaling.data.transforms.augment import evaluation_framing
from scaling.data.transforms.resizing import normalise
from scaling.deploy.labelling import probabilities_of
from scaling.deploy.settings import had_fast_layers, temperature_of
from scaling.models.fast import speed_up
from scaling.models.trained import load_trained
from scaling.study.damage import LOGITS
from scaling.study.run import Run
from scaling.train.devices import default_device
from scaling.train.probing import scored_indices

# Batches hold about this many pixels, so that their memory does not grow with the resolution.
_PIXELS_PER_BATCH = 4 * 224**2
_MAX_BATCH_SIZE = 256


@dataclass(frozen=True)
class HeldOut:
    """The images at some `indices` of a split, with a model's `logits` and calibrated `probabilities` for them.

    `labels` is [images, labels]. An image that has fewer labels than others is padded with negative numbers.
    """

    indices: np.ndarray
    labels: np.ndarray
    logits: np.ndarray
    probabilities: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @property
    def is_wrong(self) -> np.ndarray:
        return (self.labels != self.predicted[:, None]).all(axis=1)


def stored_logits(folder: Path) -> dict[str, torch.Tensor]:
    """Return the logits that a run kept, by split. A cross-validated probe has them for its training images too."""
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.torch.load_file(folder / LOGITS)
    return {}


@torch.no_grad()
def _computed_logits(folder: Path, run: Run, source: Source, indices: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    device = default_device()
    network = load_trained(folder).network()
    if had_fast_layers(folder, run):
        speed_up(network)
    network.to(device)
    framing = evaluation_framing(run)
    batch_size = min(_MAX_BATCH_SIZE, max(1, _PIXELS_PER_BATCH // framing.size**2))
    logits = {}
    for name, split_indices in indices.items():
        split = getattr(source, name)
        batches = []
        with torch.autocast(device.type, torch.bfloat16, enabled=run.config.precision == "bf16"):
            for start in range(0, len(split_indices), batch_size):
                loaded = split.load(split_indices[start : start + batch_size], framing).to(device)
                batches.append(network(normalise(split.render(loaded, framing))).float().cpu())
        logits[name] = torch.cat(batches)
    return logits


def held_out_answers(folder: Path, run: Run, source: Source, splits: list[str]) -> dict[str, HeldOut]:
    """Return a run's answers on the held-out images of `splits`. The model is run only where none are stored."""
    logits = stored_logits(folder)
    indices = scored_indices(run, source)
    # A refitted run trained on its validation images too.
    unseen = ["test"] if run.refit_images else ["val", "test"]
    requested = [name for name in unseen if name in splits and name in indices]
    missing = {name: indices[name] for name in requested if name not in logits}
    if missing:
        logits |= _computed_logits(folder, run, source, missing)
    config = {"loss": run.config.loss, "temperature": temperature_of(folder)}
    return {
        name: HeldOut(
            indices[name],
            getattr(source, name).labels(indices[name]),
            logits[name].numpy(),
            probabilities_of(logits[name], config).numpy(),
        )
        for name in splits
        if name in logits
    }
