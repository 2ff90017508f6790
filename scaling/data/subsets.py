"""Nested subsets of a source's training images, the same for every model."""

from collections.abc import Iterator

import numpy as np

from scaling.data.keyed_random import key, permute
from scaling.data.source import Selection, Source, Split, shuffled
from scaling.data.synthetic.shapes import GeneratedSplit
from scaling.study.files import cache_dir, replacing

_CHUNK = 2**20


def label_chunks(split: Split) -> Iterator[tuple[int, np.ndarray]]:
    """Yield all labels of a split, a bounded number at a time, each lot with its first index."""
    for start in range(0, len(split), _CHUNK):
        yield start, split.labels(np.arange(start, min(start + _CHUNK, len(split))))


def quotas(counts: np.ndarray, size: int) -> np.ndarray:
    """Share `size` images among classes in proportion to their counts, so that no share shrinks as `size` grows.

    This is Webster's method: a class's k-th image is due at (k - 1/2) / count, and the earliest `size` are taken.
    """
    low, high = 0.0, 1.0
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if np.floor(counts * middle + 0.5).sum() <= size else (low, middle)
    shares, next_shares = (np.floor(counts * due + 0.5).astype(np.int64) for due in (low, high))
    shares[np.flatnonzero(next_shares > shares)[: size - shares.sum()]] += 1
    return shares


def _stratified_indices(train: Split, classes: int, size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the chosen indices, in two passes over the labels. An image with several counts under its first."""
    counts = sum(
        (np.bincount(labels[:, 0], minlength=classes) for _, labels in label_chunks(train)), np.zeros(classes, int)
    )
    wanted, passed = quotas(counts, size), np.zeros(classes, np.int64)
    for start, labels in label_chunks(train):
        order = np.argsort(labels[:, 0], kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(labels[order, 0])) + 1):
            label = labels[members[0], 0]
            places = permute(passed[label] + np.arange(len(members)), int(counts[label]), key("stratum", seed, label))
            passed[label] += len(members)
            yield start + members[places < wanted[label]]


def _stratified(source: Source, size: int, seed: int) -> Split:
    train = source.train
    if isinstance(train, GeneratedSplit):
        # Its labels go round in turn, so whole rounds are stratified as they are.
        cycle, rounds = train.cycle, len(train) // train.cycle
        return Selection(train, size, lambda at: permute(at // cycle, rounds, key("subset", seed)) * cycle + at % cycle)
    path = cache_dir() / "subsets" / f"{source.fingerprint}-{len(train)}-{size}-{seed}.int64"
    if not path.exists():
        with replacing(path) as partial, partial.open("wb") as file:
            for chosen in _stratified_indices(train, len(source.classes), size, seed):
                file.write(chosen.astype("<i8").tobytes())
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
