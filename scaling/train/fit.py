"""Training one run, from the furthest checkpoint that it can use, and recording it in its study."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import safetensors.torch
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, ModelParallelStrategy, Strategy

from scaling.data.source import Source
from scaling.study.files import replacing
from scaling.study.folder import Row, Status, Study
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.train import ranks, state
from scaling.train.checkpoints import load_checkpoint, newest_checkpoint, save_checkpoint
from scaling.train.module import Classifier, Probe
from scaling.train.provenance import provenance

_STATUS_SECONDS = 1.0


@dataclass(eq=False)
class Recorder(pl.Callback):
    """Between steps: reports progress, saves checkpoints, stops when asked, and records the result.

    `siblings` are all the runs on this run's trunk, itself included. `on_history` gets the rows so far.
    """

    study: Study
    run: Run
    siblings: list[Run]
    worker: str = ""
    should_stop: Callable[[], bool] = lambda: False
    on_history: Callable[[list[Row]], None] = lambda rows: None

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._saved_at = self._reported_at = time.monotonic()
        # A shorter budget that has yet to finish will want to branch off here.
        waiting = [run for run in self.siblings if self.study.recorded_status(run).state != "finished"]
        self._branch_steps = {run.trunk_steps for run in waiting if run.trunk_steps <= self.run.trunk_steps}

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, piece: Any, index: int) -> None:
        if (index + 1) % module.accumulation:
            return
        module.end_step()
        if module.progress.step == self.run.steps:
            self._finish(module)
            return
        now = time.monotonic()
        stop, due = ranks.any_rank(self.should_stop(), now - self._saved_at >= module.resources.checkpoint_seconds)
        if stop or due or module.progress.step in self._branch_steps:
            with module.off_the_clock():
                self._save(module)
        if ranks.rank() == 0 and stop:
            self.study.set_status(self.run, Status("interrupted", module.progress.step, "stopped by a signal"))
        elif ranks.rank() == 0 and now - self._reported_at >= _STATUS_SECONDS:
            self._reported_at = now
            self.study.set_status(self.run, Status("running", module.progress.step, worker=self.worker))
            self.on_history(module.progress.history)
        trainer.should_stop = stop

    def _save(self, module: Classifier) -> None:
        checkpoint = module.checkpoint()
        if ranks.rank() == 0:
            save_checkpoint(self.study.checkpoint_path(self.run, module.progress.step), checkpoint)
            self.study.write_history(self.run, module.progress.history)
            self.study.prune_checkpoints(self.siblings)
        self._saved_at = time.monotonic()

    def _finish(self, module: Classifier) -> None:
        metrics = module.final_metrics()
        weights = state.gather_weights(module.network)
        if ranks.rank() == 0:
            with replacing(self.study.run_dir(self.run) / "weights.safetensors") as partial:
                partial.write_bytes(safetensors.torch.save(weights))
            self.study.write_history(self.run, module.progress.history)
            self.study.finish(self.run, metrics, provenance(module.device, module.resources, module.is_compiled))
            self.study.prune_checkpoints(self.siblings)


def _strategy(resources: Resources) -> Strategy | str:
    if resources.ranks == 1:
        return "auto"
    if resources.strategy == "fsdp":
        return ModelParallelStrategy(data_parallel_size=resources.ranks, tensor_parallel_size=1)
    return DDPStrategy(gradient_as_bucket_view=True)


def fit(recorder: Recorder, source: Source, resources: Resources, probe: Probe | None = None) -> bool:
    """Train the recorder's run, and return whether it finished. Every rank calls this, the first holding the trunk."""
    study, run = recorder.study, recorder.run
    path = ranks.from_first(newest_checkpoint(study, run) if ranks.rank() == 0 else None)
    module = Classifier(run, source, resources, load_checkpoint(path) if path else None, probe)
    trainer = pl.Trainer(
        accelerator=ranks.default_device().type,
        devices=resources.devices,
        num_nodes=resources.nodes,
        strategy=_strategy(resources),
        # Named, or Lightning would take over process launching and requeueing wherever it sees SLURM's variables.
        plugins=[TorchElasticEnvironment() if resources.ranks > 1 else LightningEnvironment()],
        precision="bf16-mixed" if run.config.precision == "bf16" else "32-true",
        benchmark=True,
        accumulate_grad_batches=module.accumulation,
        callbacks=[recorder],
        default_root_dir=study.run_dir(run),
        max_epochs=1,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module)
    return module.progress.step == run.steps
