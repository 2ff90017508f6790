"""Training sweeps and single runs: `scaling run` and `scaling train`."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.launch.job import Job
from scaling.launch.launcher import Folder, Launcher, open_launcher
from scaling.launch.outcome import Outcome
from scaling.launch.slurm import job_script
from scaling.launch.slurm_file import read_cluster
from scaling.launch.wandb_sync import WandbSync, under_agent
from scaling.launch.worker_pool import WorkerPool
from scaling.study.folder import Study
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.study.trust import trusting
from scaling.sweep.calibrate import Calibration
from scaling.sweep.expand import Request, Sweeps, make_plan, read_sweeps, requests_at, requests_of
from scaling.sweep.plan import Plan, group_by_trunk
from scaling.sweep.runs import Sweep
from scaling.sweep.settings import flatten, plain
from scaling.workflows.planning import plan_with_timings


def _train_in_rounds(
    study: Study, fixed_runs: Sequence[Run], adaptive: list[tuple[Sweep, str, Plan]], launcher: Launcher
) -> Outcome:
    """Train the runs that are known in advance, and then each adaptive sweep, whose runs depend on its results."""
    # Imported here, so that other sweeps do not wait for the surrogate's libraries.
    from scaling.workflows.adaptive import Adaptive, Stopped

    launched: dict[str, Run] = {}
    finished_before = {run.id for run in study.runs() if study.recorded_status(run).state == "finished"}

    def train(runs: Sequence[Run]) -> None:
        launched.update({run.id: run for run in runs})
        if not launcher.train(study, runs).ended:
            raise Stopped

    plan_round = partial(plan_with_timings, out=study.path, launcher=launcher)
    with suppress(Stopped):
        train(fixed_runs)
        for sweep, place, plan in adaptive:
            Adaptive(sweep, place, study, plan_round, train).run(plan)
    statuses = tuple((run, study.status(run)) for run in launched.values())
    return Outcome(study.path, statuses, len(finished_before & launched.keys()))


def _score_transfer(study: Study, runs: list[Run], launcher: Launcher) -> None:
    # Imported here, so that a mistake in a sweep is reported before torch has loaded.
    from scaling.workflows.transfer import score_requested

    # A W&B agent has one W&B run, the pre-training's. The fine-tunes are logged there as scores, not as runs.
    score_requested(study, runs, replace(launcher, log_to_wandb=launcher.log_to_wandb and not under_agent()))
    sync = WandbSync(study)
    if launcher.log_to_wandb and sync.mode == "online":
        sync.catch_up(filter(sync.is_behind, runs), again=True)


def _plan_train_and_score(
    requests: list[Request], out: Folder, launcher: Launcher, adaptive: Sequence[tuple[Sweep, str]] = ()
) -> Outcome:
    plan = plan_with_timings(requests, out, launcher)
    adaptive_plans = [
        (sweep, place, plan_with_timings(requests_at(sweep, place), out, launcher)) for sweep, place in adaptive
    ]
    if not launcher.quiet:
        data_lines = list(plan.data)
        for _, _, adaptive_plan in adaptive_plans:
            data_lines += adaptive_plan.data
        for line in dict.fromkeys(data_lines):
            print(line, file=sys.stderr)
    study = Study.create(out)
    if adaptive_plans:
        outcome = _train_in_rounds(study, plan.runs, adaptive_plans, launcher)
    else:
        outcome = launcher.train(study, plan.runs)
    runs = [run for run, _ in outcome.runs]
    if any(run.config.transfer for run in runs) and outcome.ended:
        _score_transfer(study, runs, launcher)
    return outcome


def _fixed_and_adaptive(
    sweeps: Sweeps, overrides: Mapping[str, Any] | None, one_round_flag: str | None
) -> tuple[list[Request], list[tuple[Sweep, str]]]:
    """Return the requests of the fixed sweeps, and the adaptive sweeps with their files.

    `one_round_flag` is a flag that the user gave and that allows only one launch, which rules out adaptive sweeps.
    """
    placed_sweeps = read_sweeps(sweeps, overrides or {})
    adaptive = [(sweep, place) for sweep, place in placed_sweeps if sweep.is_adaptive]
    if adaptive and one_round_flag:
        raise InputError(
            f"bayes and early_terminate submit round after round, so {one_round_flag} cannot work. Leave it out."
        )
    return requests_of((sweep, place) for sweep, place in placed_sweeps if not sweep.is_adaptive), adaptive


def run_sweeps(
    sweeps: Sweeps,
    out: Folder,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    resources: Resources | None = None,
    retry_failed: bool = False,
    slurm: Folder | None = None,
    detach: bool = False,
    quiet: bool = False,
    pool: WorkerPool | None = None,
    trust_code: bool = False,
) -> Outcome:
    """Train the runs of some sweeps that the study `out` does not have yet, and wait for them.

    A sweep is a file, a shipped sweep's name or a dict. `overrides` replace parameters, and a list sweeps one.
    `slurm` is a file of SLURM options: the runs are then submitted, and with `detach` not waited for.
    """
    requests, adaptive = _fixed_and_adaptive(sweeps, overrides, "--detach" if detach else None)
    options = {"workers": workers, "retry_failed": retry_failed, "detach": detach, "quiet": quiet}
    with trusting(trust_code), open_launcher(resources, slurm, pool, **options) as launcher:
        return _plan_train_and_score(requests, out, launcher, adaptive)


def train_run(
    settings: Mapping[str, Any],
    out: Folder,
    *,
    resources: Resources | None = None,
    quiet: bool = False,
    pool: WorkerPool | None = None,
    trust_code: bool = False,
) -> Outcome:
    """Train one run in the study `out`, or continue it. One that failed before is tried again."""
    request = Request(flatten(plain(settings)))
    with (
        trusting(trust_code),
        open_launcher(resources, None, pool, workers=1, retry_failed=True, quiet=quiet) as launcher,
    ):
        return _plan_train_and_score([request], out, launcher)


def slurm_script(
    sweeps: Sweeps,
    out: Folder,
    slurm: Folder,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    resources: Resources | None = None,
    trust_code: bool = False,
) -> str:
    """Return the job script that `run_sweeps` would submit for a new study, without submitting or writing anything."""
    cluster = read_cluster(slurm)
    resources = cluster.resources(resources or Resources())
    with trusting(trust_code):
        requests, _ = _fixed_and_adaptive(sweeps, overrides, "--dry-run")
        plan = make_plan(requests, Calibration(Path(out) / "calibration"), resources)
    job = Job(study=Path(out).resolve(), trunks=group_by_trunk(plan.runs), resources=resources)
    return job_script(job, cluster, workers)
