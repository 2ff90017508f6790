"""Training resolved runs in a study, on this machine or on SLURM."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from scaling.errors import InputError
from scaling.launch.fork_server import fork_server
from scaling.launch.job import Job
from scaling.launch.local import run_locally
from scaling.launch.machine import keep_timings, machine_timings
from scaling.launch.outcome import Outcome
from scaling.launch.progress import Watch
from scaling.launch.slurm import run_on_slurm
from scaling.launch.slurm_file import Cluster, read_cluster
from scaling.launch.wandb_sync import WandbSync, under_agent
from scaling.launch.worker_pool import WorkerPool
from scaling.printing import harmless
from scaling.study.folder import Status, Study
from scaling.study.resources import Resources
from scaling.study.run import Run, check_sharding
from scaling.study.timings import Timings
from scaling.study.trust import accepted_so_far
from scaling.sweep.plan import group_by_trunk, scheduled_flops

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Launcher:
    """Where and how to train: on a `cluster` if there is one, and else with the workers of the `pool`."""

    resources: Resources
    pool: WorkerPool
    cluster: Cluster | None = None
    workers: int | None = None
    retry_failed: bool = False
    quiet: bool = False
    log_to_wandb: bool = True
    detach: bool = False
    # A search's current standings, shown in place of a line for each run.
    standing: str | None = None
    # The W&B notices printed so far. A search calls `train` for every round, and should print each only once.
    _printed_notices: set[str] = field(default_factory=set)

    def timings(self) -> Timings:
        return Timings({}, self.cluster.has_gpus) if self.cluster else machine_timings(self.resources)

    def _sync_wandb(self, study: Study, finished: list[Run], waiting: list[Run]) -> None:
        """Say where W&B gets these runs, even when quiet, and log the finished runs that it lacks."""
        sync = WandbSync(study)
        nodes_are_offline = self.cluster and self.cluster.offline
        runs_to_log = finished if nodes_are_offline else finished + waiting
        for line in sync.notices(runs_to_log):
            if line not in self._printed_notices:
                self._printed_notices.add(line)
                print(harmless(line), file=sys.stderr)
        sync.catch_up(finished, again=under_agent())

    def _check_fits_devices(self, run: Run) -> None:
        ranks = self.resources.ranks
        if ranks == 1:
            return
        if self.resources.strategy == "fsdp":
            check_sharding(run)
        if run.config.batch_size < 2 * ranks:
            raise InputError(
                f"batch_size {run.config.batch_size} leaves fewer than two images for each of {ranks} devices. "
                "Raise it, or use fewer devices."
            )

    def _longest_first(self, trunks: list[list[Run]]) -> list[list[Run]]:
        """Order trunks so that the workers end at about the same time."""
        # By seconds and not by FLOPs, since families differ in their time per FLOP.
        timings = self.timings()

        def seconds(trunk: list[Run]) -> float:
            steps = scheduled_flops(trunk) / trunk[0].step_flops
            return steps * timings.step_seconds(trunk[0])

        return sorted(trunks, key=seconds, reverse=True)

    def train(self, study: Study, runs: Iterable[Run]) -> Outcome:
        """Train the runs that the study has not finished yet."""
        runs = list(runs)
        for run in runs:
            self._check_fits_devices(run)
        study.register(runs)
        if self.retry_failed:
            _reopen_failed(study, runs)
        trunks = self._longest_first(group_by_trunk(runs))
        with Watch(study, trunks, quiet=self.quiet, standing=self.standing) as watch:
            finished = [run for run in runs if watch.statuses[run.id].state == "finished"]
            unfinished = [run for run in runs if watch.statuses[run.id].state != "finished"]
            open_trunks = watch.open_trunks()
            if self.log_to_wandb:
                self._sync_wandb(study, finished, [run for trunk in open_trunks for run in trunk])
            if open_trunks:
                job = Job(
                    study=study.path.resolve(),
                    trunks=open_trunks,
                    resources=self.resources,
                    log_to_wandb=self.log_to_wandb,
                    trusted=accepted_so_far(),
                )
                if self.cluster:
                    run_on_slurm(job, watch, self.workers, self.cluster, detach=self.detach)
                else:
                    run_locally(job, watch, self.workers, self.pool)
                    keep_timings(study, unfinished, self.resources)
        return Outcome(study.path, tuple((run, study.status(run)) for run in runs), finished_before=len(finished))


def _reopen_failed(study: Study, runs: list[Run]) -> None:
    for run in runs:
        status = study.recorded_status(run)
        if status.state in ("failed", "diverged"):
            study.set_status(run, Status("interrupted", status.step))


@contextmanager
def open_launcher(
    resources: Resources | None, slurm: Folder | None = None, pool: WorkerPool | None = None, **options: Any
) -> Iterator[Launcher]:
    """Yield a launcher. `options` are its other fields.

    Its workers end with the `with` block, unless they come from the caller's `pool`, which is left open.
    """
    resources = resources or Resources()
    cluster = read_cluster(slurm) if slurm else None
    if cluster:
        resources = cluster.resources(resources)
    else:
        # Started now, so that it warms up while the runs are planned.
        fork_server()
    with nullcontext(pool) if pool else WorkerPool() as worker_pool:
        yield Launcher(resources, worker_pool, cluster, **options)
