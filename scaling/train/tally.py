"""The scores beyond accuracy and loss: top-5, balanced and per-class accuracy, and calibration error."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from scaling.study.folder import Row
from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES
from scaling.train import ranks
from scaling.train.devices import sum_dtype
from scaling.train.scoring import right_answers

_BINS, _MOST_CONFUSIONS = 15, 400
# Each class is two columns of the results table.
MOST_LISTED_CLASSES = 1000


def confusions(labels: np.ndarray, given: np.ndarray, names: Sequence[str]) -> list[tuple[str, str, int]]:
    """Return the commonest mistakes among some: the true class, the class given, and how often."""
    counts = Counter(zip(labels.tolist(), given.tolist(), strict=True))
    return [(names[true], names[wrong], count) for (true, wrong), count in counts.most_common(_MOST_CONFUSIONS)]


class Tally:
    """Sums over the batches of a split. An image with several labels counts under each."""

    def __init__(self, classes: int, loss: str, device: torch.device) -> None:
        self._loss = loss
        self._top5, self._gaps, self._images, self._right = (
            torch.zeros(size, dtype=sum_dtype(device), device=device) for size in (1, _BINS, classes, classes)
        )

    def add(self, logits: torch.Tensor, targets: torch.Tensor) -> None:
        logits = logits[: len(targets)].float()
        right = right_answers(logits, targets)
        confidence = (logits.softmax(dim=1) if self._loss == "softmax" else logits.sigmoid()).amax(dim=1).nan_to_num()
        self._top5 += targets.gather(1, logits.topk(min(5, logits.shape[1])).indices).amax(dim=1).sum()
        self._gaps.index_add_(0, (confidence * _BINS).long().clamp(max=_BINS - 1), (confidence - right).to(self._gaps))
        self._images += targets.sum(dim=0)
        self._right += right @ targets

    def scores(self, split: str, images: int, names: Sequence[str]) -> Row:
        """Every rank must call this. The test split also gets each class's score, and what their errors rest on."""
        top5, gaps, counts, right = (
            np.array(ranks.summed(sums)) for sums in (self._top5, self._gaps, self._images, self._right)
        )
        present = np.flatnonzero(counts).tolist()
        recalls = right[present] / counts[present]
        row = {
            f"{split}/top5_accuracy": float(top5[0] / images),
            f"{split}/balanced_accuracy": float(recalls.mean()),
            f"{split}/calibration_error": float(np.abs(gaps).sum() / images),
        }
        if split != "test":
            return row
        row["test/majority_share"] = float(counts.max() / images)
        # So many images, spread evenly over the classes, would give the balanced accuracy the same variance.
        row["test/balanced_images"] = round(len(present) ** 2 / (1 / counts[present]).sum())
        row["test/classes"] = len(present)
        if len(present) <= MOST_LISTED_CLASSES:
            row |= {CLASS_ACCURACY + names[at]: float(recall) for at, recall in zip(present, recalls, strict=True)}
            row |= {CLASS_IMAGES + names[at]: int(counts[at]) for at in present}
        return row
