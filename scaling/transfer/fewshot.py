"""The paper's few-shot probe: ridge regression on a model's frozen features.

It is fitted to the support set, which has `shots` training images of each class, and scored on the queries, which are
the test images.
"""

from collections.abc import Callable, Sequence

import numpy as np

from scaling.data.keyed_random import key, permute
from scaling.data.source import Source, capped_indices
from scaling.errors import InputError
from scaling.models.ridge import ridge_classifier
from scaling.train.features import Extractor

SHOTS = (1, 5, 10, 25)
# Each seed draws one support set, and scores are their mean.
SEEDS = (0, 1, 2)
# Images are taken this many at a time, which bounds the memory for a large split.
_CHUNK = 16_384
# Principal components are found on this many training images, whose labels are not used for it.
_PCA_IMAGES = 2000


def support_set(source: Source, shots: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `shots` training images of each class in a seeded shuffle, and each one's rank in its class.

    The shuffle depends on the data and the seed alone, so every model gets the same images. The support set for k
    shots is the images whose rank is under k.
    """
    train = source.train
    counts = np.zeros(len(source.classes), np.int64)
    indices = []
    ranks = []
    for start in range(0, len(train), _CHUNK):
        shuffled = permute(np.arange(start, min(start + _CHUNK, len(train))), len(train), key("support", seed))
        labels = train.labels(shuffled)[:, 0]
        # This only spares the loop the classes that were full before this chunk.
        is_needed = counts[labels] < shots
        for index, label in zip(shuffled[is_needed], labels[is_needed], strict=True):
            if counts[label] < shots:
                indices.append(index)
                ranks.append(counts[label])
                counts[label] += 1
        if counts.min() == shots:
            break
    return np.array(indices), np.array(ranks)


def probe_predictions(support: np.ndarray, labels: np.ndarray, queries: np.ndarray, classes: int) -> np.ndarray:
    """Return a class for each query, from features [images, width] and the support images' padded labels."""
    weights, bias = ridge_classifier(support, labels, classes)
    chunks = (queries[start : start + _CHUNK] for start in range(0, len(queries), _CHUNK))
    return np.concatenate([(chunk @ weights + bias).argmax(axis=1) for chunk in chunks])


def _reduction(extractor: Extractor, source: Source, width: int | None) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that reduces features to their first `width` principal components, or leaves them whole."""
    if width is None:
        return np.asarray
    # Imported here, since every worker imports this module and few need it.
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    indices = capped_indices(source.train, _PCA_IMAGES)
    sample = extractor.features(source.train, indices, f"{source.fingerprint} train").values
    images, features = sample.shape
    if width > features:
        raise InputError(f"--features {width} is more than a model has. Give {features} or fewer.")
    if width >= images:
        raise InputError(f"--features {width} is too many for {images} images of {source.name}. Give fewer.")
    return make_pipeline(StandardScaler(), PCA(width, svd_solver="full")).fit(sample.astype(np.float64)).transform


def fewshot_accuracies(
    extractor: Extractor,
    source: Source,
    shots: Sequence[int] = SHOTS,
    max_test_images: int | None = None,
    width: int | None = None,
) -> dict[int, list[float]]:
    """Return the test accuracy for each number of shots and each seed, from `width` features or from all."""
    train = source.train
    reduced = _reduction(extractor, source, width)
    test_indices = capped_indices(source.test, max_test_images)
    queries = reduced(extractor.features(source.test, test_indices, f"{source.fingerprint} test").values)
    truth = source.test.labels(test_indices)
    accuracies: dict[int, list[float]] = {count: [] for count in shots}
    for seed in SEEDS:
        indices, ranks = support_set(source, max(shots), seed)
        support = reduced(extractor.features(train, indices, f"{source.fingerprint} train").values)
        labels = train.labels(indices)
        for count in shots:
            in_support = ranks < count
            predictions = probe_predictions(support[in_support], labels[in_support], queries, len(source.classes))
            accuracies[count].append(float((truth == predictions[:, None]).any(axis=1).mean()))
    return accuracies
