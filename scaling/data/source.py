"""The interface to every kind of data: a `Source` is a data set, and a `Split` its labelled images by index."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

from scaling.data.keyed_random import key, permute
from scaling.data.transforms.framing import Framing
from scaling.errors import InputError, ScalingWarning

# A split cut from the training images takes a tenth, up to a size at which accuracy is known to half a point.
_HELD_OUT_SHARE = 0.1
HELD_OUT_LIMIT = 10_000
# An image's role is the split that runs use it in, which need not be the split that it was supplied in.
TRAIN, VAL, TEST = range(3)
ROLES = {"train": TRAIN, "val": VAL, "test": TEST}
_BAD_FILES_IN_WARNING = 10


def held_out_size(images: int) -> int:
    return min(max(1, int(images * _HELD_OUT_SHARE)), HELD_OUT_LIMIT)


class Split(Protocol):
    """Labelled images, by index. Reading has two stages, so that each kind does its work where it is cheap."""

    def __len__(self) -> int: ...

    def labels(self, indices: np.ndarray) -> np.ndarray:
        """Return [images, labels] class numbers, padded with -1 where an image has fewer labels than others."""

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        """Return what `render` needs. This runs on the CPU, perhaps in a loader process."""

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        """Return uint8 [images, 3, size, size] pixels on the device that `loaded` is on."""


@dataclass(frozen=True)
class PixelSplit:
    """Images of one size, held as uint8 [images, height, width] or [images, height, width, 3]."""

    pixels: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.pixels)

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self.classes[indices, None].astype(np.int64)

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        return torch.from_numpy(self.pixels[indices])

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        return framing.apply(loaded)


@dataclass(frozen=True)
class Selection:
    """A subset of a split. `locate` maps indices in the subset to indices in the `whole` split."""

    whole: Split
    size: int
    locate: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.size

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self.whole.labels(self.locate(indices))

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        return self.whole.load(self.locate(indices), framing)

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        return self.whole.render(loaded, framing)


def shuffled(split: Split, seed: int, start: int, stop: int) -> Selection:
    """Return places `start` to `stop` of a seeded shuffle of a split."""
    return Selection(split, stop - start, lambda indices: permute(indices + start, len(split), seed))


def index_chunks(split: Split, chunk_size: int) -> Iterator[np.ndarray]:
    """Yield all indices of a split in order, `chunk_size` at a time."""
    for start in range(0, len(split), chunk_size):
        yield np.arange(start, min(start + chunk_size, len(split)))


def is_multi_label(split: Split) -> bool:
    return split.labels(np.arange(1)).shape[1] > 1


def class_counts(split: Split, classes: int, sample_size: int = 200_000) -> np.ndarray:
    """Return how many images each class has, in the whole split or in a random sample of a large one."""
    sample = split if len(split) <= sample_size else shuffled(split, 0, 0, sample_size)
    labels = sample.labels(np.arange(len(sample)))
    return np.bincount(labels[labels >= 0], minlength=classes)


def capped_indices(split: Split, limit: int | None) -> np.ndarray:
    """Return at most `limit` images of a held-out split: the first of each class, in the classes' proportions.

    Simply the first rows would not do, since a split may be sorted by class.
    """
    indices = np.arange(len(split))
    if limit is None or limit >= len(split):
        return indices
    labels = split.labels(indices)[:, 0]
    counts = np.bincount(labels)
    order = np.argsort(labels, kind="stable")
    class_starts = np.cumsum(counts) - counts
    rank_in_class = np.empty_like(indices)
    rank_in_class[order] = indices - class_starts[labels[order]]
    quantile_in_class = (rank_in_class + 0.5) / counts[labels]
    # Ties are broken at random, or a cap below the number of classes would take the first classes only.
    tie_break = permute(indices, len(split), key("cap"))
    return np.sort(np.lexsort((tie_break, quantile_in_class))[:limit])


def capped(split: Split, limit: int | None) -> Split:
    if limit is None or limit >= len(split):
        return split
    return Selection(split, limit, capped_indices(split, limit).__getitem__)


@dataclass(frozen=True)
class Joined:
    """Two splits of one source, end to end."""

    first: Split
    second: Split

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def _read(self, indices: np.ndarray, read: Callable[[Split, np.ndarray], np.ndarray]) -> np.ndarray:
        in_second = indices >= len(self.first)
        parts = [(self.first, indices[~in_second]), (self.second, indices[in_second] - len(self.first))]
        values = np.concatenate([read(split, split_indices) for split, split_indices in parts if len(split_indices)])
        read_order = np.argsort(in_second, kind="stable")
        return values[np.argsort(read_order)]

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self._read(indices, lambda split, split_indices: split.labels(split_indices))

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        def read(split: Split, split_indices: np.ndarray) -> np.ndarray:
            in_second = indices >= len(self.first)
            in_split = in_second if split is self.second else ~in_second
            draws = framing.draws and replace(framing.draws, positions=framing.draws.positions[in_split])
            return split.load(split_indices, replace(framing, draws=draws, decode_later=False)).numpy()

        return torch.from_numpy(self._read(indices, read))

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        return self.first.render(loaded, framing)


@dataclass(frozen=True)
class Relations:
    """How a source's images are related. Each array has a value for every image of the supplied splits, in order.

    `roles` is the split that runs use an image in: TRAIN, VAL or TEST. Related images share a number in `groups`.
    Exact, near and augmented copies share a number in `copies`. `shares_group` marks the test images whose patient,
    video or other group also occurs in another split.
    """

    roles: np.ndarray
    groups: np.ndarray
    copies: np.ndarray
    shares_group: np.ndarray


@dataclass(frozen=True)
class Source:
    """A data set. `splits` holds the supplied splits; `train`, `val` and `test` are what runs use.

    If only one held-out split is supplied, it becomes `test` whatever its name, as ImageNet's validation split does.
    Missing splits are cut from the training split, following `relations`. Built-in sets and packs of format 1 have no
    relations, and are cut at random with a fixed seed.

    `fingerprint` covers the images, their labels and the cut, and `images_fingerprint` leaves out the cut.
    An `encoded` source holds image files, which must be decoded. `bad_files` are (name, cause), `left_out` is (kind of
    file, count), and `doubts` are signs of a misreading. `kept_together` names the groups that the cut kept whole.
    """

    name: str
    fingerprint: str
    classes: tuple[str, ...]
    image_size: int
    splits: dict[str, Split]
    synthetic: bool = False
    encoded: bool = False
    bad_files: tuple[tuple[str, ...], ...] = ()
    notes: tuple[str, ...] = ()
    labels_from: str = ""
    splits_from: str = ""
    left_out: tuple[tuple[str, int], ...] = ()
    doubts: tuple[str, ...] = ()
    kept_together: tuple[str, ...] = ()
    images_fingerprint: str = ""
    read_relations: Callable[[], Relations] | None = field(default=None, compare=False, repr=False)
    is_unchanged: Callable[[], bool] = field(default=lambda: True, compare=False, repr=False)

    def has_images_of(self, fingerprint: str) -> bool:
        """Tell whether a run's `fingerprint` is of these images and labels, even if their splits were cut elsewhere."""
        return fingerprint in (self.fingerprint, self.images_fingerprint)

    @cached_property
    def relations(self) -> Relations | None:
        return self.read_relations() if self.read_relations else None

    def rows(self, role: int) -> np.ndarray:
        """Return where the images of `train`, `val` or `test` are in the `relations`, which the source must have."""
        assert self.relations is not None
        rows = np.flatnonzero(self.relations.roles == role)
        is_cut_from_train = role != TRAIN and len(rows) > 0 and rows[0] < len(self.splits["train"])
        if not is_cut_from_train:
            return rows
        # Shuffled, so that the first images of a class in a cut split are not all of one group.
        return rows[permute(np.arange(len(rows)), len(rows), key("validation"))]

    def _cut(self, cuts: int) -> list[Split]:
        """Return what is left of the training split, then val and, with two `cuts`, test."""
        whole = self.splits["train"]
        if self.relations is not None:
            roles = (TRAIN, VAL, TEST)[: 1 + cuts]
            return [Selection(whole, len(rows), rows.__getitem__) for rows in map(self.rows, roles)]
        size = held_out_size(len(whole))
        held_out = [shuffled(whole, key("validation"), cut * size, (cut + 1) * size) for cut in range(cuts)]
        train = shuffled(whole, key("validation"), min(cuts * size, len(whole)), len(whole))
        return [train, *held_out]

    @cached_property
    def used_splits(self) -> dict[str, Split]:
        """The train, val and test splits that runs use, by name."""
        whole = self.splits["train"]
        held_out = [self.splits[name] for name in ("val", "test") if name in self.splits]
        parts = self._cut(2 - len(held_out)) if len(held_out) < 2 else [whole]
        if not all(map(len, parts)):
            raise InputError(
                f"{self.name} has {len(whole)} training images, too few to hold some out and still train on every "
                "class. Add images."
            )
        return dict(zip(ROLES, [*parts, *held_out], strict=True))

    @property
    def train(self) -> Split:
        return self.used_splits["train"]

    @property
    def val(self) -> Split:
        return self.used_splits["val"]

    @property
    def test(self) -> Split:
        return self.used_splits["test"]

    def warn(self) -> None:
        """Warn of the source's notes and of its unreadable files."""
        notes = list(self.notes)
        if self.bad_files:
            named = "; ".join(f"{name} ({cause})" for name, cause in self.bad_files[:_BAD_FILES_IN_WARNING])
            more = "; `scaling data check` lists the rest" if len(self.bad_files) > _BAD_FILES_IN_WARNING else ""
            notes.append(f"{len(self.bad_files)} files are left out: {named}{more}")
        for note in notes:
            warnings.warn(f"{self.name}: {note}.", ScalingWarning, stacklevel=2)


def pixel_source(name: str, classes: tuple[str, ...], splits: dict[str, PixelSplit]) -> Source:
    """Return a source of in-memory arrays, fingerprinted by their content."""
    digest = hashlib.sha256()
    for split in splits.values():
        digest.update(np.ascontiguousarray(split.pixels).data)
        digest.update(split.classes.astype("<i8").data)
    return Source(name, digest.hexdigest()[:16], classes, splits["train"].pixels.shape[1], dict(splits))
