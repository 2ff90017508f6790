"""Scoring a model's logits on a held-out split, and writing a finished run's results to its study."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch

from scaling.data.copies import overlap_of_test
from scaling.data.description import describe
from scaling.data.source import Source, capped_indices
from scaling.models.trained import Weights
from scaling.study.damage import CALIBRATION, CONFUSIONS, DATA, LOGITS, WEIGHTS
from scaling.study.files import replacing, write_json
from scaling.study.folder import Row, Study, record_right_answers, record_test_groups
from scaling.study.overlap import GROUPS, LEAKED, SHARED_GROUP
from scaling.study.run import Run
from scaling.train import ranks
from scaling.train.calibration import LOG_TEMPERATURES, best_temperature, losses_by_temperature
from scaling.train.devices import sum_dtype
from scaling.train.scoring import mean_scores, right_answers, score_sums, zero_score_sums
from scaling.train.tally import Tally, confusions

# One batch: the images' positions in their split, their logits, and their targets.
BatchLogits = tuple[slice, torch.Tensor, torch.Tensor]
# A pretrained model is slow to run again, so its logits are kept: up to 64 MB of them.
_MAX_KEPT_LOGITS = 2**24


@dataclass(frozen=True)
class Evaluation:
    """A model's results on one split. `scores` are the accuracy and the loss, and `extra_scores` are a `Tally`'s.

    `labels`, `predicted` and `right` have an entry for each image. On validation data, `temperature` is the one that
    fits best.
    """

    scores: Row
    extra_scores: Row
    labels: np.ndarray
    right: np.ndarray
    predicted: np.ndarray
    temperature: float
    logits: torch.Tensor | None


def evaluate(
    batches: Iterable[BatchLogits],
    split: str,
    labels: np.ndarray,
    run: Run,
    classes: tuple[str, ...],
    device: torch.device,
    temperature: float = 1.0,
) -> Evaluation:
    """Score the split `val` or `test`. Every rank passes its own batches.

    `labels` has a row for each image of the split, padded with -1 where an image has fewer labels than another.
    """
    loss = run.config.loss
    sums = zero_score_sums(device)
    temperature_losses = torch.zeros(len(LOG_TEMPERATURES), dtype=sum_dtype(device), device=device)
    # A rank fills in its own images and leaves the rest zero, so the sum over the ranks covers the split.
    rank_right = torch.zeros(len(labels), device=device)
    rank_predicted = torch.zeros(len(labels), device=device)
    tally = Tally(len(classes), loss, device, temperature)
    keeps_logits = run.start and ranks.world_size() == 1 and len(labels) * len(classes) <= _MAX_KEPT_LOGITS
    kept_logits = []
    for positions, logits, targets in batches:
        logits = logits[: len(targets)].float()
        sums += score_sums(logits, targets, loss)
        tally.add(logits, targets)
        rank_right[positions] = right_answers(logits, targets)
        rank_predicted[positions] = logits.argmax(dim=1)
        if split == "val":
            temperature_losses += losses_by_temperature(logits, targets, loss, len(labels)).sum(dim=1)
        if keeps_logits:
            kept_logits.append(logits.cpu())
    right = np.array(ranks.summed(rank_right), int)
    predicted = np.array(ranks.summed(rank_predicted), int)
    # Of an image's several labels, the one that was predicted counts, or else its first.
    single_labels = np.where(right, predicted, labels[:, 0])
    if split == "val":
        temperature = best_temperature(np.array(ranks.summed(temperature_losses)))
    return Evaluation(
        scores=mean_scores(ranks.summed(sums), split),
        extra_scores=tally.scores(split, single_labels, predicted, classes),
        labels=single_labels,
        right=right,
        predicted=predicted,
        temperature=temperature,
        logits=torch.cat(kept_logits) if kept_logits else None,
    )


def _groups_of_test(run: Run, source: Source) -> np.ndarray:
    """Return the group of related images that each scored test image is in. The groups are numbered from 0."""
    indices = capped_indices(source.test, run.config.max_test_images)
    _, group_numbers = np.unique(overlap_of_test(source).groups[indices], return_inverse=True)
    return group_numbers


def metrics_of_test(test: Evaluation, run: Run, source: Source) -> Row:
    """Return the test scores, and count what the scored images have in common with other splits."""
    overlap = overlap_of_test(source)
    indices = capped_indices(source.test, run.config.max_test_images)
    counts: Row = {"test/images": len(indices), LEAKED: int(overlap.is_copy[indices].sum())}
    if in_shared_groups := int(overlap.shares_group[indices].sum()):
        counts[SHARED_GROUP] = in_shared_groups
    group_count = int(_groups_of_test(run, source).max()) + 1
    if group_count < len(indices):
        counts[GROUPS] = group_count
    return test.scores | counts | test.extra_scores


@dataclass(frozen=True)
class Finished:
    """What a run leaves beside its weights. `logits` are by split, of images that the model did not learn from."""

    metrics: Row
    history: list[Row]
    temperature: float
    test: Evaluation | None
    logits: dict[str, torch.Tensor]

    def record(self, study: Study, run: Run, source: Source, weights: Weights, provenance: dict[str, object]) -> None:
        folder = study.run_dir(run)
        for name, tensors in ((WEIGHTS, weights), (LOGITS, self.logits)):
            if tensors:
                with replacing(folder / name) as partial:
                    partial.write_bytes(safetensors.torch.save(tensors))
        study.write_history(run, self.history)
        write_json(folder / DATA, describe(source))
        write_json(folder / CALIBRATION, {"temperature": self.temperature})
        if test := self.test:
            wrong = test.right == 0
            record_right_answers(folder, test.right.tolist())
            mistakes = confusions(test.labels[wrong], test.predicted[wrong], source.classes)
            write_json(folder / CONFUSIONS, {"mistakes": mistakes})
            if GROUPS in self.metrics:
                record_test_groups(folder, _groups_of_test(run, source).tolist())
        study.finish(run, self.metrics, provenance)
