"""Planning and running sweeps: what `scaling plan`, `scaling run` and `scaling train` call."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.study.folder import Status, Study
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.sweep.calibrate import Calibration
from scaling.sweep.expand import Request, make_plan, read_requests
from scaling.sweep.file import SweepPath, flatten
from scaling.sweep.job import Job
from scaling.sweep.local import run_locally
from scaling.sweep.plan import Plan, group_by_trunk, scheduled_flops
from scaling.sweep.progress import Watch
from scaling.sweep.slurm import Cluster, job_script, read_cluster, run_on_slurm
from scaling.train.mirror import Mirror, under_agent

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Outcome:
    """How a launch ended: each run with its status, and how many of them had finished before it."""

    study: Path
    runs: tuple[tuple[Run, Status], ...]
    finished_before: int

    @property
    def counts(self) -> Counter[str]:
        return Counter(status.state for _, status in self.runs)

    @property
    def complete(self) -> bool:
        return self.counts["finished"] == len(self.runs)


@dataclass(frozen=True)
class _Launcher:
    resources: Resources
    workers: int | None = None
    retry_failed: bool = False
    quiet: bool = False
    mirror: bool = True
    cluster: Cluster | None = None
    detach: bool = False

    def job(self, folder: Folder, trunks: list[list[Run]]) -> Job:
        return Job(study=Path(folder).resolve(), trunks=trunks, resources=self.resources, mirror=self.mirror)

    def __call__(self, study: Study, runs: Iterable[Run]) -> Outcome:
        runs = list(runs)
        for run in runs:
            if run.config.batch_size < 2 * self.resources.ranks and self.resources.ranks > 1:
                raise InputError(
                    f"batch_size {run.config.batch_size} leaves fewer than two images for each of "
                    f"{self.resources.ranks} devices. Raise it, or use fewer devices."
                )
        study.register(runs)
        for run in runs:
            if self.retry_failed and (status := study.recorded_status(run)).state in ("failed", "diverged"):
                study.set_status(run, Status("interrupted", status.step))
        # The dearest first, so that the workers end together.
        trunks = sorted(group_by_trunk(runs), key=scheduled_flops, reverse=True)
        with Watch(study, trunks, self.quiet) as watch:
            before = [run for run in runs if watch.statuses[run.id].state == "finished"]
            if self.mirror:
                Mirror(study).catch_up(before, again=under_agent())
            if watch.open_trunks():
                job = self.job(study.path, watch.open_trunks())
                if self.cluster:
                    run_on_slurm(job, watch, self.workers, self.cluster, self.detach)
                else:
                    run_locally(job, watch, self.workers)
        return Outcome(study.path, tuple((run, study.status(run)) for run in runs), len(before))

    def plan(self, requests: list[Request], out: Folder) -> Plan:
        timing = replace(self, mirror=False, retry_failed=True, detach=False)
        return make_plan(requests, Calibration(Path(out) / "calibration"), timing)

    def run(self, requests: list[Request], out: Folder) -> Outcome:
        plan = self.plan(requests, out)
        return self(Study.create(out), plan.runs)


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
        return _Launcher(Resources()).plan(requests, scratch)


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
    resources, cluster = resources or Resources(), read_cluster(slurm) if slurm else None
    resources = cluster.resources(resources) if cluster else resources
    launcher = _Launcher(resources, workers, retry_failed, quiet, cluster=cluster, detach=detach)
    return launcher.run(read_requests(sweeps, overrides or {}), out)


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
    job = _Launcher(cluster.resources(resources or Resources())).job(out, group_by_trunk(plan.runs))
    return job_script(job, cluster, workers)


def train_run(
    settings: Mapping[str, Any], out: Folder, *, resources: Resources | None = None, quiet: bool = False
) -> Outcome:
    """Train one run in the study `out`, or continue it. One that failed before is tried again."""
    return _Launcher(resources or Resources(), 1, True, quiet).run([Request(flatten(settings))], out)
