"""Losses and scores."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from scaling.study.folder import Row
from scaling.train.devices import sum_dtype


def image_losses(logits: torch.Tensor, targets: torch.Tensor, loss: str, smoothing: float = 0.0) -> torch.Tensor:
    """Return each image's loss, from logits and targets of shape [images, classes]."""
    logits = logits.float()
    if loss == "softmax":
        shares = targets / targets.sum(dim=1, keepdim=True)
        return F.cross_entropy(logits, shares, label_smoothing=smoothing, reduction="none")
    targets = targets * (1 - smoothing) + smoothing / targets.shape[1]
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=1)


def default_head_bias(loss: str, classes: int) -> float:
    """Start a sigmoid head near 1 / classes for every class: -6.9 for 1000."""
    return -math.log(classes) if loss == "sigmoid" else 0.0


def right_answers(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return 1 for each image that has the top class among its labels, and 0 for the others."""
    return targets.gather(1, logits[: len(targets)].argmax(dim=1, keepdim=True))[:, 0]


def score_sums(logits: torch.Tensor, targets: torch.Tensor, loss: str) -> torch.Tensor:
    """Return the number of images, how many are right, and the sum of their losses.

    A rank with no images to score passes logits of a stand-in image and no targets. Those logits do not count.
    """
    logits = logits[: len(targets)]
    right = right_answers(logits, targets).sum()
    images = torch.full_like(right, len(targets))
    summed_loss = image_losses(logits, targets, loss).sum()
    return torch.stack([images, right, summed_loss]).to(sum_dtype(logits.device))


def zero_score_sums(device: torch.device) -> torch.Tensor:
    """Return the `score_sums` of no images, to which each batch's are added."""
    return torch.zeros(3, dtype=sum_dtype(device), device=device)


def mean_scores(sums: Sequence[float], split: str) -> Row:
    """Turn the sum of `score_sums` over a split into `<split>/accuracy` and `<split>/loss`."""
    images, right, loss = sums
    return {f"{split}/accuracy": right / images, f"{split}/loss": loss / images}
