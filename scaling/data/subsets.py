"""Nested subsets of a training split."""

from scaling.data.draws import key
from scaling.data.source import Split, shuffled


def take_subset(train: Split, size: int, seed: int) -> Split:
    """Return `size` images. With one seed, every subset starts with all the smaller ones."""
    return train if size == len(train) else shuffled(train, key("subset", seed), 0, size)
