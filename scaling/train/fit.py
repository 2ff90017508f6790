"""Training one run in a worker: a `Classifier` and its `RunData`, under a Trainer for the worker's resources."""

from collections.abc import Iterable
from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, ModelParallelStrategy, Strategy

from scaling.data.source import Source
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.train.data_module import RunData
from scaling.train.devices import default_device
from scaling.train.direct_steps import DirectSteps
from scaling.train.module import Classifier


def _strategy(run: Run, resources: Resources) -> Strategy | str:
    if resources.ranks == 1:
        return "auto"
    if resources.strategy == "fsdp":
        return ModelParallelStrategy(data_parallel_size=resources.ranks, tensor_parallel_size=1)
    # Other people's networks may have parameters that a step does not reach.
    return DDPStrategy(
        gradient_as_bucket_view=True, find_unused_parameters=bool(run.user_code) or not run.architecture.is_ours
    )


def fit(run: Run, resources: Resources, callbacks: Iterable[pl.Callback], source: Source | None = None) -> bool:
    """Train a run, and return whether it finished. Every rank calls this, with a `StudyRecorder` callback."""
    # One long epoch without the Trainer's validation: the history validates at the run's own steps.
    data = RunData(run, resources, epoch_steps=run.steps, source=source)
    module = Classifier(run, resources)
    accumulation = resources.accumulation(run.config.batch_size)
    all_callbacks = list(callbacks)
    if resources.ranks == 1 and accumulation == 1:
        all_callbacks.append(DirectSteps())
    trainer = pl.Trainer(
        accelerator=default_device().type,
        devices=resources.devices,
        num_nodes=resources.nodes,
        strategy=_strategy(run, resources),
        # Without an explicit environment, Lightning takes over launching and requeueing under SLURM.
        plugins=[TorchElasticEnvironment() if resources.ranks > 1 else LightningEnvironment()],
        benchmark=True,
        accumulate_grad_batches=accumulation,
        callbacks=all_callbacks,
        max_epochs=1,
        limit_val_batches=0,
        logger=False,
        # Under SLURM, Lightning resumes from any hpc_ckpt file that it finds in this folder.
        default_root_dir=Path(__file__).parent,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, data)
    return module.steps_done == run.steps
