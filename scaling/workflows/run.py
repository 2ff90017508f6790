"""Training sweeps and single runs: `scaling run` and `scaling train`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scaling.launch.job import Job
from scaling.launch.launcher import Folder, Launcher, open_launcher
from scaling.launch.outcome import Outcome
from scaling.launch.slurm import job_script
from scaling.launch.slurm_file import read_cluster
from scaling.launch.worker_pool import WorkerPool
from scaling.study.folder import ENDED, Study
from scaling.study.resources import Resources
from scaling.sweep.calibrate import Calibration
from scaling.sweep.expand import Request, Sweeps, make_plan, read_requests
from scaling.sweep.file import flatten, plain
from scaling.sweep.plan import group_by_trunk
from scaling.workflows.planning import plan_with_timings


def _plan_train_and_score(requests: list[Request], out: Folder, launcher: Launcher) -> Outcome:
    plan = plan_with_timings(requests, out, launcher)
    for line in () if launcher.quiet else plan.data:
        print(line, file=sys.stderr)
    study = Study.create(out)
    outcome = launcher.train(study, plan.runs)
    if any(run.config.transfer for run in plan.runs) and outcome.counts.keys() <= set(ENDED):
        # Imported here, so that a mistake in a sweep is reported before torch has loaded.
        from scaling.workflows.transfer import score_requested

        score_requested(study, plan.runs, launcher)
    return outcome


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
) -> Outcome:
    """Train the runs of some sweeps that the study `out` does not have yet, and wait for them.

    A sweep is a file, a shipped sweep's name or a dict. `overrides` replace parameters, and a list sweeps one.
    `slurm` is a file of SLURM options: the runs are then submitted, and with `detach` not waited for.
    """
    requests = read_requests(sweeps, overrides or {})
    options = {"workers": workers, "retry_failed": retry_failed, "detach": detach, "quiet": quiet}
    with open_launcher(resources, slurm, pool, **options) as launcher:
        return _plan_train_and_score(requests, out, launcher)


def train_run(
    settings: Mapping[str, Any],
    out: Folder,
    *,
    resources: Resources | None = None,
    quiet: bool = False,
    pool: WorkerPool | None = None,
) -> Outcome:
    """Train one run in the study `out`, or continue it. One that failed before is tried again."""
    request = Request(flatten(plain(settings)))
    with open_launcher(resources, None, pool, workers=1, retry_failed=True, quiet=quiet) as launcher:
        return _plan_train_and_score([request], out, launcher)


def slurm_script(
    sweeps: Sweeps,
    out: Folder,
    slurm: Folder,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    resources: Resources | None = None,
) -> str:
    """Return the job script that `run_sweeps` would submit for a new study, without submitting or writing anything."""
    cluster = read_cluster(slurm)
    plan = make_plan(read_requests(sweeps, overrides or {}), Calibration(Path(out) / "calibration"))
    resources = cluster.resources(resources or Resources())
    job = Job(study=Path(out).resolve(), trunks=group_by_trunk(plan.runs), resources=resources)
    return job_script(job, cluster, workers)
