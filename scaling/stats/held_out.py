"""Comparing a few models by their answers on the same held-out images, with a paired bootstrap over those images."""

from dataclasses import dataclass

import numpy as np

from scaling.stats.estimate import Estimate

# This prefix replaces "test/" for a score over the cross-validated images and the test images together.
HELD_OUT = "held_out/"
# Enough to give a standard error to within about 4% of itself.
_DRAWS = 400


@dataclass(frozen=True)
class Answers:
    """One model's answers. `probabilities` is [images, classes], and the other arrays have an entry for each image."""

    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    losses: np.ndarray


def _aurocs(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the AUROC under each of some [draws, images] weights, with one sort for them all."""
    order = np.argsort(scores)
    starts_of_ties = np.unique(scores[order], return_index=True)[1]
    positives = np.add.reduceat((weights * is_positive)[:, order], starts_of_ties, axis=1)
    negatives = np.add.reduceat((weights * ~is_positive)[:, order], starts_of_ties, axis=1)
    # A positive beats the negatives with lower scores, and half of those that tie with it.
    beaten = negatives.cumsum(axis=1) - negatives / 2
    return (positives * beaten).sum(axis=1) / positives.sum(axis=1) / negatives.sum(axis=1)


def _scores(answers: Answers, metric: str | int, weights: np.ndarray) -> np.ndarray:
    """Return a score under each of some [draws, images] weights. A number stands for the recall of that class."""
    labels = answers.labels
    is_right = labels == answers.predicted
    if metric in ("accuracy", "loss"):
        return weights @ (answers.losses if metric == "loss" else is_right) / weights.sum(axis=1)
    by_class = []
    for label in [metric] if isinstance(metric, int) else np.unique(labels):
        members = labels == label
        hits = weights[:, members & is_right].sum(axis=1)
        images = weights[:, members].sum(axis=1)
        if metric == "auroc":
            by_class.append(_aurocs(members, answers.probabilities[:, label], weights))
        elif metric == "f1":
            by_class.append(2 * hits / (images + weights[:, answers.predicted == label].sum(axis=1)))
        else:
            by_class.append(hits / images)
    return np.mean(by_class, axis=0)


class Bootstrap:
    """A bootstrap of a score over held-out images. Related images share a number in `groups`.

    Groups get random weights (Rubin's Bayesian bootstrap), so that no draw loses a rare class altogether.
    """

    def __init__(self, metric: str | int, labels: np.ndarray, groups: np.ndarray) -> None:
        self._metric = metric
        count = int(groups.max()) + 1
        draws = np.random.default_rng(0).standard_exponential((_DRAWS, count), np.float32)
        self._weights = np.vstack([np.ones(count, np.float32), draws])[:, groups]
        # The score is a mean over classes, where an accuracy or a loss takes all images as one class.
        classes = np.zeros_like(labels) if metric in ("accuracy", "loss") else labels
        scored_classes = [metric] if isinstance(metric, int) else np.unique(classes)
        class_sizes = np.array([len(np.unique(groups[classes == label])) for label in scored_classes])
        # As in Agresti's intervals, a class that is always right does not count as certain.
        added_variance = float((1 / (class_sizes + 2) ** 2).sum() / len(class_sizes) ** 2)
        self._added_variance = 0.0 if metric == "loss" else added_variance
        # Satterthwaite's approximation, with each class's variance taken to be in proportion to 1 / its size.
        self._degrees_of_freedom = max(1.0, (1 / class_sizes).sum() ** 2 / (1 / class_sizes**3).sum() - 1)

    def draws(self, seeds: list[Answers]) -> np.ndarray:
        """Return [seeds, 1 + draws]: each seed's actual score, followed by its score under each draw."""
        return np.array([_scores(answers, self._metric, self._weights) for answers in seeds])

    def _with_image_error(self, means: np.ndarray) -> Estimate:
        return Estimate(float(means[0]), float(means[1:].var()) + self._added_variance, self._degrees_of_freedom)

    def score(self, draws: np.ndarray) -> Estimate:
        return _with_seed_error(self._with_image_error(draws.mean(axis=0)), draws)

    def lead(self, ahead: np.ndarray, behind: np.ndarray) -> Estimate:
        paired = self._with_image_error(ahead.mean(axis=0) - behind.mean(axis=0))
        return _with_seed_error(_with_seed_error(paired, ahead), behind)


def _with_seed_error(estimate: Estimate, draws: np.ndarray) -> Estimate:
    """Add the variance of the mean over seeds. A single seed adds none."""
    seeds = len(draws)
    if seeds == 1:
        return estimate.widened(0.0)
    return estimate.widened(float(draws[:, 0].var(ddof=1)) / seeds, seeds - 1)
