"""A run's images as a LightningDataModule."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import move_data_to_device

from scaling.data.catalog import source_of
from scaling.data.keyed_random import key
from scaling.data.resident import kept_on
from scaling.data.source import Joined, Source, Split, capped, shuffled
from scaling.data.stream import BatchStream, make_loader
from scaling.data.subsets import take_subset
from scaling.data.transforms.augment import evaluation_framing, one_hot
from scaling.data.transforms.resizing import normalise
from scaling.errors import InputError, require
from scaling.study.augmentations import AUGMENTATIONS
from scaling.study.resources import Resources
from scaling.study.run import Run

# Small batches are framed and augmented many at a time, which takes hardly longer than one.
_PIXELS_AT_ONCE = 2**20


class Batch(NamedTuple):
    """Images [n, 3, size, size] in [-1, 1], and targets [n, classes]: ones at the labels, or Mixup's shares."""

    images: torch.Tensor
    targets: torch.Tensor


@dataclass(frozen=True)
class Batches:
    """An iterable of batches. It is not a DataLoader, to which Lightning would add a sampler that splits it again."""

    length: int
    loader: Callable[[], Any]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that the loader is made when the first batch is due: by then a resumed run knows its step.
        yield from self.loader()

    # The step alone decides the next batch, so there is no state. Without these methods, Lightning warns on resuming.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


def held_out_ranges(images: int, batch_size: int, rank: int, world_size: int) -> list[range]:
    """Return the indices in each of a rank's batches. Each image is in one batch, and all ranks have as many."""
    # If the last batch would have fewer images than there are ranks, they join the batch before.
    starts = range(0, max(1, images - world_size + 1), batch_size * world_size)
    return [range(start + rank, stop, world_size) for start, stop in pairwise([*starts, images])]


class RunData(pl.LightningDataModule):
    """The data of a run, for any Trainer: its subset, its batches and their augmentation, and its held-out splits.

    A step's batch depends on the seed and the step alone. `batch_size` is the whole of it, which devices and gradient
    accumulation share out. An epoch is `epoch_steps` long, by default one pass over the subset. Validation and test
    count each image once. Batches reach the module as `(images, targets)`, made on its device.
    """

    def __init__(
        self,
        run: Run,
        resources: Resources | None = None,
        *,
        epoch_steps: int | None = None,
        source: Source | None = None,
    ) -> None:
        super().__init__()
        require(isinstance(run, Run), "a RunData's run", run, "what scaling.plan_run returns")
        require(isinstance(resources, Resources | None), "resources", resources, "a scaling.Resources")
        require(isinstance(source, Source | None), "source", source, "what scaling.open_source returns")
        is_count = epoch_steps is None or (isinstance(epoch_steps, int) and epoch_steps > 0)
        require(is_count, "epoch_steps", epoch_steps, "a whole number from 1 up")
        self.run = run
        self.resources = resources or Resources()
        self.epoch_steps = min(run.steps, epoch_steps or math.ceil(run.epoch_images / run.config.batch_size))
        self.source = source or source_of(run.config)
        if self.source.fingerprint != run.data_fingerprint:
            raise InputError(f"{run.config.data} changed after this run was planned. Run the sweep again.")

    def check_unchanged(self) -> None:
        if not self.source.is_unchanged():
            raise InputError(
                f"the files of {self.run.config.data} changed while this run was training. Once they are as they "
                "should be, run the sweep again, with --retry-failed."
            )

    @cached_property
    def held_out(self) -> dict[str, Split]:
        """The `val` and `test` images that the run is scored on. A refit trains on the first, and so has none."""
        config = self.run.config
        splits: dict[str, Split] = {}
        if not config.refit:
            splits["val"] = capped(self.source.val, config.max_val_images)
        if config.max_test_images != 0:
            splits["test"] = capped(self.source.test, config.max_test_images)
        return splits

    @cached_property
    def subset(self) -> Split:
        return take_subset(self.source, self.run.subset_size, self.run.config.subset_seed, self.run.config.stratified)

    def some_images(self, count: int) -> torch.Tensor:
        """Return up to `count` training images [n, 3, size, size], framed for scoring, the same for every seed."""
        sample = shuffled(self.subset, key("sample"), 0, min(count, len(self.subset)))
        framing = evaluation_framing(self.run)
        return normalise(sample.render(sample.load(np.arange(len(sample)), framing), framing))

    @property
    def held_out_batch_size(self) -> int:
        # Scoring keeps no activations, so twice a training pass's images fit.
        return 2 * math.ceil(self.run.config.batch_size / self._pieces)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @property
    def _rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0

    @property
    def _world_size(self) -> int:
        return self.trainer.world_size if self.trainer else 1

    @property
    def _pieces(self) -> int:
        """How many parts a step's batch is cut into: one for each pass of each device."""
        return self.trainer.accumulate_grad_batches * self.trainer.world_size if self.trainer else 1

    @property
    def _steps_done(self) -> int:
        # Our module can also continue from a study's checkpoints, of which the Trainer knows nothing.
        return getattr(self.trainer.lightning_module, "steps_done", self.trainer.global_step) if self.trainer else 0

    @property
    def _workers(self) -> int:
        # Only a GPU leaves cores free, and only image files are slow enough to load to need them.
        return self.resources.loaders(wanted=self._device.type == "cuda" and self.source.encoded)

    def _loader(self, load: Callable[[int], Any], numbers: range) -> Any:
        return make_loader(load, numbers, self._workers, self._device)

    def _training_split(self) -> Split:
        config = self.run.config
        if config.refit:
            return Joined(self.subset, capped(self.source.val, config.max_val_images))
        return self.subset

    def train_dataloader(self) -> Batches:
        run = self.run
        config = run.config
        pieces = self._pieces
        rank = self._rank
        world_size = self._world_size
        if pieces > 1 and config.batch_size < 2 * pieces:
            raise InputError(
                f"batch_size {config.batch_size} is the whole batch, and {pieces} shares of it would not have two "
                "images each. Raise it, or lower the Trainer's devices or accumulate_grad_batches."
            )
        subset = self._training_split()
        decode_later = self.resources.decode == "gpu" and self._device.type != "mps"
        stream = BatchStream(run, subset, pieces, decode_later=decode_later)
        if self._device.type != "cpu" and not self.source.encoded:
            images_read = (run.steps - self._steps_done) * config.batch_size // world_size
            stream = replace(stream, subset=kept_on(self._device, subset, images_read))
        self._stream = stream
        if self.source.encoded and AUGMENTATIONS[config.augmentation].has_fixed_framing:
            # Loading one image may decode its whole split for all runs. Do that now, before this run is timed.
            subset.load(np.arange(1), evaluation_framing(run))

        def epoch() -> Any:
            first_step = self._steps_done
            end_step = min(first_step + self.epoch_steps, run.steps)
            # Pieces are numbered through the whole run, and the ranks take them in turn.
            return self._loader(stream.load, range(first_step * pieces + rank, end_step * pieces, world_size))

        return Batches(self.epoch_steps * pieces // world_size, epoch)

    def batches(self, steps: range) -> Iterator[Batch]:
        """Yield the whole batches of some steps on the device, once a Trainer has made the training loader.

        It is only for one device without accumulation, where a batch is a single piece.
        """
        stream = self._stream
        device = self._device
        steps_at_once = _PIXELS_AT_ONCE // (self.run.config.batch_size * self.run.architecture.image_size**2)
        # Synthetic images may round differently in a larger batch, and loader processes take one batch each.
        needs_single_steps = self.source.synthetic or self._workers or stream.decode_later
        if steps_at_once > 1 and not needs_single_steps:
            for start in steps[::steps_at_once]:
                stop = min(start + steps_at_once, steps.stop)
                for images, targets in stream.several(range(start, stop), device):
                    yield Batch(images, targets)
            return
        for piece in self._loader(stream.load, steps):
            yield Batch(*stream.finish(move_data_to_device(piece, device)))

    def _load_held_out(self, name: str, batch_ranges: list[range], number: int) -> dict[str, Any]:
        split = self.held_out[name]
        batch = batch_ranges[number]
        # Sharded weights need every rank in every pass, so a rank with an empty batch gets image 0 without its label.
        indices = np.array(batch or [0])
        labels = torch.from_numpy(split.labels(indices))[: len(batch)]
        loaded = split.load(indices, evaluation_framing(self.run))
        return {"split": name, "loaded": loaded, "labels": labels, "positions": (batch.start, batch.stop, batch.step)}

    def held_out_batches(self, name: str) -> Batches:
        """Return this rank's batches of `val` or `test`, as they are before `on_after_batch_transfer`."""
        batch_ranges = held_out_ranges(len(self.held_out[name]), self.held_out_batch_size, self._rank, self._world_size)
        load = partial(self._load_held_out, name, batch_ranges)
        return Batches(len(batch_ranges), partial(self._loader, load, range(len(batch_ranges))))

    def val_dataloader(self) -> Batches | list[Any]:
        return self.held_out_batches("val") if "val" in self.held_out else []

    def test_dataloader(self) -> Batches | list[Any]:
        return self.held_out_batches("test") if "test" in self.held_out else []

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch:
        """Draw, crop and augment what a loader gave, on the device that it has reached."""
        is_training_batch = "split" not in batch
        if is_training_batch:
            return Batch(*self._stream.finish(batch))
        pixels = self.held_out[batch["split"]].render(batch["loaded"], evaluation_framing(self.run))
        return Batch(normalise(pixels), one_hot(batch["labels"], self.run.architecture.classes))
