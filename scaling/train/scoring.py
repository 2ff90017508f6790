"""Losses, and scoring a network on a split."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from scaling.data.augment import normalise, one_hot
from scaling.data.framing import Framing
from scaling.data.source import Split
from scaling.data.stream import make_loader
from scaling.train import ranks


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


@torch.no_grad()
def score(
    forward: Callable[[torch.Tensor], torch.Tensor],
    split: Split,
    framing: Framing,
    *,
    loss: str,
    batch_size: int,
    device: torch.device,
    loader_workers: int = 0,
) -> dict[str, float]:
    """Return `accuracy` (the top class is among the labels) and `loss`, counting each image once over all ranks."""
    world = ranks.world_size()

    def load(start: int) -> tuple[torch.Tensor, torch.Tensor, int]:
        mine = np.arange(start, min(start + batch_size * world, len(split)))[ranks.rank() :: world]
        # Sharded weights need every rank in every pass, so one with nothing left runs an image that does not count.
        indices = mine if len(mine) else np.zeros(1, np.int64)
        return split.load(indices, framing), torch.from_numpy(split.labels(indices)), len(mine)

    starts = range(0, len(split), batch_size * world)
    totals = torch.zeros(2, dtype=torch.float64, device=device)
    for loaded, labels, count in make_loader(load, starts, loader_workers, device):
        logits = forward(normalise(split.render(loaded.to(device, non_blocking=True), framing)))[:count]
        targets = one_hot(labels[:count].to(device, non_blocking=True), logits.shape[1])
        totals[0] += targets.gather(1, logits.argmax(dim=1, keepdim=True)).sum()
        totals[1] += image_losses(logits, targets, loss).sum()
    right, total_loss = ranks.summed(totals)
    return {"accuracy": right / len(split), "loss": total_loss / len(split)}
