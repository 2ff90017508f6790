"""Taking a run's steps without the Trainer's own bookkeeping, which is a quarter of a small model's step."""

from typing import Any

import pytorch_lightning as pl


class DirectSteps(pl.Callback):
    """Takes all steps but the last as the Trainer would: the same calls in the same order, so the same bits.

    It suits one device without accumulation, and no logger. Other callbacks get their hooks around each batch.
    """

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        (optimizer,), (schedule,) = trainer.optimizers, trainer.lr_scheduler_configs
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        for index, batch in enumerate(trainer.datamodule.batches(range(module.steps_done, module.run.steps - 1))):
            for callback in trainer.callbacks:
                callback.on_train_batch_start(trainer, module, batch, index)
            share = module.share_of_loss(batch, index)
            for weight in weights:
                weight.grad = None
            share.backward()
            module.on_before_optimizer_step(optimizer)
            optimizer.step()
            module.steps_done += 1
            schedule.scheduler.step()
            outputs = {"loss": share, "share": share.detach()}
            for callback in trainer.callbacks:
                callback.on_train_batch_end(trainer, module, outputs, batch, index)
            if trainer.should_stop:
                return
