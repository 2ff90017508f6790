"""A run's own record of its training: the rows of its history, its clock, and its best weights."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from scaling.errors import InputError
from scaling.models.latency import latency_seconds
from scaling.models.trained import Weights
from scaling.study.folder import Row
from scaling.train import ranks, state
from scaling.train.data_module import RunData
from scaling.train.devices import sum_dtype
from scaling.train.evaluation import BatchLogits, Evaluation, Finished, evaluate, metrics_of_test
from scaling.train.schedules import is_validation_step, learning_rate
from scaling.train.speed import peak_flops


class Diverged(Exception):
    """The loss is no longer a number."""

    def __init__(self, step: int, cause: str = "") -> None:
        super().__init__(cause or f"the loss was not finite at step {step}; lower lr, or lengthen warmup_steps")
        self.step = step


@dataclass
class Progress:
    """All that a run has to remember besides its weights and its optimiser.

    `waiting_seconds` are the part of `seconds` spent between steps, waiting for a batch. `unlogged_loss` is the sum of
    the steps' losses since the last row of `history`.
    """

    step: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    history: list[Row] = field(default_factory=list)
    unlogged_loss: float = 0.0
    best_weights: Weights | None = None

    def best_row(self) -> Row:
        """Return the first row with the highest validation accuracy."""
        return max((row for row in self.history if "val/accuracy" in row), key=lambda row: row["val/accuracy"])


def run_data(trainer: Any, module: Any) -> RunData:
    """Return the Trainer's data, which must be that of the module's run."""
    if not isinstance(trainer.datamodule, RunData) or trainer.datamodule.run.id != module.run.id:
        raise InputError(
            "StudyRecorder and early_stopping need the run's own data. Call trainer.fit(model, RunData(run))."
        )
    return trainer.datamodule


@torch.no_grad()
def evaluate_now(trainer: pl.Trainer, module: Any, split: str, temperature: float = 1.0) -> Evaluation:
    """Score the current weights on `val` or `test`, at any moment."""
    data = run_data(trainer, module)

    def batch_logits() -> Iterator[BatchLogits]:
        for loaded in data.held_out_batches(split):
            images, targets = trainer.strategy.batch_to_device(loaded)
            yield slice(*loaded["positions"]), module(images), targets

    data.check_unchanged()
    module.network.eval()
    module.prepare_scoring()
    labels = data.held_out[split].labels(np.arange(len(data.held_out[split])))
    evaluation = evaluate(batch_logits(), split, labels, module.run, data.source.classes, module.device, temperature)
    module.network.train()
    return evaluation


class History(pl.Callback):
    """Logs and validates at the steps that the run's settings name, so that every Trainer gives the same record.

    A callback that has `history_columns(module)` adds those to each validation. Under `early_stopping`, the best
    weights take the place of the last.
    """

    def __init__(self) -> None:
        self.progress = Progress()
        # At most one entry, keyed by its step. It spares `finish` from scoring the same weights again.
        self._latest_validation: dict[int, Evaluation] = {}

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        run_data(trainer, module)  # Raises if the data is not the run's own.
        # The saved loss is a sum over all ranks, so only one of them takes it back.
        restored_loss = self.progress.unlogged_loss if trainer.is_global_zero else 0.0
        self._unlogged_loss = torch.tensor([restored_loss], dtype=sum_dtype(module.device), device=module.device)
        self._device = module.device
        self._first_step = module.steps_done
        self._start_clock()

    def _stop_clock(self) -> None:
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)
        self.progress.seconds += time.perf_counter() - self._clock_started

    def _start_clock(self) -> None:
        self._clock_started = self._idle_since = time.perf_counter()

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Leave the time spent in a block, such as validation or a checkpoint, out of `train_seconds`."""
        self._stop_clock()
        yield
        self._start_clock()

    def on_validation_start(self, trainer: pl.Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._stop_clock()

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._start_clock()

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, batch: Any, index: int) -> None:
        self.progress.waiting_seconds += time.perf_counter() - self._idle_since

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self._unlogged_loss += outputs["share"]
        run = module.run
        step = module.steps_done
        # Under gradient accumulation, only a step's last pass advances `steps_done`.
        if step > self.progress.step:
            self.progress.step = step
            if module.is_compiled and step == self._first_step + 1 and step < run.steps:
                # This step was mostly compiling, which says nothing about what the model costs. Drop its time.
                self._start_clock()
            validate = step == run.steps or is_validation_step(step, run.config.eval_every)
            if validate or step % run.config.log_every == 0:
                with self.off_the_clock():
                    self._add_row(trainer, module, validate=validate)
            if step == run.steps and self.progress.best_weights:
                state.load_weights(module.network, self.progress.best_weights)
        self._idle_since = time.perf_counter()

    def _add_row(self, trainer: Any, module: Any, *, validate: bool) -> None:
        run = module.run
        progress = self.progress
        logged_step = progress.history[-1]["step"] if progress.history else 0
        row = {
            "step": progress.step,
            "images_seen": progress.step * run.config.batch_size,
            "train_flops": progress.step * run.step_flops,
            "train_seconds": progress.seconds,
            "lr": learning_rate(run.config, progress.step - 1, run.steps),
            "train/loss": ranks.summed(self._unlogged_loss)[0] / (progress.step - logged_step),
        }
        self._unlogged_loss.zero_()
        if validate and not run.config.refit:
            validation = evaluate_now(trainer, module, "val")
            self._latest_validation = {progress.step: validation}
            row |= validation.scores
        if validate and math.isfinite(row["train/loss"]):
            for callback in trainer.callbacks:
                if hasattr(callback, "history_columns"):
                    row |= callback.history_columns(module)
        if not all(math.isfinite(value) for value in row.values()):
            raise Diverged(progress.step)
        progress.history.append(row)
        if validate and run.config.early_stopping and progress.best_row() is row:
            progress.best_weights = state.gather_weights(module.network)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self.progress.best_weights:
            state.load_weights(module.network, self.progress.best_weights)

    def _training_metrics(self, trainer: pl.Trainer, module: Any) -> Row:
        """Return the last training loss, and the run's speed. `mfu` is the share of the devices' peak FLOP/s."""
        run = module.run
        last_row = self.progress.history[-1]
        seconds = last_row["train_seconds"]
        peak = trainer.world_size * peak_flops(module.device, run.config.precision)
        metrics = {
            "train_seconds": seconds,
            "train/loss": last_row["train/loss"],
            "images_per_second": run.images_seen / seconds,
            "mfu": run.train_flops / seconds / peak,
            "data_wait_share": self.progress.waiting_seconds / seconds,
        }
        is_sharded = module.device_mesh is not None
        if trainer.is_global_zero and not is_sharded:
            # Timing takes a second copy of the weights, for which a full card may have no room.
            with suppress(torch.OutOfMemoryError), state.own_random_state():
                metrics["latency_seconds"] = latency_seconds(run.architecture, module.device)
        return metrics

    def finish(self, trainer: pl.Trainer, module: Any) -> Finished:
        """Return a finished run's result. This is the one time that its test split is scored."""
        run = module.run
        config = run.config
        metrics = self._training_metrics(trainer, module)
        evaluations = {}
        # A refit trains on the validation images, so it has no validation scores.
        if not config.refit:
            best_row = self.progress.best_row()
            last_row = self.progress.history[-1]
            kept_row = best_row if config.early_stopping else last_row
            metrics |= {
                "best_step": best_row["step"],
                "val/accuracy": kept_row["val/accuracy"],
                "val/loss": kept_row["val/loss"],
                "val/best_accuracy": best_row["val/accuracy"],
                "val/final_accuracy": last_row["val/accuracy"],
            }
            kept_step = int(kept_row["step"])
            evaluations["val"] = self._latest_validation.get(kept_step) or evaluate_now(trainer, module, "val")
            metrics |= evaluations["val"].extra_scores
        temperature = config.temperature or (evaluations["val"].temperature if evaluations else 1.0)
        data = run_data(trainer, module)
        if "test" in data.held_out:
            evaluations["test"] = evaluate_now(trainer, module, "test", temperature)
            metrics |= metrics_of_test(evaluations["test"], run, data.source)
        if not all(map(math.isfinite, metrics.values())):
            raise Diverged(self.progress.step)
        logits = {
            split: evaluation.logits for split, evaluation in evaluations.items() if evaluation.logits is not None
        }
        return Finished(metrics, self.progress.history, temperature, evaluations.get("test"), logits)

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call this."""
        if hasattr(self, "_unlogged_loss"):
            self.progress.unlogged_loss = ranks.summed(self._unlogged_loss)[0]
        return vars(self.progress)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.progress = Progress(**state_dict)
