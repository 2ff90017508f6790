"""Cutting a source's training and validation images into folds, for cross-validation."""

import warnings

import numpy as np

from scaling.data.keyed_random import key, permute
from scaling.data.source import ROLES, Source


def groups_of(source: Source, indices: dict[str, np.ndarray]) -> np.ndarray:
    """Return a group number from 0 for each image in `indices`, split after split. Related images share a number."""
    if source.relations is None:
        return np.arange(sum(map(len, indices.values())))
    rows = np.concatenate([source.rows(ROLES[split])[split_indices] for split, split_indices in indices.items()])
    return np.unique(source.relations.groups[rows], return_inverse=True)[1]


def fold_of_each(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return each image's fold. Groups are kept whole, and folds are stratified by class."""
    from sklearn.model_selection import StratifiedGroupKFold

    group_count = int(groups.max()) + 1
    shuffled_groups = permute(groups, group_count, key("folds", seed))
    largest_class_size = np.bincount(labels).max()
    possible_folds = min(folds, group_count, largest_class_size)
    splitter = StratifiedGroupKFold(max(2, possible_folds))
    fold_of = np.zeros(len(labels), int)
    # A class with fewer images than folds is simply missing from some.
    with warnings.catch_warnings(action="ignore"):
        for fold, (_, held_out) in enumerate(splitter.split(labels, labels, shuffled_groups)):
            fold_of[held_out] = fold
    # Numbering the folds again closes the gap that an empty one leaves.
    return np.unique(fold_of, return_inverse=True)[1]
