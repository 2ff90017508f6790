"""Cutting held-out splits from a training split: by whole groups, and with the classes in their proportions."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from scaling.data.keyed_random import key, permute
from scaling.data.source import HELD_OUT_LIMIT, held_out_size
from scaling.data.subsets import quotas

# To give every class a held-out group, a split may grow to this share. Three groups to a class need a third.
_LARGEST_SHARE = 0.4


class Groups:
    """The groups of some images, whose `labels` are [images, labels], padded with -1.

    Groups are numbered in a fixed random order, and `counts` is a sparse [groups, classes] table of their images.
    The largest group of each class is `reserved` for training.
    """

    def __init__(self, groups: np.ndarray, labels: np.ndarray) -> None:
        distinct, numbers = np.unique(groups, return_inverse=True)
        self.of_image = permute(numbers, len(distinct), key("groups"))
        self.sizes = np.bincount(self.of_image)
        images, columns = np.nonzero(labels >= 0)
        self.counts = csr_array((np.ones(len(images), np.int64), (self.of_image[images], labels[images, columns])))
        largest_first = np.argsort(-self.sizes, kind="stable")
        self.reserved = np.zeros(len(self.sizes), bool)
        for _, members in self.by_class(largest_first):
            self.reserved[members[0]] = True

    def by_class(self, order: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each class that occurs in the groups `order`, with the groups that contain it, in that order."""
        columns = self.counts[order].tocsc()
        columns.sort_indices()
        for label in np.flatnonzero(np.diff(columns.indptr)).tolist():
            yield label, order[columns.indices[columns.indptr[label] : columns.indptr[label + 1]]]

    @property
    def spare(self) -> np.ndarray:
        """The groups that may be held out."""
        return np.flatnonzero(~self.reserved)

    @property
    def spare_images(self) -> int:
        return int(self.sizes[self.spare].sum())

    @property
    def spare_classes(self) -> int:
        """The number of classes that could be in a held-out split."""
        return int(np.count_nonzero(self.counts[self.spare].sum(axis=0)))


def _shuffled_quotas(counts: np.ndarray, size: int) -> np.ndarray:
    """Share images among classes. Ties are broken at random, or of many small classes only the first would get one."""
    order = permute(np.arange(len(counts)), len(counts), key("classes"))
    return quotas(counts[order], size)[np.argsort(order)]


def _groups_for_quotas(groups: Groups, candidates: np.ndarray) -> list[int]:
    """Choose candidate groups greedily: each one that lowers the chi-square distance to the classes' quotas."""
    totals = groups.counts.sum(axis=0)
    # An image may have several labels, so the split's size is counted in labels.
    size = round(held_out_size(len(groups.of_image)) * totals.sum() / len(groups.of_image))
    is_available = groups.counts[candidates].sum(axis=0) > 0
    shortfall = _shuffled_quotas(np.where(is_available, totals, 0), size).tolist()
    weights = (1 / np.maximum(totals, 1)).tolist()
    # In the sparse table, each group has a run of cells, and each cell a label and a count.
    starts = groups.counts.indptr.tolist()
    labels = groups.counts.indices.tolist()
    counts = groups.counts.data.tolist()
    taken = []
    for group in candidates.tolist():
        cells = range(starts[group], starts[group + 1])
        # The fall in weight * shortfall**2, summed over the group's classes.
        gain = sum(
            weights[labels[cell]] * counts[cell] * (2 * shortfall[labels[cell]] - counts[cell]) for cell in cells
        )
        if gain > 0:
            taken.append(group)
            for cell in cells:
                shortfall[labels[cell]] -= counts[cell]
    return taken


def _one_split(groups: Groups, candidates: np.ndarray, later_splits: int) -> np.ndarray:
    """Return the groups of one held-out split, and leave some for the splits that are cut after it."""
    max_groups = len(candidates) - later_splits
    taken = _groups_for_quotas(groups, candidates)[:max_groups]
    is_present = groups.counts[np.array(taken, int)].sum(axis=0) > 0
    images_allowed = min(_LARGEST_SHARE * len(groups.of_image), HELD_OUT_LIMIT) - groups.sizes[taken].sum()
    smallest_first = candidates[np.argsort(groups.sizes[candidates], kind="stable")]
    spare_groups = (groups.counts[groups.spare] > 0).sum(axis=0)
    # A class that is rare, or whose groups are all large, is still scored if it has a group to spare for each split.
    for label, members in groups.by_class(smallest_first):
        smallest = members[0]
        if not is_present[label] and spare_groups[label] >= 2 and groups.sizes[smallest] <= images_allowed:
            taken.append(smallest)
            images_allowed -= groups.sizes[smallest]
            cells = slice(groups.counts.indptr[smallest], groups.counts.indptr[smallest + 1])
            is_present[groups.counts.indices[cells]] = True
    return np.array(taken[:max_groups] or smallest_first[:1])


def cut(groups: Groups, splits: int, last_choice: np.ndarray) -> list[np.ndarray]:
    """Return the image indices of each of `splits` held-out splits. Earlier splits choose their groups first.

    The groups of the images marked `last_choice` are held out only where no others will do.
    """
    is_last = np.bincount(groups.of_image, last_choice) > 0
    candidates = groups.spare[np.argsort(is_last[groups.spare], kind="stable")]
    held_out = []
    for later_splits in reversed(range(splits)):
        taken = _one_split(groups, candidates, later_splits)
        held_out.append(np.flatnonzero(np.isin(groups.of_image, taken)))
        candidates = candidates[~np.isin(candidates, taken)]
    return held_out
