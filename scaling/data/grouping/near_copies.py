"""Finding the images that show the same picture, in near linear time.

The distance of two signatures is sqrt(2 - 2 correlation), with the better of an image and its mirror image: 0 for a
copy, and about 1.4 for unrelated photographs. All dot products are of small whole numbers, and so are exact in float32:
every machine finds the same groups.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from scaling.data.grouping.linking import linked
from scaling.data.grouping.signatures import HALF
from scaling.data.keyed_random import Draws, key, permute

# Resizing, noise and JPEG at quality 60 move 95% of Fashion-MNIST's images by less, and of 5,000 different ones only 7
# have a neighbour so near. Two images of different classes must be twice as near.
_SURE = 0.08
# A crop or a shift of 5% moves a photograph by up to this. Most of Fashion-MNIST's images have a stranger so near, so
# such a pair must also be of one class, and far nearer to each other than either is to its _CROWD-th neighbour.
_POSSIBLE, _ISOLATED, _CROWD = 0.5, 0.45, 32
# Among images that are all alike, copies are those within this share of the usual distance.
_FAR_NEARER = 0.3
# Up to _ALL_PAIRS images are all compared. More are compared within the leaves of random projection trees.
_ALL_PAIRS, _LEAF, _TREES, _PROJECTIONS = 2048, 256, 4, 32
# So few images of a rare class may well all be copies of one.
_FEW = 4
# The chance that two unrelated images pass for isolated, which is high where pictures vary in only a few ways.
_CHANCE = 1e-5
_CHUNK = 65_536


def _lengths(signatures: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", signatures, signatures))


def _distances(signatures: np.ndarray) -> np.ndarray:
    """Return [images, images] distances, with an image infinitely far from itself."""
    values = signatures.astype(np.float32)
    even, odd, lengths = values[:, :HALF], values[:, HALF:], _lengths(values)
    correlations = (even @ even.T + np.abs(odd @ odd.T)) / np.outer(lengths, lengths)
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
        pieces.append(np.rint(50 * (values[:, :HALF] @ signs) / _lengths(values)[:, None]))
    return np.concatenate(pieces)


def _leaves(signatures: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sets of similar images. Two near copies are almost surely together in one of them."""
    if len(signatures) <= _ALL_PAIRS:
        yield np.arange(len(signatures))
        return
    points = _projected(signatures)
    for tree in range(_TREES):
        waiting = [np.arange(len(points))]
        while waiting:
            members = waiting.pop()
            if len(members) <= _LEAF:
                yield members
                continue
            one, other = (members[key("pole", tree, pole, members[0]) % len(members)] for pole in range(2))
            order = np.argsort(points[members] @ (points[one] - points[other]), kind="stable")
            waiting += np.array_split(members[order], 2)


def _isolation(signatures: np.ndarray) -> float:
    """Return the share of the distance to the crowd within which a neighbour is a copy.

    Among pictures that vary in d ways, a stranger lies within a share s of that distance with a chance of about s^d.
    """
    sample = signatures[:: -(-len(signatures) // _LEAF)].astype(np.float64)
    variances = np.linalg.svd(sample / _lengths(sample)[:, None], compute_uv=False) ** 2
    ways = 1 + np.count_nonzero(np.cumsum(variances) < 0.99 * variances.sum())
    return min(_ISOLATED, _CHANCE ** (1 / ways))


def _reach(crowd_distance: np.ndarray, isolation: float) -> np.ndarray:
    """Return the distance within which a neighbour of the same class is a copy.

    Photographs have their crowd at about 1. Where it is nearer, as among shirts, look-alikes are common too.
    """
    return np.clip(isolation * crowd_distance * np.minimum(crowd_distance, 1) ** 2, _SURE, _POSSIBLE)


def _close_pairs(signatures: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return [2, links] pairs of near copies, and their distances."""
    crowd_distance = np.full(len(signatures), np.inf, np.float32)
    isolation = _isolation(signatures)
    pairs, lengths = [], []
    for members in _leaves(signatures):
        distances = _distances(signatures[members])
        rank = min(_CROWD, len(members) // 2) - 1
        crowd = np.minimum(crowd_distance[members], np.partition(distances, rank, axis=1)[:, rank])
        crowd_distance[members] = crowd
        reach = _reach(crowd, isolation)
        is_close = distances < np.where(
            labels[members, None] == labels[members], np.minimum.outer(reach, reach), _SURE / 2
        )
        if is_close.any():
            # A spanning tree links the same groups as all the pairs do, at any limit on their distance.
            tree = minimum_spanning_tree(csr_array(np.triu(np.where(is_close, distances, 0)))).tocoo()
            pairs.append(members[np.stack([tree.row, tree.col])])
            lengths.append(tree.data)
    if not pairs:
        return np.empty((2, 0), np.int64), np.empty(0)
    links, apart = np.concatenate(pairs, axis=1), np.concatenate(lengths)
    # A later tree may have found an image a nearer crowd.
    kept = apart < _reach(crowd_distance, isolation)[links].min(axis=0)
    return links[:, kept], apart[kept]


def _usual_distance(signatures: np.ndarray, members: np.ndarray) -> float:
    """Return the upper quartile of the distances among some images."""
    sample = members[permute(np.arange(min(len(members), _LEAF)), len(members), key("usual"))]
    return float(np.quantile(_distances(signatures[sample])[np.triu_indices(len(sample), 1)], 0.75))


def _link_limits(signatures: np.ndarray, labels: np.ndarray, groups: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """Return the distance below which each group's links hold, given the `longest` that it has.

    There is a limit only for a group that holds much of a class, and so may be how the class looks.
    """
    class_sizes = np.bincount(labels)
    classes = np.split(np.argsort(labels, kind="stable"), np.cumsum(class_sizes))
    cells, counts = np.unique(groups * len(class_sizes) + labels, return_counts=True)
    cell_groups, cell_labels = np.divmod(cells, len(class_sizes))
    shares = counts / class_sizes[cell_labels]
    limits = np.full(len(groups), np.inf)
    for cell in np.flatnonzero((shares > 1 / 4) & (counts > _FEW)):
        group, of_class = cell_groups[cell], classes[cell_labels[cell]]
        limits[group] = min(limits[group], _FAR_NEARER * _usual_distance(signatures, of_class))
        if shares[cell] > 1 / 2 and _usual_distance(signatures, of_class[groups[of_class] == group]) > _POSSIBLE:
            # A chain of unlike images through most of a class loses its weakest links.
            limits[group] = min(limits[group], 0.9 * longest[group])
    return limits


def near_copies(signatures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return [2, links] pairs of near copies, among images of which no two are exact copies."""
    shown = np.flatnonzero(signatures.any(axis=1))
    if len(shown) < 2:
        return np.empty((2, 0), np.int64)
    if len(shown) < len(signatures):
        signatures, labels = signatures[shown], labels[shown]
    links, apart = _close_pairs(signatures, labels)
    while True:
        groups = linked(len(signatures), links)
        longest = np.zeros(len(groups))
        np.maximum.at(longest, groups[links[0]], apart)
        kept = apart < _link_limits(signatures, labels, groups, longest)[groups[links[0]]]
        if kept.all():
            return shown[links]
        links, apart = links[:, kept], apart[kept]
