"""The error of a score on test images that come in groups, such as patients, whose answers go together.

These are cluster-robust variances, with Bell and McCaffrey's correction for few and unequal groups. Such a variance
is 0 whenever a few groups happen to agree, so it is shrunk towards the worst case: fully correlated groups.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

# The worst case weighs as much as this many groups, as many as Agresti and Coull add on each side.
_PRIOR_GROUPS = 2


def _bernoulli_variance(score: Any, count: float) -> Any:
    """Return p (1 - p), with Agresti and Coull's two more right and two more wrong."""
    share = (np.clip(score, 0, 1) * count + 2) / (count + 4)
    return share * (1 - share)


def share_variance(score: Any, images: float) -> Any:
    """Return the variance of a share of independent images. Even a perfect score is not certain."""
    return _bernoulli_variance(score, images) / (images + 4)


@dataclass(frozen=True)
class Clusters:
    """`of_image` has each test image's group, numbered from 0."""

    of_image: np.ndarray

    @property
    def _weights(self) -> np.ndarray:
        return np.bincount(self.of_image) / len(self.of_image)

    @property
    def effective_count(self) -> float:
        """The number of equal groups that would give the same variance."""
        return float(1 / (self._weights**2).sum())

    @property
    def degrees_of_freedom(self) -> float:
        return max(1.0, self.effective_count - 1)

    def residuals(self, answers: np.ndarray) -> np.ndarray:
        """Return [seeds, groups] from [seeds, images]. A row's sum of squares is the variance of its mean answer."""
        sums = np.stack([np.bincount(self.of_image, row - row.mean()) for row in answers])
        # Bell and McCaffrey's correction. The floor is for a single group, whose weight is 1 and whose sum is 0.
        return sums / len(self.of_image) / np.sqrt(np.maximum(1 - self._weights, 1e-12))

    def intraclass_correlation(self, answers: np.ndarray) -> float:
        """Return the variance of the mean of some [seeds, images] answers, as a share of the worst case.

        The worst case is that the images of a group are all right or all wrong. It is assumed if all answers agree.
        """
        scores = answers.mean(axis=1)
        worst = (scores * (1 - scores)).sum() / self.degrees_of_freedom
        return float(min(1, (self.residuals(answers) ** 2).sum() / worst)) if worst > 0 else 1.0

    def variance(self, score: Any, intraclass_correlation: float) -> Any:
        """Return a score's binomial variance, at the effective number of independent images."""
        count = self.effective_count
        shrunk_correlation = ((count - 1) * intraclass_correlation + _PRIOR_GROUPS) / (count - 1 + _PRIOR_GROUPS)
        images = min(len(self.of_image), count / shrunk_correlation)
        return _bernoulli_variance(score, images) / images
