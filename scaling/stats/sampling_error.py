"""The error that comes from scoring on one finite test set."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from scaling.stats.cluster_error import Clusters, share_variance
from scaling.stats.estimate import KNOWN, Estimate
from scaling.study.overlap import GROUPS
from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES, SCORE_PREFIXES
from scaling.tables.metric import Metric, split_of
from scaling.tables.study_input import groups_of_test, right_answers
from scaling.tables.table import Table

# Enough runs to tell how far the answers within a group go together.
_SAMPLED_RUNS = 32


def _shared_variance(residuals: np.ndarray) -> float:
    """Return the variance that [seeds, groups] residuals share. The rest counts as seed noise."""
    seeds = len(residuals)
    squares = (residuals**2).sum()
    if seeds == 1:
        return float(squares)
    # The mean product of the residuals of two different seeds.
    return float(((residuals.sum(axis=0) ** 2).sum() - squares) / (seeds * (seeds - 1)))


def _images_behind(table: Table, metric: Metric) -> int | None:
    """Return the number of test images that a score is a share of, if it is one and the table says."""
    if not metric.in_points or split_of(metric.name) == "val":
        return None
    if metric.name.startswith(SCORE_PREFIXES) or metric.name == "test/calibration_error":
        return None
    if metric.name.startswith(CLASS_ACCURACY):
        column = CLASS_IMAGES + metric.name.removeprefix(CLASS_ACCURACY)
    elif metric.name == "test/balanced_accuracy":
        column = "test/balanced_images"
    else:
        column = "test/images"
    images = table.numbers(column).min() if column in table else np.nan
    return int(images) if images > 0 else None


class SamplingError:
    """The test set's own error, where the metric is a share of `test/images` or the runs have recorded that error.

    Otherwise `images` is None. Where the images come in `groups`, the error is over those.
    """

    def __init__(self, table: Table, metric: Metric) -> None:
        self.images = _images_behind(table, metric)
        self.split_images = table.numbers("test/images").min() if "test/images" in table else np.nan
        self.is_of_one_class = metric.name.startswith(CLASS_ACCURACY)
        self.in_points = metric.in_points
        self._recorded_variance = None
        error_column = f"{metric.name}_se"
        if error_column in table and "test/images" in table and table.numbers(error_column).max() >= 0:
            self.images = int(self.split_images)
            self._recorded_variance = float((table.numbers(error_column) ** 2).median())
        self._read = lru_cache(256)(self._read_answers)
        self._table = table
        self._has_answers = metric.name == "test/accuracy" and "data_fingerprint" in table
        self._clusters = self._find_clusters() if self.images and GROUPS in table else None
        self.groups = int(self._clusters.of_image.max()) + 1 if self._clusters else None
        self.degrees_of_freedom = self._clusters.degrees_of_freedom if self._clusters else KNOWN

    def _sampled_run_ids(self) -> list[str]:
        """Return a sample of the runs that have groups. Ids are hashes, so the first few are spread over the table."""
        if "run_id" not in self._table:
            return []
        run_ids = self._table.rows["run_id"][self._table.numbers(GROUPS) > 0]
        return sorted(map(str, run_ids))[:_SAMPLED_RUNS]

    def _find_clusters(self) -> Clusters | None:
        groups = self._table.numbers(GROUPS).min()
        if not (groups >= 1 and self.images):
            return None
        if self._has_answers:
            for run_id in self._sampled_run_ids():
                recorded = groups_of_test(self._table, run_id)
                if recorded and len(recorded) == self.images:
                    return Clusters(np.array(recorded))
        # Without a record, or for the images of one class, they are taken to be in groups of the mean size.
        self._has_answers = False
        total = self._table.numbers("test/images").min() if "test/images" in self._table else self.images
        count = round(groups * min(1, self.images / total)) if total > 0 else int(groups)
        return Clusters(np.arange(self.images) % max(1, count))

    @cached_property
    def _typical_intraclass_correlation(self) -> float:
        answers = self._read("; ".join(self._sampled_run_ids())) if self._has_answers else None
        return self._clusters.intraclass_correlation(answers) if self._clusters and answers is not None else 1.0

    def variance(self, score: Any, point: pd.Series | None = None) -> Any:
        """Return a score's variance, from the answers of the candidate `point` if given, or else of typical runs."""
        if self._recorded_variance is not None:
            # The recorded error takes the images to be independent. Here each group counts as a single image.
            return self._recorded_variance * (self.images or 1) / (self.groups or self.images or 1)
        if self._clusters is None:
            return 0.0 if self.images is None else share_variance(score, self.images)
        answers = None if point is None else self._answers(point)
        intraclass_correlation = (
            self._typical_intraclass_correlation if answers is None else self._clusters.intraclass_correlation(answers)
        )
        return self._clusters.variance(score, intraclass_correlation)

    def added_to(self, estimate: Estimate, point: pd.Series | None = None) -> Estimate:
        return estimate.widened(self.variance(estimate.value, point), self.degrees_of_freedom)

    def _answers(self, point: pd.Series) -> np.ndarray | None:
        if not (self.images and self._has_answers and self._table.studies) or point["diverged_seeds"]:
            return None
        return self._read(point["run_ids"])

    def _read_answers(self, run_ids: str) -> np.ndarray | None:
        recorded = [right_answers(self._table, run_id) for run_id in run_ids.split("; ")]
        complete = [answers for answers in recorded if answers is not None and len(answers) == self.images]
        return np.array(complete, float) if complete else None

    def paired_share(self, one: pd.Series, other: pd.Series) -> float:
        """Return the share of two candidates' summed variances that is left in their difference.

        Models get largely the same images wrong, so the share is small. Without their answers on record it is 1.
        """
        first = self._answers(one)
        second = self._answers(other)
        if first is None or second is None:
            return 1.0
        paired = paired_variance(first, second, self._clusters)
        return float(paired / (self.variance(first.mean()) + self.variance(second.mean())))


def paired_variance(first: np.ndarray, second: np.ndarray, clusters: Clusters | None) -> float:
    """Return the test set's variance of the difference of two candidates, from their [seeds, images] answers."""
    images = first.shape[1]
    if clusters:
        first_residuals = clusters.residuals(first)
        second_residuals = clusters.residuals(second)
    else:
        first_residuals = (first - first.mean(axis=1, keepdims=True)) / images
        second_residuals = (second - second.mean(axis=1, keepdims=True)) / images
    covariance = first_residuals.mean(axis=0) @ second_residuals.mean(axis=0)
    observed = max(0, _shared_variance(first_residuals) + _shared_variance(second_residuals) - 2 * covariance)
    # As Agresti and Min do, add half a disagreement each way, so that models which always agree still have an error.
    # They also shrink the observed variance, which is done here only for ungrouped images.
    if clusters:
        return observed + 1 / (clusters.effective_count + 2) ** 2
    return observed * (images / (images + 2)) ** 2 + 1 / (images + 2) ** 2
