"""A lean training loop for one device, which workers use in place of Lightning's.

The Trainer's bookkeeping around each batch was measured at a quarter of a small model's step, and a search is mostly
small models. Lightning's loop still trains on several devices, under gradient accumulation, and in a user's Trainer.
"""

from typing import Any

import pytorch_lightning as pl
import torch

from scaling.train.data_module import Batch
from scaling.train.module import Classifier


def train_directly(trainer: Any, module: Classifier) -> None:
    """Take all of a run's steps but the last. The calls are the Trainer's, in its order, so the result is the same.

    The last step is left to the Trainer, so that it ends the epoch and the run as it always does.
    """
    optimizer = trainer.optimizers[0]
    scheduler = trainer.lr_scheduler_configs[0].scheduler
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]

    def step(batch: Batch, index: int) -> torch.Tensor:
        loss = module.share_of_loss(batch, index)
        for weight in weights:
            weight.grad = None
        loss.backward()
        module.on_before_optimizer_step(optimizer)
        optimizer.step()
        module.steps_done += 1
        scheduler.step()
        return loss

    steps = range(module.steps_done, module.run.steps - 1)
    for index, batch in enumerate(trainer.datamodule.batches(steps)):
        for callback in trainer.callbacks:
            callback.on_train_batch_start(trainer, module, batch, index)
        loss = step(batch, index)
        outputs = {"loss": loss, "share": loss.detach()}
        for callback in trainer.callbacks:
            callback.on_train_batch_end(trainer, module, outputs, batch, index)
        if trainer.should_stop:
            return


class DirectSteps(pl.Callback):
    """Hands a Trainer's epoch to `train_directly`. It suits one device, without accumulation or a logger.

    Lightning has no public way to replace its loop. This hook is the last before the first batch, so the Trainer has
    set up the device, the optimiser and the other callbacks.
    """

    def on_train_epoch_start(self, trainer: pl.Trainer, module: Any) -> None:
        train_directly(trainer, module)
