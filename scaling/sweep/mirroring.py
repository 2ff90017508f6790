"""Whether a dataset's images keep their classes in a mirror."""

import re

import numpy as np
import torch
import torch.nn.functional as F

from scaling.data.keyed_random import Draws, key
from scaling.data.source import Source, Split, shuffled
from scaling.data.transforms.framing import Framing
from scaling.data.transforms.resizing import normalise
from scaling.models.ridge import ridge_classifier
from scaling.study.damage import read_record
from scaling.study.files import cache_dir, write_json

# The answer is known for the built-in sets.
SAFE_TO_MIRROR = {
    "fashion-mnist-small": True,
    "fashion-mnist": True,
    "cifar10": True,
    "cifar100": True,
    "digits": False,
    "shapes": True,
    "shapes-count": True,
    "shapes-distance": True,
    "shapes-location": False,
    "shapes-orientation": False,
}
# ImageNet's classes, which every published recipe mirrors.
_WORDNET_ID = re.compile(r"n\d{8}")
# A probe of this size tells all pairs of CIFAR-10's classes apart, and takes about a second.
_IMAGES = 2000
_SIDE = 32
# The probe's features: this many random filters of this side, pooled over a grid with this many cells a side.
_FILTERS = 48
_KERNEL = 5
_CELLS = 3
_BATCH_SIZE = 250
# Thresholds in standard errors. Harm needs 3, since among all pairs of classes chance alone would often reach 2.
_SEPARATION_ERRORS = 2
_HARM_ERRORS = 3
# The share of two classes' separation that mirroring may remove. It removes all if it turns one class into the other.
# On EuroSAT, where mirroring is safe, it removes up to 0.3, since shadows always fall the same way.
_TOLERATED_DROP = 1 / 3


def _sample(split: Split) -> tuple[torch.Tensor, np.ndarray]:
    sample = shuffled(split, key("mirror"), 0, min(len(split), _IMAGES))
    indices = np.arange(len(sample))
    framing = Framing(_SIDE, squash=True)
    return normalise(sample.render(sample.load(indices, framing), framing)), sample.labels(indices)


def _features(images: torch.Tensor) -> np.ndarray:
    """Return [images, features]: colours, and the responses of random edge filters, on a coarse grid."""
    draws = Draws(0, np.arange(3 * _KERNEL**2)).uniform("filters", _FILTERS)
    filters = torch.tensor(draws, dtype=torch.float32).view(_FILTERS, 3, _KERNEL, _KERNEL)
    filters -= filters.mean(dim=(1, 2, 3), keepdim=True)
    responses = (F.conv2d(batch, filters).relu() for batch in images.split(_BATCH_SIZE))
    edges = [F.adaptive_avg_pool2d(response, _CELLS).sqrt() for response in responses]
    colours = F.adaptive_avg_pool2d(images, 2 * _CELLS)
    return torch.cat([torch.cat(edges).flatten(1), colours.flatten(1)], dim=1).numpy()


def _separations(scores: np.ndarray, members: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return how far [images, classes] scores set each pair of classes apart, and the standard error of that.

    `members` has the images of each class. An image's margin over a class is its own class's score minus that one's.
    Two classes' separation is the sum of their mean margins over each other.
    """
    margins = [scores[rows, label, None] - scores[rows] for label, rows in enumerate(members)]
    means = np.array([margin.mean(axis=0) for margin in margins])
    variances = np.array([margin.var(axis=0, ddof=1) / len(margin) for margin in margins])
    pairs = np.triu_indices(len(members), 1)
    return (means + means.T)[pairs], np.sqrt(variances + variances.T)[pairs]


def passes_mirror_check(source: Source) -> bool:
    """Fit a linear probe, and tell whether it separates every two classes in mirrored validation images as well.

    Two classes that it cannot tell apart may be each other's mirror images, so they fail the check too.
    """
    val_images, val_labels = _sample(source.val)
    # Each class needs two of the sampled images, so there is no use in looking at more classes than there are images.
    labels = range(min(len(source.classes), _IMAGES))
    members = [np.flatnonzero((val_labels == label).any(axis=1)) for label in labels]
    if min(map(len, members)) < 2:
        return False
    train_images, train_labels = _sample(source.train)
    weights, bias = ridge_classifier(_features(train_images), train_labels, len(source.classes))
    upright = _features(val_images) @ weights + bias
    mirrored = _features(val_images.flip(3)) @ weights + bias
    separation, error = _separations(mirrored, members)
    drop, drop_error = _separations(upright - mirrored, members)
    upright_separation = separation + drop
    is_harmed = (drop > _HARM_ERRORS * drop_error) & (drop > _TOLERATED_DROP * upright_separation)
    return bool((separation > _SEPARATION_ERRORS * error).all() and not is_harmed.any())


def is_safe_to_mirror(data: str, source: Source) -> bool:
    """Tell whether mirroring is known to keep every class. The check's answer is kept in the cache."""
    if data in SAFE_TO_MIRROR:
        return SAFE_TO_MIRROR[data]
    if all(map(_WORDNET_ID.fullmatch, source.classes)):
        return True
    path = cache_dir() / "mirroring" / f"{source.fingerprint}.json"
    record = read_record(path, safe=bool)
    if record is None:
        record = {"safe": passes_mirror_check(source)}
        write_json(path, record)
    return record["safe"]
