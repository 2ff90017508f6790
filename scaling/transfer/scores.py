"""Transfer scores, and probing a trained model for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from scaling.data.transforms.augment import evaluation_framing
from scaling.data.transforms.framing import CENTRAL_SHARE, Framing
from scaling.models.fast import speed_up
from scaling.models.trained import Trained
from scaling.study.folder import Row, record_scores, recorded_scores
from scaling.study.resources import Resources
from scaling.study.run import Architecture, Run
from scaling.train.devices import default_device
from scaling.train.features import Extractor, features_name
from scaling.transfer.fewshot import SHOTS, fewshot_accuracies
from scaling.transfer.tasks import Task


@dataclass(frozen=True)
class Score:
    """One model on one task, or on a mean of tasks. `column` is its place in the results table.

    `is_transfer` is false for the model's own pre-training data. `std` is over the probe's three support sets.
    `lr` and `train_flops` are those of a fine-tuning run. Its FLOPs leave out pre-training.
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


def score_of(trained: Trained, task: Task, protocol: str, shots: int | None, **fields: Any) -> Score:
    return Score(
        model=trained.name,
        run_id=trained.run.id if trained.run else None,
        task=task.name,
        protocol=protocol,
        shots=shots,
        column=task.column(trained.run, protocol, shots),
        is_transfer=not task.was_trained_on_by(trained.run),
        synthetic=task.source.synthetic,
        **fields,
    )


def _record_of(task: Task, protocol: str, test_images: int | None) -> tuple[str, dict[str, Any]]:
    """Return the name under which a run keeps a task's scores, and the conditions that they were taken under."""
    return f"{protocol}-{task.name}", {"data": task.source.fingerprint, "test_images": test_images}


def keep_scores(trained: Trained, task: Task, scores: list[Score], overrides: Mapping[str, Any] | None = None) -> None:
    """Store one task's scores with the model's run, if it has one, so that they become result columns.

    `overrides` are the fine-tuning settings that differed from the protocol's.
    """
    if trained.run:
        columns: Row = {score.column: score.accuracy for score in scores}
        first = scores[0]
        if first.lr and first.train_flops:
            columns |= {f"{first.column}/lr": first.lr, f"{first.column}/flops": float(first.train_flops)}
        name, conditions = _record_of(task, first.protocol, first.test_images)
        if overrides:
            conditions["settings"] = {key: str(value) for key, value in overrides.items()}
        record_scores(Path(trained.spec), name, conditions, columns)


def has_scores(run_dir: Path, run: Run, task: Task, protocol: str) -> bool:
    """Tell whether a run has all of a protocol's usual scores on a task, from the whole test split as it is now."""
    name, conditions = _record_of(task, protocol, task.test_images(cap=None))
    recorded = recorded_scores(run_dir, name, conditions)
    shot_counts = SHOTS if protocol == "fewshot" else [None]
    return all(task.column(run, protocol, shots) in recorded for shots in shot_counts)


def probe_framing(shape: Architecture, run: Run | None) -> Framing:
    """Resize to a square and take the central 224 of 256, unless the model never saw a cropped image."""
    keep = evaluation_framing(run).keep if run else CENTRAL_SHARE
    return Framing(shape.image_size, keep, squash=True, bicubic=shape.bicubic)


def probe(
    trained: Trained,
    tasks: Iterable[Task],
    shots: Sequence[int] = SHOTS,
    max_test_images: int | None = None,
    *,
    fast_layers: bool = True,
) -> list[Score]:
    """Score a model's frozen features on some tasks."""
    device = default_device()
    fast_layers = fast_layers and not trained.architecture.factory
    network = trained.network()
    if fast_layers:
        speed_up(network)
    network.to(device)
    framing = probe_framing(trained.architecture, trained.run)
    name = features_name(trained.fingerprint, trained.architecture, fast_layers)
    all_scores = []
    for task in tasks:
        loaders = Resources().loaders(wanted=device.type == "cuda" and task.source.encoded)
        extractor = Extractor(network.eval, framing, device, name, loaders)
        test_images = task.test_images(max_test_images)
        by_shots = fewshot_accuracies(extractor, task.source, shots, max_test_images, task.features)
        scores = [
            score_of(
                trained,
                task,
                "fewshot",
                count,
                accuracy=mean(accuracies),
                std=stdev(accuracies),
                test_images=test_images,
            )
            for count, accuracies in by_shots.items()
        ]
        keep_scores(trained, task, scores)
        all_scores += scores
    return all_scores
