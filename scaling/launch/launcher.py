"""Taking resolved runs to their end in a study, on this machine or on SLURM."""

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
    # A search shows how it stands in place of a line for each run.
    standing: str | None = None
    # A search launches round after round, and says where they go once.
    _announced: set[str] = field(default_factory=set)

    def timings(self) -> Timings:
        return Timings({}, self.cluster.has_gpus) if self.cluster else machine_timings(self.resources)

    def _log_finished(self, study: Study, finished: list[Run], waiting: list[Run]) -> None:
        """Say where W&B gets these runs, even when quiet, and log the finished ones that it lacks."""
        sync = WandbSync(study)
        nodes_are_offline = self.cluster and self.cluster.offline
        for line in sync.notices(finished if nodes_are_offline else finished + waiting):
            if line not in self._announced:
                self._announced.add(line)
                print(harmless(line), file=sys.stderr)
        sync.catch_up(finished, again=under_agent())

    def train(self, study: Study, runs: Iterable[Run]) -> Outcome:
        """Train those of some runs that a study lacks."""
        runs = list(runs)
        for run in runs:
            if self.resources.strategy == "fsdp" and self.resources.ranks > 1:
                check_sharding(run)
            if run.config.batch_size < 2 * self.resources.ranks and self.resources.ranks > 1:
                raise InputError(
                    f"batch_size {run.config.batch_size} leaves fewer than two images for each of "
                    f"{self.resources.ranks} devices. Raise it, or use fewer devices."
                )
        study.register(runs)
        for run in runs:
            if self.retry_failed and (status := study.recorded_status(run)).state in ("failed", "diverged"):
                study.set_status(run, Status("interrupted", status.step))
        # The longest first, so that the workers end together. Families differ widely in their time for a FLOP.
        timings, trunks = self.timings(), group_by_trunk(runs)
        trunks.sort(key=lambda own: -scheduled_flops(own) / own[0].step_flops * timings.step_seconds(own[0]))
        with Watch(study, trunks, self.quiet, self.standing) as watch:
            before = [run for run in runs if watch.statuses[run.id].state == "finished"]
            if self.log_to_wandb:
                self._log_finished(study, before, [run for trunk in watch.open_trunks() for run in trunk])
            if trunks := watch.open_trunks():
                job = Job(
                    study=study.path.resolve(),
                    trunks=trunks,
                    resources=self.resources,
                    log_to_wandb=self.log_to_wandb,
                    trusted=accepted_so_far(),
                )
                if self.cluster:
                    run_on_slurm(job, watch, self.workers, self.cluster, self.detach)
                else:
                    run_locally(job, watch, self.workers, self.pool)
                    had = {run.id for run in before}
                    keep_timings(study, [run for run in runs if run.id not in had], self.resources)
        return Outcome(study.path, tuple((run, study.status(run)) for run in runs), len(before))


@contextmanager
def open_launcher(
    resources: Resources | None, slurm: Folder | None = None, pool: WorkerPool | None = None, **options: Any
) -> Iterator[Launcher]:
    """Yield a launcher whose workers last for the block, or as long as a given pool. `options` are its other fields."""
    resources, cluster = resources or Resources(), read_cluster(slurm) if slurm else None
    if not cluster:
        # Now, so that it warms up while the runs are planned.
        fork_server()
    with nullcontext(pool) if pool else WorkerPool() as workers:
        yield Launcher(cluster.resources(resources) if cluster else resources, workers, cluster, **options)
