"""The callback that keeps a run in a study folder.

Runs that differ only in length share a *trunk*: their steps before the cool-down, and the checkpoints of those steps.
"""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TypeVar

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint

from scaling.errors import InputError, require
from scaling.models.trained import load_trained
from scaling.study.claims import claim
from scaling.study.folder import Row, Status, Study
from scaling.study.run import Run
from scaling.train import ranks, state
from scaling.train.averaging import WeightAverage
from scaling.train.checkpoints import load_checkpoint, newest_checkpoint, save_checkpoint
from scaling.train.history import Diverged, History, run_data
from scaling.train.provenance import provenance

# The time between writes of status.json, which the progress bars read.
_STATUS_SECONDS = 1.0
C = TypeVar("C")


def find_callback(trainer: Any, kind: type[C]) -> C | None:
    return next((callback for callback in trainer.callbacks if isinstance(callback, kind)), None)


def _refuse_another_recipe(trainer: Any, run: Run) -> None:
    """Refuse a Trainer that overrides the run's settings, because the run's id would no longer describe its result."""
    average = find_callback(trainer, WeightAverage)
    config = run.config
    differences = {
        "precision": trainer.precision not in ("32-true", f"{config.precision}-mixed"),
        "clip_norm": trainer.gradient_clip_val,
        "weight_average": average and average.decay != config.weight_average,
        "subset": trainer.overfit_batches,
    }
    for setting, differs in differences.items():
        if differs:
            raise InputError(
                f"this Trainer changes the run's {setting}, so the study would record it under the wrong settings. "
                f"Give {setting} to plan_run, and leave it out of the Trainer."
            )


class StudyRecorder(Checkpoint):
    """Keeps a `Classifier`'s run in a study folder, as `scaling run` does: its history, checkpoints and result.

    The run continues from the furthest checkpoint that it can use there, and if it has finished its weights are
    loaded. One that is stopped early is left as `interrupted`. Being a `Checkpoint`, this runs after other callbacks.

    Workers pass the rest: `siblings` are the runs on this run's trunk, which spares reading the study, `should_stop`
    is asked between steps, and `on_history` gets the rows so far.
    """

    def __init__(
        self,
        study: str | os.PathLike[str],
        *,
        siblings: Iterable[Run] | None = None,
        worker: str = "",
        should_stop: Callable[[], bool] | None = None,
        on_history: Callable[[list[Row]], None] | None = None,
    ) -> None:
        require(isinstance(study, str | os.PathLike), "a StudyRecorder's study", study, "the path of a folder")
        self.study = Study.create(study)
        self.worker = worker
        self._siblings = siblings
        self._should_stop = should_stop
        self._on_history = on_history
        self._lock = ExitStack()
        self._stop_cause = ""

    def setup(self, trainer: pl.Trainer, module: Any, stage: str) -> None:
        """Lock the run's trunk, register the run, and resume it from the study."""
        if stage != "fit":
            return
        self.run = module.run
        study = self.study
        run_data(trainer, module)  # Raises if the data is not the run's own.
        _refuse_another_recipe(trainer, self.run)
        has_lock = trainer.is_global_zero and self._lock.enter_context(claim(study.trunk_dir(self.run)))
        if not ranks.from_first(has_lock):
            raise InputError(f"another process is training this run's trunk in {study.path}. Wait until it has ended.")
        other_runs = study.runs() if self._siblings is None else self._siblings
        runs_by_id = {run.id: run for run in (*other_runs, self.run)}
        self.siblings = [run for run in runs_by_id.values() if run.trunk_id == self.run.trunk_id]
        if trainer.is_global_zero:
            study.register([self.run])
        self._history = find_callback(trainer, History) or History()
        self._average = find_callback(trainer, WeightAverage)
        self._optimizer_state = None
        self._resume(module, is_first_rank=trainer.is_global_zero)
        self._step = self._saved_step = module.steps_done

    def _resume(self, module: Any, *, is_first_rank: bool) -> None:
        """Load the run's finished weights or its furthest checkpoint. The first rank decides which, for all."""
        if ranks.from_first(is_first_rank and self.study.recorded_status(self.run).state == "finished"):
            module.network.load_state_dict(load_trained(self.study.run_dir(self.run)).weights)
            module.steps_done = self.run.steps
            return
        path = newest_checkpoint(self.study, self.run) if is_first_rank and self.run.resumes_exactly else None
        path = ranks.from_first(path)
        if path:
            self._restore(module, load_checkpoint(path))
        elif module.steps_done:
            raise InputError(f"this Classifier was trained outside {self.study.path}. Make a new one, and fit that.")

    def _restore(self, module: Any, checkpoint: dict[str, Any]) -> None:
        module.network.load_state_dict(checkpoint["weights"])
        module.objective.load_state_dict(checkpoint.get("objective", {}))
        module.steps_done = checkpoint["progress"]["step"]
        self._optimizer_state = checkpoint["optimizer"]
        self._history.load_state_dict(checkpoint["progress"])
        if self._average:
            self._average.load_state_dict(checkpoint["average"])

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        if trainer.ckpt_path:
            raise InputError("with a StudyRecorder, a run continues from its study. Leave out ckpt_path.")
        if self._optimizer_state:
            state.load_optimizer(module.trained_weights(), trainer.optimizers[0], self._optimizer_state)
            self._optimizer_state = None
        self._saved_at = self._reported_at = time.monotonic()
        # A shorter budget that has yet to finish will want to branch off here.
        unfinished = [run for run in self.siblings if self.study.recorded_status(run).state != "finished"]
        self._branch_steps = {run.trunk_steps for run in unfinished if run.trunk_steps <= self.run.trunk_steps}
        self._report(Status("running", self._step, worker=self.worker))

    def _report(self, status: Status) -> None:
        if ranks.rank() == 0 and self._step < self.run.steps:
            self.study.set_status(self.run, status)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if module.steps_done == self._step:
            return  # Gradients are still accumulating.
        if module.steps_done == self.run.steps:
            self._finish(trainer, module)
            return
        self._step = module.steps_done
        now = time.monotonic()
        is_asked_to_stop = bool(self._should_stop and self._should_stop())
        is_time_to_save = now - self._saved_at >= module.resources.checkpoint_seconds
        must_stop, must_save = ranks.any_rank(is_asked_to_stop, is_time_to_save)
        if must_stop or must_save or self._step in self._branch_steps:
            self._save(trainer, module)
        trainer.should_stop |= must_stop
        self._stop_cause = "stopped by a signal" if must_stop else "stopped by its Trainer"
        if now - self._reported_at >= _STATUS_SECONDS:
            self._reported_at = now
            self._report(Status("running", self._step, worker=self.worker))
            if self._on_history and ranks.rank() == 0:
                self._on_history(self._history.progress.history)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        # Save now: by `on_train_end`, the averaged or best weights have replaced those that training resumes from.
        if (
            trainer.should_stop
            or trainer.current_epoch + 1 == trainer.max_epochs
            or trainer.global_step == trainer.max_steps
        ):
            self._save(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._report(Status("interrupted", self._saved_step, self._stop_cause))

    def on_exception(self, trainer: pl.Trainer, module: Any, exception: BaseException) -> None:
        if isinstance(exception, Diverged):
            self._report(Status("diverged", exception.step, str(exception)))
        self._lock.close()

    def teardown(self, trainer: pl.Trainer, module: Any, stage: str) -> None:
        self._lock.close()

    def _save(self, trainer: pl.Trainer, module: Any) -> None:
        if self._step in (self._saved_step, self.run.steps) or not self.run.resumes_exactly:
            return
        with self._history.off_the_clock():
            checkpoint = {
                "progress": self._history.state_dict(),
                "weights": state.gather_weights(module.network),
                "optimizer": state.gather_optimizer(module.trained_weights(), trainer.optimizers[0]),
                "objective": state.gather_weights(module.objective),
                "average": self._average.state_dict() if self._average else {},
            }
            if ranks.rank() == 0:
                save_checkpoint(self.study.checkpoint_path(self.run, self._step), checkpoint)
                self.study.write_history(self.run, self._history.progress.history)
                self.study.prune_checkpoints(self.siblings)
        self._saved_step = self._step
        self._saved_at = time.monotonic()

    def _finish(self, trainer: pl.Trainer, module: Any) -> None:
        finished = self._history.finish(trainer, module)
        weights = state.gather_weights(module.network)
        if ranks.rank() == 0:
            resources = module.resources.model_copy(update={"devices": trainer.num_devices, "nodes": trainer.num_nodes})
            origin = provenance(module.device, resources, compiled=module.is_compiled)
            finished.record(self.study, self.run, run_data(trainer, module).source, weights, origin)
            self.study.prune_checkpoints(self.siblings)
        self._step = self.run.steps
