"""Scoring trained models on other tasks: what `scaling transfer`, and a sweep's `transfer` key, call."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scaling.errors import InputError, LaunchError, shown, suggestion
from scaling.launch.launcher import Folder, Launcher, open_launcher
from scaling.launch.worker_pool import WorkerPool
from scaling.models.trained import ModelSpec, Trained, load_trained, model_specs
from scaling.study.files import cache_dir
from scaling.study.folder import Study, is_study
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.study.tasks import suite_means
from scaling.study.trust import trusting
from scaling.sweep.expand import Request
from scaling.transfer.fewshot import SHOTS
from scaling.transfer.finetune import finetune_settings, with_warmup
from scaling.transfer.scores import Score, has_scores, keep_scores, probe, score_of
from scaling.transfer.tasks import PROTOCOLS, Task, expand_tasks, tasks_by_protocol
from scaling.workflows.planning import plan_with_timings


@dataclass(frozen=True)
class _Case:
    """One model on one task, and the fine-tuning settings to choose among."""

    trained: Trained
    task: Task
    options: list[dict[str, Any]]


def _grid(settings: dict[str, Any]) -> list[dict[str, Any]]:
    axes = [value if isinstance(value, list) else [value] for value in settings.values()]
    return [with_warmup(dict(zip(settings, point, strict=True))) for point in itertools.product(*axes)]


def _train(
    launcher: Launcher, out: Folder, settings: list[dict[str, Any]], wandb_labels: Mapping[str, str]
) -> list[tuple[Run, dict[str, float] | None]]:
    """Train runs, and return each with its metrics, or with None where it diverged."""
    labels = {"sweep": "transfer", **wandb_labels}
    plan = plan_with_timings([Request(run_settings, labels=labels) for run_settings in settings], out, launcher)
    study = Study.create(out)
    for run, status in launcher.train(study, plan.runs).runs:
        if status.state not in ("finished", "diverged"):
            raise LaunchError(f"fine-tuning {run.title} is {status.state}: {status.cause}. Run the same command again.")
    results = [(run, study.result(run)) for run in plan.requested]
    return [(run, result["metrics"] if result else None) for run, result in results]


def _ranking_key(metrics: dict[str, float] | None) -> tuple[float, float]:
    """Order runs by validation accuracy, and ties by loss. One that diverged comes last."""
    return (metrics["val/accuracy"], -metrics["val/loss"]) if metrics else (-1, 0)


def _best_options(
    launcher: Launcher, out: Folder, cases: list[_Case], wandb_labels: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Return each case's best settings on held-out training data. The runs that decide this never see the test."""
    trials = [option | {"max_test_images": 0} for case in cases if len(case.options) > 1 for option in case.options]
    # All trials are launched together, and each case then takes its own results from the front.
    results = iter(_train(launcher, out, trials, wandb_labels) if trials else ())
    best_options = []
    for case in cases:
        if len(case.options) == 1:
            best_options.append(case.options[0])
            continue
        keys = [_ranking_key(metrics) for _, metrics in itertools.islice(results, len(case.options))]
        best_options.append(case.options[keys.index(max(keys))])
    return best_options


def _finetune(
    specs: list[str],
    tasks: list[Task],
    protocol: str,
    overrides: Mapping[str, Any],
    max_test_images: int | None,
    launcher: Launcher,
    out: Folder,
    wandb_labels: Mapping[str, str],
) -> list[Score]:
    """Score each model on each task: choose its settings, then refit with them on training and validation data.

    `wandb_labels` has the `project` and `entity` of the sweep that asks for these scores, if one does.
    """
    # The workers load the weights for themselves.
    models = [replace(load_trained(spec), weights={}) for spec in specs]
    cases = [
        _Case(model, task, _grid(finetune_settings(model, task, protocol, overrides)))
        for model in models
        for task in tasks
    ]
    best_options = _best_options(launcher, out, cases, wandb_labels)
    finals = [settings | {"refit": True, "max_test_images": max_test_images} for settings in best_options]
    scores = []
    for case, (run, metrics) in zip(cases, _train(launcher, out, finals, wandb_labels), strict=True):
        if metrics is None:
            raise LaunchError(f"fine-tuning {run.title} on {case.task.name} diverged. Pass a lower --set lr=RATE.")
        score = score_of(
            case.trained,
            case.task,
            protocol,
            shots=None,
            accuracy=metrics["test/accuracy"],
            test_images=case.task.test_images(max_test_images),
            lr=run.config.lr,
            train_flops=run.train_flops,
        )
        keep_scores(case.trained, case.task, [score], overrides)
        scores.append(score)
    return scores


def _with_means(scores: list[Score]) -> list[Score]:
    """Follow each model's scores with their means over groups of tasks."""
    by_model = defaultdict(list)
    for score in scores:
        by_model[score.model, score.run_id].append(score)
    with_means = []
    for (model, run_id), model_scores in by_model.items():
        with_means += model_scores
        for column, value in suite_means({score.column: score.accuracy for score in model_scores}).items():
            # A column is like `vtab/natural` or `fewshot/suite_real/5shot`.
            _, group, *suffix = column.split("/")
            shots = int(suffix[0].removesuffix("shot")) if suffix else None
            synthetic = group.startswith("suite_") and group != "suite_real"
            protocol = model_scores[0].protocol
            with_means.append(Score(model, run_id, group, protocol, shots, value, column, synthetic=synthetic))
    return with_means


def _default_out(spec: str) -> Path:
    """Return the study for a model's fine-tunes: inside the study that has it at `runs/ID`, or else in the cache."""
    study = Path(spec).resolve().parent.parent
    is_run_folder = Path(spec).is_dir() and is_study(study)
    return (study if is_run_folder else cache_dir()) / "transfer"


def evaluate_transfer(
    model: ModelSpec,
    tasks: str | Iterable[str] = "suite",
    protocol: str = "fewshot",
    *,
    shots: Sequence[int] = SHOTS,
    features: int | None = None,
    max_test_images: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    workers: int | None = None,
    resources: Resources | None = None,
    slurm: Folder | None = None,
    quiet: bool = False,
    pool: WorkerPool | None = None,
    trust_code: bool = False,
) -> list[Score]:
    """Score a run folder, every finished run of a study, `timm:NAME` or `hf:REPO` on some tasks.

    With `features`, the probe reads that many principal components, so that a wide model has no advantage.
    Our runs keep their scores as result columns. Fine-tuning runs go to the study `out`: by default `transfer/` in
    the model's own study, or else one in the cache. `overrides` change their settings, and a list is chosen from.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"unknown protocol {shown(protocol)}. {suggestion(protocol, PROTOCOLS)}")
    if protocol == "fewshot" and overrides:
        raise InputError("the few-shot probe trains nothing, so --set has no effect. Use --protocol finetune or vtab.")
    if protocol != "fewshot" and features is not None:
        raise InputError("fine-tuning trains the whole model, so --features has no effect. Use --protocol fewshot.")
    if not shots or any(count is not None and count < 1 for count in (*shots, features, max_test_images)):
        raise InputError("shots, features and max_test_images are counts. Give numbers from 1 up.")
    specs = model_specs(model)
    task_list = expand_tasks([tasks] if isinstance(tasks, str) else tasks)
    if protocol == "fewshot":
        fast_layers = (resources or Resources()).fast_layers
        task_list = [replace(task, features=features) for task in task_list]
        scores: list[Score] = []
        for spec in specs:
            trained = load_trained(spec, trust_code=trust_code)
            scores += probe(trained, task_list, sorted(set(shots)), max_test_images, fast_layers=fast_layers)
        return _with_means(scores)
    if out is None:
        out = _default_out(specs[0])
    with (
        trusting(trust_code),
        open_launcher(resources, slurm, pool, workers=workers, retry_failed=True, quiet=quiet) as launcher,
    ):
        return _with_means(_finetune(specs, task_list, protocol, overrides or {}, max_test_images, launcher, out, {}))


def score_requested(study: Study, runs: Iterable[Run], launcher: Launcher) -> None:
    """Take the scores that finished runs ask for under their `transfer` key, and do not have yet."""
    runs_by_request = defaultdict(list)
    for run in runs:
        if run.config.transfer and study.result(run):
            runs_by_request[run.config.transfer, run.project, run.entity].append(run)
    for (entries, project, entity), requesting_runs in runs_by_request.items():
        for protocol, names in tasks_by_protocol(entries).items():
            tasks = expand_tasks(names)
            specs = [
                str(study.run_dir(run))
                for run in requesting_runs
                if not all(has_scores(study.run_dir(run), run, task, protocol) for task in tasks)
            ]
            if protocol == "fewshot":
                for spec in specs:
                    probe(load_trained(spec), tasks, fast_layers=launcher.resources.fast_layers)
            elif specs:
                waiting_launcher = replace(launcher, detach=False)
                wandb_labels = {"project": project, "entity": entity}
                _finetune(specs, tasks, protocol, {}, None, waiting_launcher, study.path / "transfer", wandb_labels)
