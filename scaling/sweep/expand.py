"""From sweep files to a plan."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from scaling.errors import Problems, ScalingWarning, located
from scaling.study.resources import Resources
from scaling.study.run import FAMILY_KEYS, Run
from scaling.sweep.calibrate import Calibration
from scaling.sweep.file import SweepPath, find_sweep, read_sweep
from scaling.sweep.plan import Plan
from scaling.sweep.runs import Sweep

Sweeps = SweepPath | Mapping[str, Any] | Iterable[SweepPath | Mapping[str, Any]]
# The settings that only some runs use, with those runs in words.
_ONLY_FOR = {
    "model_args": "FILE.py:FUNCTION, and timm:NAME with pretrained: false",
    "teacher": "objective: distill",
    "freeze": "fine-tuning a trained model",
    "objective_args": "objectives other than classify",
    **dict.fromkeys(FAMILY_KEYS, "a family that has it, as in model: resnet"),
}


@dataclass(frozen=True)
class Request:
    """The settings of one run, the `place` (file) that they came from, and the sweep's name, project and entity."""

    settings: Mapping[str, Any]
    place: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)


def _located_in(place: str) -> AbstractContextManager[None]:
    """Put the sweep file's name in front of errors. A sweep that came as a dict has no file to name."""
    return located(place) if place else nullcontext()


def read_sweeps(sweeps: Sweeps, overrides: Mapping[str, Any]) -> list[tuple[Sweep, str]]:
    """Return each sweep with the file that it came from."""
    entries = sweeps if isinstance(sweeps, Iterable) and not isinstance(sweeps, str | Mapping) else [sweeps]
    placed_sweeps = []
    for entry in entries:
        source = entry if isinstance(entry, Mapping) else find_sweep(entry)
        place = "" if isinstance(entry, Mapping) else str(entry)
        with _located_in(place):
            placed_sweeps.append((read_sweep(source, overrides, must_be_complete=True), place))
    return placed_sweeps


def requests_at(sweep: Sweep, place: str, draws: list[dict[str, Any]] | None = None) -> list[Request]:
    """Return a request for each run of a sweep, or only for those of `draws`."""
    labels = {"sweep": sweep.name, "project": sweep.project, "entity": sweep.entity}
    with _located_in(place):
        return [Request(settings, place, labels) for settings in sweep.settings(draws)]


def requests_of(sweeps: Iterable[tuple[Sweep, str]]) -> list[Request]:
    return [request for sweep, place in sweeps for request in requests_at(sweep, place)]


def _merged(first: Run, second: Run) -> Run:
    """Return one run for two requests of it, with the transfer scores that either asks for."""
    combined = {
        "transfer": tuple(dict.fromkeys(first.config.transfer + second.config.transfer)),
        "probe_in_training": first.config.probe_in_training or second.config.probe_in_training,
    }
    return first.model_copy(update={"config": first.config.model_copy(update=combined)})


def _cautions(requests: list[Request], requested: list[Run], runs: list[Run], *, steps_known: bool) -> Iterator[str]:
    """Yield the warnings about a plan. `requested` has the run of each request, and `runs` the distinct ones."""
    if any(run.config.subset == "1" for run in requested):
        # W&B's server, like any JSON, may write 1.0 as 1.
        yield "subset 1 is one image. For all of the data, write all."
    # A wsd run must end its warm-up before it cools down, and any other run before its last step.
    short = [run for run in runs if not run.is_probe and run.config.warmup_steps > (run.trunk_steps or run.steps)]
    if steps_known and short:
        yield (
            f"{len(short)} of {len(runs)} runs never reach their learning rate, such as {short[0].title}, with "
            f"{short[0].steps} steps and warmup_steps {short[0].config.warmup_steps}. Lower warmup_steps."
        )
    for optimizer in sorted({run.config.optimizer for run in runs if not run.resumes_exactly}):
        yield (
            f"optimizer {optimizer} cannot resume exactly from a checkpoint. So its budgets share no trunk, and a "
            "run that is interrupted starts again."
        )
    if any(
        run.config.optimizer == "adam" and "weight_decay" not in request.settings
        for request, run in zip(requests, requested, strict=True)
    ):
        yield "adam adds the default weight_decay of 0.1 to the gradient, which is too strong. Set it, or use adamw."
    set_keys = {key.partition(".")[0] for request in requests for key, value in request.settings.items() if value}
    for key, purpose in _ONLY_FOR.items():
        if key in set_keys and not any(getattr(run.config, key) for run in runs):
            yield f"{key} has no effect here. It is only for {purpose}."
    user_models = [run.config.model for run in runs if run.architecture.factory]
    if user_models and set_keys & {"dropout", "stochastic_depth"}:
        yield f"dropout and stochastic_depth do not reach {user_models[0]}. Pass them in model_args."


def make_plan(requests: list[Request], calibration: Calibration, resources: Resources | None = None) -> Plan:
    """Resolve every request, keeping one of each distinct run.

    A run whose time budget has no timing yet is planned as one step, and leaves its timing in `calibration.missing`.
    """
    # Imported here, so that a mistake in the file is reported before torch has loaded.
    from scaling.sweep.resolve import Resolver

    resolve = Resolver(calibration.time_step, resources)
    requested = []
    runs: dict[str, Run] = {}
    problems: dict[str, Problems] = defaultdict(Problems)
    for request in requests:
        with problems[request.place].noted():
            run = resolve(request.settings, **request.labels)
            runs[run.id] = _merged(runs[run.id], run) if run.id in runs else run
            requested.append(run)
    for place, problems_of_file in problems.items():
        with _located_in(place):
            problems_of_file.raise_any()
    for caution in _cautions(requests, requested, list(runs.values()), steps_known=not calibration.missing):
        warnings.warn(caution, ScalingWarning, stacklevel=3)
    return Plan(tuple(runs.values()), tuple(requested), tuple(resolve.readings.values()), resolve.held_out)
