"""Finding the images that show the same picture, in near linear time.

The distance of two signatures is sqrt(2 - 2 correlation), with the better of an image and its mirror image: 0 for a
copy, and about 1.4 for unrelated photographs. All dot products are of small whole numbers, and so are exact in float32:
every machine finds the same groups.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from scaling.data.grouping.linking import linked
from scaling.data.grouping.signatures import HALF
from scaling.data.keyed_random import Draws, key, permute

# Two images of one class that are nearer than this are copies. Images of different classes must be twice as near.
# Resizing, noise and JPEG at quality 60 move 95% of Fashion-MNIST's images by less, and of 5,000 different ones only 7
# have a neighbour so near.
_SURE_DISTANCE = 0.08
# A crop or a shift of 5% moves a photograph by up to this.
_POSSIBLE_DISTANCE = 0.5
# Most of Fashion-MNIST's images have an unrelated one that near. So a pair between the two distances must share a class
# and be isolated: within _ISOLATION_SHARE of the crowd distance, an image's distance to its _CROWD_RANK-th neighbour.
_ISOLATION_SHARE = 0.45
_CROWD_RANK = 32
# The accepted chance that two unrelated images pass for isolated.
_FALSE_MATCH_CHANCE = 1e-5
# Pictures are taken to vary in as many dimensions as hold this share of their variance.
_EXPLAINED_VARIANCE = 0.99
# Among images that are all alike, copies are those within this share of their typical distance.
_SHARE_OF_TYPICAL_DISTANCE = 0.3
# A chain of unlike images keeps only the links that are shorter than this share of its longest.
_SHARE_OF_LONGEST_LINK = 0.9
# Up to this many images are all compared.
_ALL_PAIRS_LIMIT = 2048
# More are compared within the leaves of random projection trees. A pair that one tree parts meets in another.
_LEAF_SIZE = 256
_TREES = 4
_PROJECTIONS = 32
# The projections of a unit vector are multiplied by this before they are rounded to whole numbers.
_PROJECTION_SCALE = 50
# Up to this many images of a rare class may well all be copies of one picture.
_SMALL_GROUP = 4
# Signatures become floats this many at a time, which bounds the memory.
_CHUNK = 65_536


def _norms(signatures: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", signatures, signatures))


def _distances(signatures: np.ndarray) -> np.ndarray:
    """Return [images, images] distances, with an image infinitely far from itself."""
    values = signatures.astype(np.float32)
    even = values[:, :HALF]
    odd = values[:, HALF:]
    norms = _norms(values)
    # A mirror changes the sign of the odd half, so the absolute value takes the better of the two ways round.
    correlations = (even @ even.T + np.abs(odd @ odd.T)) / np.outer(norms, norms)
    # A sparse graph takes a distance of 0 for no link.
    distances = np.sqrt(np.maximum(2 - 2 * correlations, np.float32(1e-8)))
    np.fill_diagonal(distances, np.inf)
    return distances


def _projected(signatures: np.ndarray) -> np.ndarray:
    """Return [images, _PROJECTIONS] whole numbers that keep distances roughly, and ignore a mirror."""
    signs = np.where(Draws(0, np.arange(_PROJECTIONS)).uniform("projection", HALF) < 0.5, -1, 1).astype(np.float32)
    pieces = []
    for start in range(0, len(signatures), _CHUNK):
        values = signatures[start : start + _CHUNK].astype(np.float32)
        pieces.append(np.rint(_PROJECTION_SCALE * (values[:, :HALF] @ signs) / _norms(values)[:, None]))
    return np.concatenate(pieces)


def _leaves(signatures: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sets of similar images. Two near copies are almost surely together in one of them."""
    if len(signatures) <= _ALL_PAIRS_LIMIT:
        yield np.arange(len(signatures))
        return
    points = _projected(signatures)
    for tree in range(_TREES):
        waiting = [np.arange(len(points))]
        while waiting:
            members = waiting.pop()
            if len(members) <= _LEAF_SIZE:
                yield members
                continue
            # The members are halved along the line between two random ones.
            one, other = (members[key("pole", tree, pole, members[0]) % len(members)] for pole in range(2))
            order = np.argsort(points[members] @ (points[one] - points[other]), kind="stable")
            waiting += np.array_split(members[order], 2)


def _isolation(signatures: np.ndarray) -> float:
    """Return how near a neighbour must be to count as a copy, as a share of the crowd distance.

    Among pictures that vary in d dimensions, an unrelated one lies within a share s with a chance of about s^d.
    """
    step = math.ceil(len(signatures) / _LEAF_SIZE)
    sample = signatures[::step].astype(np.float64)
    variances = np.linalg.svd(sample / _norms(sample)[:, None], compute_uv=False) ** 2
    dimensions = 1 + np.count_nonzero(np.cumsum(variances) < _EXPLAINED_VARIANCE * variances.sum())
    return min(_ISOLATION_SHARE, _FALSE_MATCH_CHANCE ** (1 / dimensions))


def _copy_radius(crowd_distance: np.ndarray, isolation: float) -> np.ndarray:
    """Return the distance within which a neighbour of the same class is a copy.

    Photographs have a crowd distance of about 1. Where it is less, as among shirts, look-alikes are common too.
    """
    return np.clip(isolation * crowd_distance * np.minimum(crowd_distance, 1) ** 2, _SURE_DISTANCE, _POSSIBLE_DISTANCE)


def _close_pairs(signatures: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return [2, links] pairs of near copies, and their distances."""
    crowd_distance = np.full(len(signatures), np.inf, np.float32)
    isolation = _isolation(signatures)
    pairs = []
    pair_distances = []
    for members in _leaves(signatures):
        distances = _distances(signatures[members])
        rank = min(_CROWD_RANK, len(members) // 2) - 1
        crowd = np.minimum(crowd_distance[members], np.partition(distances, rank, axis=1)[:, rank])
        crowd_distance[members] = crowd
        radius = _copy_radius(crowd, isolation)
        same_class = labels[members, None] == labels[members]
        is_close = distances < np.where(same_class, np.minimum.outer(radius, radius), _SURE_DISTANCE / 2)
        if is_close.any():
            # A spanning tree links the same groups as all the pairs do, at any limit on their distance.
            tree = minimum_spanning_tree(csr_array(np.triu(np.where(is_close, distances, 0)))).tocoo()
            pairs.append(members[np.stack([tree.row, tree.col])])
            pair_distances.append(tree.data)
    if not pairs:
        return np.empty((2, 0), np.int64), np.empty(0)
    links = np.concatenate(pairs, axis=1)
    link_distances = np.concatenate(pair_distances)
    # A later tree may have lowered an image's crowd distance.
    kept = link_distances < _copy_radius(crowd_distance, isolation)[links].min(axis=0)
    return links[:, kept], link_distances[kept]


def _typical_distance(signatures: np.ndarray, members: np.ndarray) -> float:
    """Return the upper quartile of the distances among some images."""
    sample_size = min(len(members), _LEAF_SIZE)
    sample = members[permute(np.arange(sample_size), len(members), key("usual"))]
    pair_distances = _distances(signatures[sample])[np.triu_indices(sample_size, 1)]
    return float(np.quantile(pair_distances, 0.75))


def _link_limits(signatures: np.ndarray, labels: np.ndarray, groups: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """Return, for each group, the distance below which its links are kept. `longest` is each group's longest link.

    Only a group that holds over a quarter of a class gets a limit, since its images may be alike just by their class.
    """
    class_sizes = np.bincount(labels)
    images_by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(class_sizes))
    # A cell is the images of one class in one group.
    cells, counts = np.unique(groups * len(class_sizes) + labels, return_counts=True)
    cell_groups, cell_labels = np.divmod(cells, len(class_sizes))
    shares = counts / class_sizes[cell_labels]
    limits = np.full(len(groups), np.inf)
    for cell in np.flatnonzero((shares > 1 / 4) & (counts > _SMALL_GROUP)):
        group = cell_groups[cell]
        of_class = images_by_class[cell_labels[cell]]
        limits[group] = min(limits[group], _SHARE_OF_TYPICAL_DISTANCE * _typical_distance(signatures, of_class))
        members = of_class[groups[of_class] == group]
        if shares[cell] > 1 / 2 and _typical_distance(signatures, members) > _POSSIBLE_DISTANCE:
            # A chain of unlike images through most of a class loses its weakest links.
            limits[group] = min(limits[group], _SHARE_OF_LONGEST_LINK * longest[group])
    return limits


def near_copies(signatures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return [2, links] pairs of near copies, among images of which no two are exact copies."""
    not_blank = np.flatnonzero(signatures.any(axis=1))
    if len(not_blank) < 2:
        return np.empty((2, 0), np.int64)
    if len(not_blank) < len(signatures):
        signatures = signatures[not_blank]
        labels = labels[not_blank]
    links, link_distances = _close_pairs(signatures, labels)
    # Dropping links divides groups, which changes their limits, so this repeats until no link is dropped.
    while True:
        groups = linked(len(signatures), links)
        longest = np.zeros(len(groups))
        link_groups = groups[links[0]]
        np.maximum.at(longest, link_groups, link_distances)
        kept = link_distances < _link_limits(signatures, labels, groups, longest)[link_groups]
        if kept.all():
            return not_blank[links]
        links = links[:, kept]
        link_distances = link_distances[kept]
