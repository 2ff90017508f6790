"""Taking resolved runs to their end in a study, on this machine or on SLURM."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.study.folder import Status, Study
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.sweep.calibrate import Calibration
from scaling.sweep.expand import Request, make_plan
from scaling.sweep.job import Job
from scaling.sweep.local import run_locally
from scaling.sweep.plan import Plan, group_by_trunk, scheduled_flops
from scaling.sweep.progress import Watch
from scaling.sweep.slurm import Cluster, read_cluster, run_on_slurm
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
class Launcher:
    """Where and how to train. Calling it trains the runs that a study lacks."""

    resources: Resources
    workers: int | None = None
    retry_failed: bool = False
    quiet: bool = False
    mirror: bool = True
    cluster: Cluster | None = None
    detach: bool = False

    @classmethod
    def of(cls, resources: Resources | None, slurm: Folder | None, **options: Any) -> "Launcher":
        resources, cluster = resources or Resources(), read_cluster(slurm) if slurm else None
        return cls(cluster.resources(resources) if cluster else resources, cluster=cluster, **options)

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
