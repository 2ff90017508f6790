"""A worker's loop: take a trunk that nobody holds, train its runs from the shortest up, and record how each ends."""

import errno
import gc
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import torch

from scaling.data.catalog import open_source
from scaling.data.options import DataOptions
from scaling.errors import InputError
from scaling.launch.job import CROWDED_OUT, GO_ON, OUT_OF_MEMORY, RUN_FAILED, STOPPED, Job
from scaling.launch.wandb_sync import WandbSync
from scaling.models.cost import model_cost
from scaling.models.trained import load_trained
from scaling.study.claims import claim
from scaling.study.files import PARTIAL
from scaling.study.folder import ENDED, Status, Study
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.train import ranks
from scaling.train.devices import default_device
from scaling.train.fit import fit
from scaling.train.history import Diverged
from scaling.train.memory import is_crowded, with_less_memory
from scaling.train.probing import fit_probe
from scaling.train.recorder import StudyRecorder
from scaling.transfer.probe_callback import FewShotProbe
from scaling.transfer.scores import probe
from scaling.transfer.tasks import expand_tasks, tasks_by_protocol

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _cause(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
        return "out of memory; lower --micro-batch or --workers, or use --strategy fsdp"
    if isinstance(error, InputError):
        return str(error).strip().splitlines()[-1]
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


class JobLoop:
    """One rank of a worker, on one job. The first rank decides and records, and the others follow it.

    `stop_requested` tells of any request to stop, and `is_signalled` only of one that came as a signal. The methods
    that return an int give `GO_ON`, or else the code with which the process must exit.
    """

    def __init__(
        self, job: Job, name: str, stop_requested: Callable[[], bool], is_signalled: Callable[[], bool] = lambda: False
    ) -> None:
        self.job = job
        self.name = name
        self.stop_requested = stop_requested
        self.is_signalled = is_signalled
        self.study = Study(job.study)
        self.open_source = cache(open_source)
        self.expand_tasks = cache(expand_tasks)
        self.is_first_rank = ranks.rank() == 0
        self.wandb = WandbSync(self.study) if job.log_to_wandb and self.is_first_rank else None
        # Other launches may have runs on our trunks, and their checkpoints must stay.
        self.on_trunk: dict[str, dict[str, Run]] = defaultdict(dict)
        for run in chain(self.study.runs(), *job.trunks):
            self.on_trunk[run.trunk_id][run.id] = run

    def work(self) -> int:
        """Make one pass over the job's trunks."""
        try:
            for trunk in self.job.trunks:
                if self._has_open_run(trunk) and (code := self._take(trunk)):
                    return code
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            print(
                f"{self.study.path}: {error.strerror}. Nothing is lost: make room and run the same command again.",
                file=sys.stderr,
            )
            return STOPPED
        return GO_ON

    def _is_open(self, run: Run) -> bool:
        return self.study.recorded_status(run).state not in ENDED

    def _has_open_run(self, runs: list[Run]) -> bool:
        """Tell whether any of these runs has yet to end. Only the first rank looks, so that all ranks agree."""
        return ranks.from_first(self.is_first_rank and any(map(self._is_open, runs)))

    def _take(self, trunk: list[Run]) -> int:
        """Lock a trunk and train its open runs, unless another worker holds it."""
        lock = claim(self.study.trunk_dir(trunk[0])) if self.is_first_rank else nullcontext(False)
        with lock as is_locked:
            if not ranks.from_first(is_locked):
                return GO_ON
            if self.is_first_rank:
                self._delete_partial_files(trunk)
            for run in trunk:
                [must_stop] = ranks.any_rank(self.stop_requested())
                if must_stop:
                    return STOPPED
                if self._has_open_run([run]) and (code := self._train(run, trunk)):
                    return code
        return GO_ON

    def _delete_partial_files(self, trunk: list[Run]) -> None:
        """Delete the half-written checkpoints and weights that a killed worker left on this trunk."""
        for folder in (self.study.trunk_dir(trunk[0]), *map(self.study.run_dir, trunk)):
            for leftover in (*folder.glob(f".*.ckpt.*{PARTIAL}"), *folder.glob(f".weights.*{PARTIAL}")):
                leftover.unlink()

    def _train(self, run: Run, trunk: list[Run]) -> int:
        if self.is_first_rank:
            resume_step = max(self.study.checkpoints(run), default=0)
            self.study.set_status(run, Status("running", resume_step, worker=self.name))
        try:
            code = GO_ON if self._fit_and_probe(run) else STOPPED
        except Diverged as error:
            code = GO_ON
            if self.is_first_rank:
                self._record_divergence(run, trunk, error)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FULL:
                with suppress(OSError):
                    status = self.study.recorded_status(run)
                    self.study.set_status(run, Status("interrupted", status.step, str(error.strerror)))
                raise
            if ranks.world_size() > 1 and ranks.is_lost_peer(error):
                raise
            if isinstance(error, torch.OutOfMemoryError) and self._can_retry_with_less_memory(run):
                return CROWDED_OUT if is_crowded() else OUT_OF_MEMORY
            # After an error, other ranks are out of step and a GPU may be in any state, so the launcher must replace
            # the worker. Only a single process on the CPU can go on.
            can_go_on = ranks.world_size() == 1 and default_device().type == "cpu"
            code = GO_ON if can_go_on else RUN_FAILED
            # Any rank records this, since the first may not have seen the error.
            self._record_failure(run, error)
        if self.wandb:
            self.wandb.close(run, pre_empted=code == STOPPED and self.is_signalled())
        # A Trainer and its module refer to each other, so only the collector can free the model.
        gc.collect()
        return code

    def _resources(self, run: Run, shortages: int) -> Resources | None:
        """Return the lighter resources to use after `shortages` out-of-memory errors, or None if there are none."""
        resources: Resources | None = self.job.resources
        for _ in range(shortages):
            resources = resources and with_less_memory(run, resources, model_cost(run.architecture).has_batch_norm)
        return resources

    def _can_retry_with_less_memory(self, run: Run) -> bool:
        # Supervisors on different nodes could count shortages differently. A probe has no training passes to shrink.
        if self.job.resources.nodes > 1 or run.is_probe:
            return False
        return self._resources(run, self.job.shortages.get(run.trunk_id, 0) + 1) is not None

    def _fit_and_probe(self, run: Run) -> bool:
        """Train a run and score it on its few-shot tasks. Return False if it was stopped before its end."""
        resources = self._resources(run, self.job.shortages.get(run.trunk_id, 0)) or self.job.resources
        recorder = StudyRecorder(
            self.study.path,
            siblings=self.on_trunk[run.trunk_id].values(),
            worker=self.name,
            should_stop=self.stop_requested,
            on_history=partial(self.wandb.update, run) if self.wandb else None,
        )
        fewshot_names = tasks_by_protocol(run.config.transfer).get("fewshot", ())
        tasks = self.expand_tasks(tuple(fewshot_names))
        probes = [FewShotProbe(tasks)] if tasks and run.config.probe_in_training else []
        source = self.open_source(run.config.data, **vars(DataOptions.of(run.config)))
        if run.is_probe:
            finished = fit_probe(run, self.study, source, self.job.resources, self.stop_requested)
        else:
            finished = fit(run, resources, [recorder, *probes], source)
        # Probing here uses the worker's hardware. The launcher later measures any score that is still missing.
        if finished and tasks and ranks.world_size() == 1:
            probe(load_trained(self.study.run_dir(run)), tasks, fast_layers=self.job.resources.fast_layers)
        return finished

    def _record_divergence(self, run: Run, trunk: list[Run], error: Diverged) -> None:
        # If the run diverged while on the trunk, every run that shares that step would diverge there too.
        for other in trunk:
            shares_the_step = error.step <= min(run.trunk_steps, other.trunk_steps)
            if other is run or (shares_the_step and self._is_open(other)):
                self.study.set_status(other, Status("diverged", error.step, str(error)))

    def _record_failure(self, run: Run, error: Exception) -> None:
        status = self.study.recorded_status(run)
        if status.state not in ENDED:
            (self.study.run_dir(run) / "error.log").write_text("".join(traceback.format_exception(error)), "utf-8")
            self.study.set_status(run, replace(status, state="failed", cause=_cause(error), worker=""))
