"""Counting duplicate images, and the test images that overlap with other splits.

A source that has `relations` already knows its copies. Any other is searched here, for byte-for-byte copies only.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from scaling.data.source import ROLES, TEST, Selection, Source, Split, index_chunks
from scaling.data.store.shards import StoredSplit, digest_of
from scaling.data.synthetic.shapes import GeneratedSplit
from scaling.data.transforms.framing import UNUSED_FRAMING
from scaling.study.files import cache_dir, replacing

# Images are read this many at a time, which bounds the memory for a large split.
_CHUNK = 16_384
# Copies within the training split are sought in memory, at 16 bytes an image.
_MAX_SEARCHED_IMAGES = 50_000_000


def _digests(split: Split, indices: np.ndarray) -> np.ndarray:
    while isinstance(split, Selection):
        indices = split.locate(indices)
        split = split.whole
    if isinstance(split, StoredSplit):
        return split.digests(indices)
    images = split.load(indices, UNUSED_FRAMING).numpy()
    return np.array([digest_of(image.tobytes()) for image in images], np.uint64)


def _all_digests(split: Split) -> np.ndarray:
    return np.concatenate([_digests(split, indices) for indices in index_chunks(split, _CHUNK)])


def _can_search(source: Source) -> bool:
    """Tell whether a source can be searched for copies. A generated one is too large."""
    return not isinstance(source.splits["train"], GeneratedSplit)


def _also_in(split: Split, other: Split) -> np.ndarray:
    """Mark the images of `split` that are also in `other`. Only the digests of `split` are kept in memory."""
    distinct, inverse = np.unique(_all_digests(split), return_inverse=True)
    seen = np.zeros(len(distinct), bool)
    for indices in index_chunks(other, _CHUNK):
        digests = _digests(other, indices)
        nearest = np.searchsorted(distinct, digests).clip(max=len(distinct) - 1)
        seen[nearest[distinct[nearest] == digests]] = True
    return seen[inverse]


def copies_across_splits(source: Source) -> dict[str, int]:
    """Count, for each two splits that runs use, the images of the second that have a copy in the first."""
    if not _can_search(source):
        return {}
    splits = source.used_splits
    pairs = list(combinations(splits, 2))
    relations = source.relations
    if relations is None:
        return {f"{one}/{other}": int(_also_in(splits[other], splits[one]).sum()) for one, other in pairs}
    copies = {name: relations.copies[source.rows(role)] for name, role in ROLES.items()}
    return {f"{one}/{other}": int(np.isin(copies[other], copies[one]).sum()) for one, other in pairs}


def _exact_leaks(source: Source) -> np.ndarray:
    """Mark the test images that are also training or validation images. Every run asks, so it is cached."""
    if not _can_search(source):
        return np.zeros(len(source.test), bool)
    path = cache_dir() / "leaks" / f"{source.fingerprint}-train-val.bool"
    if not path.exists():
        with replacing(path) as partial:
            (_also_in(source.test, source.train) | _also_in(source.test, source.val)).tofile(partial)
    return np.fromfile(path, bool)


class Overlap(NamedTuple):
    """For each test image: its group, and whether another split holds a copy of it or only shares its group."""

    groups: np.ndarray
    is_copy: np.ndarray
    shares_group: np.ndarray


def overlap_of_test(source: Source) -> Overlap:
    relations = source.relations
    if relations is None:
        return Overlap(np.arange(len(source.test)), _exact_leaks(source), np.zeros(len(source.test), bool))
    rows = source.rows(TEST)
    is_copy = np.isin(relations.copies[rows], relations.copies[relations.roles != TEST])
    return Overlap(relations.groups[rows], is_copy, relations.shares_group[rows] & ~is_copy)


def under_two_classes(source: Source) -> tuple[int, list[str]]:
    """Return how many distinct images have copies with other labels, and the classes of the first of them."""
    splits = list(source.splits.values())
    if not _can_search(source) or sum(map(len, splits)) > _MAX_SEARCHED_IMAGES:
        return 0, []
    digests = [_all_digests(split) for split in splits]
    distinct, counts = np.unique(np.concatenate(digests), return_counts=True)
    labellings: dict[int, set[tuple[int, ...]]] = {}
    for split, split_digests in zip(splits, digests, strict=True):
        repeated = np.flatnonzero(np.isin(split_digests, distinct[counts > 1]))
        for digest, labels in zip(split_digests[repeated].tolist(), split.labels(repeated).tolist(), strict=True):
            labellings.setdefault(digest, set()).add(tuple(label for label in labels if label >= 0))
    conflicts = [labelling for labelling in labellings.values() if len(labelling) > 1]
    if not conflicts:
        return 0, []
    return len(conflicts), sorted({source.classes[label] for labels in conflicts[0] for label in labels})
