"""The error that comes from scoring on one finite test set."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES, SCORE_PREFIXES
from scaling.tables.metric import Metric, split_of
from scaling.tables.study_input import right_answers
from scaling.tables.table import Table

# A calibration error is no share of images.
_COUNTS = {"test/balanced_accuracy": "test/balanced_images", "test/calibration_error": None}


def _shared_variance(answers: np.ndarray) -> float:
    """Return the variance over images that [seeds, images] share. What they do not is in the seeds' own noise."""
    seeds, own = len(answers), answers.var(axis=1).sum()
    return float(own if seeds == 1 else (answers.sum(axis=0).var() - own) / (seeds * (seeds - 1)))


def share_variance(score: Any, images: float) -> Any:
    # Agresti and Coull's two more right and two more wrong, or a perfect score would seem certain.
    share = (np.clip(score, 0, 1) * images + 2) / (images + 4)
    return share * (1 - share) / (images + 4)


class SamplingError:
    """The test set's own error, where the metric is a share of `test/images`. Otherwise `images` is None."""

    def __init__(self, table: Table, metric: Metric) -> None:
        is_share = metric.in_points and split_of(metric.name) != "val" and not metric.name.startswith(SCORE_PREFIXES)
        count = _COUNTS.get(metric.name, "test/images")
        if metric.name.startswith(CLASS_ACCURACY):
            count = CLASS_IMAGES + metric.name.removeprefix(CLASS_ACCURACY)
        fewest = table.numbers(count).min() if is_share and count and count in table else np.nan
        self.images = int(fewest) if fewest > 0 else None
        self._read = lru_cache(256)(self._read_answers)
        self._table, self._has_answers = table, metric.name == "test/accuracy" and "data_fingerprint" in table

    def variance(self, score: Any) -> Any:
        return 0.0 if self.images is None else share_variance(score, self.images)

    def _answers(self, point: pd.Series) -> np.ndarray | None:
        if not (self.images and self._has_answers and self._table.studies) or point["diverged_seeds"]:
            return None
        return self._read(point["run_ids"])

    def _read_answers(self, run_ids: str) -> np.ndarray | None:
        found = [right_answers(self._table, run_id) for run_id in run_ids.split("; ")]
        whole = [answers for answers in found if answers is not None and len(answers) == self.images]
        return np.array(whole, float) if whole else None

    def paired_share(self, one: pd.Series, other: pd.Series) -> float:
        """Return the share of two candidates' summed variances that is left in their difference.

        Models get largely the same images wrong, so it is small. Without their answers on record it is taken as 1.
        """
        first, second = self._answers(one), self._answers(other)
        if first is None or second is None or not self.images:
            return 1.0
        between = np.cov(first.mean(axis=0), second.mean(axis=0), bias=True)[0, 1]
        per_image = max(0, _shared_variance(first) + _shared_variance(second) - 2 * between)
        # As Agresti and Min do, add half a disagreement each way.
        paired = (per_image * self.images + 1) / (self.images + 2) ** 2
        return float(paired / (self.variance(first.mean()) + self.variance(second.mean())))
