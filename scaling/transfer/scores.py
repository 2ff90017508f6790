"""Transfer scores, and probing a trained model for them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import torch
from torch import nn

from scaling.data.augment import evaluation_framing
from scaling.data.framing import Framing
from scaling.models.fast import speed_up
from scaling.models.trained import Trained
from scaling.study.folder import Row, record_scores
from scaling.study.resources import Resources
from scaling.study.run import Architecture, Run
from scaling.transfer.features import Extractor
from scaling.transfer.fewshot import SHOTS, fewshot_accuracies
from scaling.transfer.tasks import Task


@dataclass(frozen=True)
class Score:
    """One model on one task, or on a mean of tasks. `column` is its place in the results table.

    `is_transfer` is false for the model's own pre-training data. `std` is over the probe's three support sets.
    `lr` and `train_flops` are those of a fine-tuning run, apart from pre-training.
    """

    model: str
    run_id: str | None
    task: str
    protocol: str
    shots: int | None
    accuracy: float
    column: str
    is_transfer: bool = True
    synthetic: bool = False
    std: float | None = None
    test_images: int | None = None
    lr: float | None = None
    train_flops: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def score_of(trained: Trained, task: Task, **fields: Any) -> Score:
    run_id, is_transfer = trained.run.id if trained.run else None, not task.was_trained_on_by(trained.run)
    return Score(trained.name, run_id, task.name, is_transfer=is_transfer, synthetic=task.source.synthetic, **fields)


def keep_scores(trained: Trained, task: Task, scores: list[Score]) -> None:
    """Store one task's scores with the run, if it is one of ours, so that they become result columns."""
    if trained.run:
        columns: Row = {score.column: score.accuracy for score in scores}
        first = scores[0]
        if first.lr and first.train_flops:
            columns |= {f"{first.column}/lr": first.lr, f"{first.column}/flops": float(first.train_flops)}
        basis = {"data": task.source.fingerprint, "test_images": first.test_images}
        record_scores(Path(trained.spec), f"{first.protocol}-{task.name}", basis, columns)


def probe_framing(shape: Architecture, run: Run | None) -> Framing:
    """Resize to a square and take the central 224 of 256, unless the model never saw a cropped image."""
    return Framing(
        shape.image_size, evaluation_framing(run).keep if run else 224 / 256, squash=True, bicubic=shape.bicubic
    )


def _column(task: Task, run: Run | None, shots: int) -> str:
    return f"{'probe' if task.was_trained_on_by(run) else 'fewshot'}/{task.name}/{shots}shot"


def probe(
    trained: Trained, tasks: Iterable[Task], shots: Sequence[int] = SHOTS, max_test_images: int | None = None
) -> list[Score]:
    """Score a model's frozen features on some tasks."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network, framing = speed_up(trained.network()).to(device), probe_framing(trained.architecture, trained.run)
    fingerprint, found = f"{trained.fingerprint} {trained.architecture.model_dump(exclude_defaults=True)}", []
    for task in tasks:
        loaders = Resources().loaders(wanted=device.type == "cuda" and task.source.encoded)
        extractor = Extractor(network, framing, device, fingerprint, loaders)
        common = {"protocol": "fewshot", "test_images": min(len(task.source.test), max_test_images or 2**63)}
        scores = [
            score_of(
                trained,
                task,
                shots=count,
                accuracy=mean(seeds),
                std=stdev(seeds),
                column=_column(task, trained.run, count),
                **common,
            )
            for count, seeds in fewshot_accuracies(extractor, task.source, shots, max_test_images).items()
        ]
        keep_scores(trained, task, scores)
        found += scores
    return found


def probe_in_training(run: Run, tasks: list[Task], network: nn.Module, device: torch.device) -> Row:
    """Return the few-shot columns of a network that is still training, for its history."""
    extractor = Extractor(network, probe_framing(run.architecture, run), device)
    return {
        _column(task, run, count): mean(seeds)
        for task in tasks
        for count, seeds in fewshot_accuracies(extractor, task.source).items()
    }
