"""From pairs of related images, or from codes (numbers that related images share), to numbered groups."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def linked(images: int, pairs: np.ndarray) -> np.ndarray:
    """Return each image's group, given [2, links] pairs. A group's number is the index of its first image."""
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(images, images))
    _, components = connected_components(graph, directed=False)
    _, firsts = np.unique(components, return_index=True)
    return firsts[components]


def _pairs_of(codes: np.ndarray) -> np.ndarray:
    """Return [2, links] pairs that link each image to the first with the same code. Negative codes are skipped."""
    coded = np.flatnonzero(codes >= 0)
    _, firsts, inverse = np.unique(codes[coded], return_index=True, return_inverse=True)
    first_with_same_code = coded[firsts[inverse]]
    return np.stack([coded, first_with_same_code])


def joined(*codes: np.ndarray) -> np.ndarray:
    """Return the groups of images that share a code of any kind, directly or through others."""
    return linked(len(codes[0]), np.concatenate([_pairs_of(kind) for kind in codes], axis=1))
