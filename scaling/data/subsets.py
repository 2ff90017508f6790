"""Nested subsets of a source's training images, the same for every model."""

from collections.abc import Iterator

import numpy as np

from scaling.data.keyed_random import key, permute
from scaling.data.source import Selection, Source, Split, index_chunks, shuffled
from scaling.data.synthetic.shapes import GeneratedSplit
from scaling.study.files import cache_dir, replacing

# Labels are read this many at a time, which bounds the memory for a large split.
_CHUNK = 2**20


def label_chunks(split: Split) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices and the labels of a whole split, a chunk at a time."""
    for indices in index_chunks(split, _CHUNK):
        yield indices, split.labels(indices)


def quotas(counts: np.ndarray, size: int) -> np.ndarray:
    """Share `size` images among classes in proportion to their counts, so that no share shrinks as `size` grows.

    This is Webster's method: a class's k-th image is due at (k - 1/2) / count, and the earliest `size` are taken.
    """
    # Bisect, to a float's precision, for the last time by which at most `size` images are due.
    low = 0.0
    high = 1.0
    for _ in range(100):
        middle = (low + high) / 2
        if np.floor(counts * middle + 0.5).sum() <= size:
            low = middle
        else:
            high = middle
    shares = np.floor(counts * low + 0.5).astype(np.int64)
    next_shares = np.floor(counts * high + 0.5).astype(np.int64)
    # Several classes may have their next image due at the same time. The first of them get the images that remain.
    tied_classes = np.flatnonzero(next_shares > shares)
    shares[tied_classes[: size - shares.sum()]] += 1
    return shares


def _stratified_indices(train: Split, classes: int, size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the subset's indices, in two passes over the labels. Only an image's first label counts."""
    counts = np.zeros(classes, np.int64)
    for _, labels in label_chunks(train):
        counts += np.bincount(labels[:, 0], minlength=classes)
    class_quotas = quotas(counts, size)
    seen = np.zeros(classes, np.int64)
    for indices, labels in label_chunks(train):
        order = np.argsort(labels[:, 0], kind="stable")
        class_starts = np.flatnonzero(np.diff(labels[order, 0])) + 1
        for members in np.split(order, class_starts):
            label = labels[members[0], 0]
            ranks = permute(seen[label] + np.arange(len(members)), int(counts[label]), key("stratum", seed, label))
            seen[label] += len(members)
            yield indices[members[ranks < class_quotas[label]]]


def _stratified(source: Source, size: int, seed: int) -> Split:
    train = source.train
    if isinstance(train, GeneratedSplit):
        # Each cycle of its labels has every class once, so a subset of whole cycles is stratified.
        cycle = train.cycle
        cycle_count = len(train) // cycle

        def locate(indices: np.ndarray) -> np.ndarray:
            return permute(indices // cycle, cycle_count, key("subset", seed)) * cycle + indices % cycle

        return Selection(train, size, locate)
    path = cache_dir() / "subsets" / f"{source.fingerprint}-{len(train)}-{size}-{seed}.int64"
    if not path.exists():
        with replacing(path) as partial, partial.open("wb") as file:
            for indices in _stratified_indices(train, len(source.classes), size, seed):
                file.write(indices.astype("<i8").tobytes())
    return Selection(train, size, np.memmap(path, "<i8", mode="r").__getitem__)


def subset_indices(source: Source, size: int, seed: int, stratified: bool) -> np.ndarray:
    """Return where the images of `take_subset` lie among the training images."""
    subset = take_subset(source, size, seed, stratified)
    indices = np.arange(size)
    return subset.locate(indices) if subset is not source.train and isinstance(subset, Selection) else indices


def take_subset(source: Source, size: int, seed: int, stratified: bool = False) -> Split:
    """Return `size` training images. With one seed, every subset holds all the smaller ones."""
    if size == len(source.train):
        return source.train
    return _stratified(source, size, seed) if stratified else shuffled(source.train, key("subset", seed), 0, size)
