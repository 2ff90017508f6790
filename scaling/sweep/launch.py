"""Planning and running sweeps: what `scaling plan`, `scaling run` and `scaling train` call."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from scaling.study.folder import ENDED, Study
from scaling.study.resources import Resources
from scaling.sweep.calibrate import Calibration
from scaling.sweep.expand import Request, make_plan, read_requests
from scaling.sweep.file import SweepPath, flatten
from scaling.sweep.launcher import Folder, Launcher, Outcome
from scaling.sweep.plan import Plan, group_by_trunk
from scaling.sweep.slurm import job_script, read_cluster


def _run(launcher: Launcher, requests: list[Request], out: Folder) -> Outcome:
    plan = launcher.plan(requests, out)
    study = Study.create(out)
    outcome = launcher(study, plan.runs)
    if any(run.config.transfer for run in plan.runs) and not outcome.counts.keys() - set(ENDED):
        from scaling.sweep.transfer import score_requested

        score_requested(study, plan.runs, launcher)
    return outcome


def plan_sweeps(
    sweeps: SweepPath | Iterable[SweepPath], overrides: Mapping[str, Any] | None = None, *, out: Folder | None = None
) -> Plan:
    """Return the runs of some sweep files, and their cost, without training them.

    A time budget uses the timing recorded in the study `out`. Where there is none, one is taken here and dropped.
    """
    requests = read_requests(sweeps, overrides or {})
    if out is not None:
        recorded = Calibration(Path(out) / "calibration")
        plan = make_plan(requests, recorded, None)
        if not recorded.missing:
            return plan
    with tempfile.TemporaryDirectory() as scratch:
        return Launcher(Resources()).plan(requests, scratch)


def run_sweeps(
    sweeps: SweepPath | Iterable[SweepPath],
    out: Folder,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    resources: Resources | None = None,
    retry_failed: bool = False,
    slurm: Folder | None = None,
    detach: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Train the runs of some sweep files that the study `out` does not have yet, and wait for them.

    `overrides` replace parameters, and a list sweeps one. `slurm` is a file of SLURM options: the runs are then
    submitted, and with `detach` not waited for.
    """
    launcher = Launcher.of(resources, slurm, workers=workers, retry_failed=retry_failed, detach=detach, quiet=quiet)
    return _run(launcher, read_requests(sweeps, overrides or {}), out)


def slurm_script(
    sweeps: SweepPath | Iterable[SweepPath],
    out: Folder,
    slurm: Folder,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    resources: Resources | None = None,
) -> str:
    """Return the job script that `run_sweeps` would submit for a new study, without submitting or writing anything."""
    cluster = read_cluster(slurm)
    plan = make_plan(read_requests(sweeps, overrides or {}), Calibration(Path(out) / "calibration"), None)
    job = Launcher(cluster.resources(resources or Resources())).job(out, group_by_trunk(plan.runs))
    return job_script(job, cluster, workers)


def train_run(
    settings: Mapping[str, Any], out: Folder, *, resources: Resources | None = None, quiet: bool = False
) -> Outcome:
    """Train one run in the study `out`, or continue it. One that failed before is tried again."""
    launcher = Launcher.of(resources, None, workers=1, retry_failed=True, quiet=quiet)
    return _run(launcher, [Request(flatten(settings))], out)
