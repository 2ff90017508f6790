"""The scores beyond accuracy and loss: top-5, balanced and per-class accuracy, F1, AUROC and calibration error."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from scaling.study.folder import Row
from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES, VAL_CLASS_ACCURACY
from scaling.train import ranks
from scaling.train.devices import sum_dtype
from scaling.train.scoring import image_losses, right_answers

# As in Guo et al. 2017.
_CALIBRATION_BINS = 15
# Enough for every pair of 20 classes.
_MAX_CONFUSIONS = 400
# A class's own scores are columns of the results table, so with more classes than this they are left out.
_MAX_LISTED_CLASSES = 1000
# The AUROC comes from histograms of asinh(log-odds) between -4 and 4, which add up over batches and ranks.
_ROC_LIMIT = 4.0
_ROC_BINS = 2048
# Each image needs a classes x classes matrix, so with more classes there is no AUROC.
_MAX_ROC_CLASSES = 100


def confusions(labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> list[tuple[str, str, int]]:
    """Return the commonest of the mistakes: the true class, the predicted class, and how often."""
    counts = Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
    return [(names[true], names[wrong], count) for (true, wrong), count in counts.most_common(_MAX_CONFUSIONS)]


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """Return the mean F1 of the classes that have images, and its standard error by the delta method."""
    classes = max(labels.max(), predicted.max()) + 1
    is_present = np.bincount(labels, minlength=classes) > 0
    # A class's F1 is 2 * hits / mentions, where a mention is as a label or as a prediction.
    mentions = np.maximum(1, np.bincount(labels, minlength=classes) + np.bincount(predicted, minlength=classes))
    hits = np.bincount(labels[labels == predicted], minlength=classes)
    # As in Agresti's intervals, a class that is always or never right does not count as certain.
    smoothed = (2 * hits + 1) / (mentions + 2) * is_present
    # An image's influence on the sum of the F1s is through its true class and through its predicted class.
    on_true_class = (2 * (labels == predicted) - smoothed[labels]) / mentions[labels]
    influences = on_true_class - smoothed[predicted] / mentions[predicted]
    variance = (influences**2).sum() + (1 / (mentions[is_present] + 2) ** 2).sum()
    return float((2 * hits / mentions)[is_present].mean()), float(np.sqrt(variance) / is_present.sum())


def macro_auroc(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
    """Return the mean one-against-the-rest AUROC from [classes, bins] histograms, and DeLong's standard error."""
    positive_counts = positives.sum(axis=1)
    negative_counts = negatives.sum(axis=1)
    positive_shares = positives / positive_counts[:, None]
    negative_shares = negatives / negative_counts[:, None]
    # A tie within a bin counts as half.
    negatives_below = negative_shares.cumsum(axis=1) - negative_shares / 2
    positives_above = 1 - positive_shares.cumsum(axis=1) + positive_shares / 2
    areas = (positive_shares * negatives_below).sum(axis=1)
    variances = (positive_shares * (negatives_below - areas[:, None]) ** 2).sum(axis=1) / positive_counts
    variances += (negative_shares * (positives_above - areas[:, None]) ** 2).sum(axis=1) / negative_counts
    # This term keeps the error above zero where a class is separated perfectly.
    variances += 1 / (np.minimum(positive_counts, negative_counts) + 2) ** 2 / 4
    # Two classes share their pairs of images, so the areas' errors are correlated. With two classes they are equal.
    return float(areas.mean()), float(np.sqrt(variances.mean() / max(1, len(areas) - 1)))


class Tally:
    """Sums over the batches of a split. An image with several labels counts under each.

    The calibration error is that of the probabilities at a `temperature`.
    """

    def __init__(self, classes: int, loss: str, device: torch.device, temperature: float = 1.0) -> None:
        self._loss = loss
        self._temperature = temperature
        dtype = sum_dtype(device)
        self._top5_right = torch.zeros(1, dtype=dtype, device=device)
        # For each bin of confidence, the sum of the confidences less the number of right answers.
        self._calibration_gaps = torch.zeros(_CALIBRATION_BINS, dtype=dtype, device=device)
        self._class_images = torch.zeros(classes, dtype=dtype, device=device)
        self._class_right = torch.zeros(classes, dtype=dtype, device=device)
        # The sum of the losses, and of their squares.
        self._loss_moments = torch.zeros(2, dtype=dtype, device=device)
        roc_classes = classes if classes <= _MAX_ROC_CLASSES else 0
        # Each class's histogram of its own images, and that of all other images.
        self._roc = torch.zeros(2, _ROC_BINS, roc_classes, device=device)

    def _add_to_roc(self, logits: torch.Tensor, targets: torch.Tensor) -> None:
        log_odds = logits
        if self._loss == "softmax":
            # Each class against the others, without the rounding of a probability near 1.
            is_same_class = torch.eye(logits.shape[1], dtype=torch.bool).to(logits.device)
            other_logits = logits[:, None].masked_fill(is_same_class, -1e9)
            log_odds = logits - other_logits.logsumexp(dim=2)
        scaled = log_odds.nan_to_num().asinh() / _ROC_LIMIT
        bins = ((scaled + 1) * _ROC_BINS / 2).long().clamp(0, _ROC_BINS - 1)
        self._roc[0].scatter_add_(0, bins, targets.float())
        self._roc[1].scatter_add_(0, bins, 1 - targets.float())

    def add(self, logits: torch.Tensor, targets: torch.Tensor) -> None:
        logits = logits[: len(targets)].float()
        right = right_answers(logits, targets)
        scaled = logits / self._temperature
        probabilities = scaled.softmax(dim=1) if self._loss == "softmax" else scaled.sigmoid()
        confidence = probabilities.amax(dim=1).nan_to_num()
        top5_classes = logits.topk(min(5, logits.shape[1])).indices
        self._top5_right += targets.gather(1, top5_classes).amax(dim=1).sum()
        bins = (confidence * _CALIBRATION_BINS).long().clamp(max=_CALIBRATION_BINS - 1)
        self._calibration_gaps.index_add_(0, bins, (confidence - right).to(self._calibration_gaps))
        self._class_images += targets.sum(dim=0)
        self._class_right += right @ targets
        losses = image_losses(logits, targets, self._loss)
        self._loss_moments += torch.stack([losses.sum(), losses.square().sum()])
        if self._roc.numel():
            self._add_to_roc(logits, targets)

    def _scores_with_errors(self, labels: np.ndarray, predicted: np.ndarray) -> dict[str, tuple[float, float]]:
        """Return the loss, the F1 and the AUROC, each with its standard error."""
        mean, mean_square = np.array(ranks.summed(self._loss_moments)) / len(labels)
        scores = {
            "loss": (mean, np.sqrt(max(0, mean_square - mean**2) / len(labels))),
            "f1": macro_f1(labels, predicted),
        }
        positives, negatives = np.array(ranks.summed(self._roc)).transpose(0, 2, 1)
        has_both = positives.any(axis=1) & negatives.any(axis=1)
        if has_both.any():
            scores["auroc"] = macro_auroc(positives[has_both], negatives[has_both])
        return scores

    def scores(self, split: str, labels: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> Row:
        """Return a split's scores, given each image's label and predicted class. Every rank must call this."""
        images = len(labels)
        top5_right = ranks.summed(self._top5_right)[0]
        calibration_gaps = np.array(ranks.summed(self._calibration_gaps))
        class_images = np.array(ranks.summed(self._class_images))
        class_right = np.array(ranks.summed(self._class_right))
        present = np.flatnonzero(class_images).tolist()
        recalls = class_right[present] / class_images[present]
        row = {
            f"{split}/top5_accuracy": top5_right / images,
            f"{split}/balanced_accuracy": float(recalls.mean()),
            f"{split}/calibration_error": float(np.abs(calibration_gaps).sum() / images),
        }
        with_errors = self._scores_with_errors(labels, predicted)
        # The mean loss is among `mean_scores` already. Only its standard error is new.
        row |= {f"{split}/{name}": score for name, (score, _) in with_errors.items() if name != "loss"}
        listed_recalls = dict(zip(present, recalls, strict=True)) if len(present) <= _MAX_LISTED_CLASSES else {}
        if split != "test":
            return row | {VAL_CLASS_ACCURACY + names[label]: float(recall) for label, recall in listed_recalls.items()}
        row |= {f"test/{name}_se": float(error) for name, (_, error) in with_errors.items()}
        row["test/majority_share"] = float(class_images.max() / images)
        # So many images, spread evenly over the classes, would give the balanced accuracy the same variance.
        row["test/balanced_images"] = round(len(present) ** 2 / (1 / class_images[present]).sum())
        row["test/classes"] = len(present)
        row |= {CLASS_ACCURACY + names[label]: float(recall) for label, recall in listed_recalls.items()}
        return row | {CLASS_IMAGES + names[label]: int(class_images[label]) for label in listed_recalls}
