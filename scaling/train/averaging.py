"""Averaging weights over the course of training."""

from numbers import Real
from typing import Any

import pytorch_lightning as pl
import torch

from scaling.errors import require
from scaling.models.trained import Weights
from scaling.train.state import placed_like, saved_buffers, whole_tensor


class WeightAverage(pl.Callback):
    """Keeps an exponential moving average of a `Classifier`'s weights, and loads it when training ends.

    BatchNorm's statistics are averaged too. A run with `weight_average` set gets this callback by itself.
    """

    def __init__(self, decay: float) -> None:
        is_share = isinstance(decay, Real) and 0 < decay < 1
        require(is_share, "a weight average's decay", decay, "a number between 0 and 1, such as 0.999")
        self.decay = decay
        self._means: Weights = {}
        self._buffer_names: list[str] = []

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._step = module.steps_done
        buffers = {name: buffer for name, buffer in saved_buffers(module.network).items() if buffer.is_floating_point()}
        self._buffer_names = list(buffers)
        weights = dict(module.network.named_parameters()) | buffers
        # A resumed run has its means already, on the CPU. A new one starts them at its weights.
        self._means = {
            name: placed_like(self._means.get(name, weight).detach(), weight) for name, weight in weights.items()
        }

    @torch.no_grad()
    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if module.steps_done == self._step:
            return  # Gradients are still accumulating.
        self._step = module.steps_done
        # Corrected as Adam's moments are, or a short run would average mostly its starting weights.
        rate = (1 - self.decay) / (1 - self.decay**self._step)
        torch._foreach_lerp_(list(self._means.values()), self._live_weights(module), rate)
        # Load the average now, so that the last validation scores it.
        if self._step == module.run.steps:
            self.on_train_end(trainer, module)

    @torch.no_grad()
    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        for weight, mean in zip(self._live_weights(module), self._means.values(), strict=True):
            weight.copy_(mean)

    def _live_weights(self, module: Any) -> list[torch.Tensor]:
        return [*module.network.parameters(), *map(module.network.get_buffer, self._buffer_names)]

    def state_dict(self) -> Weights:
        return {name: whole_tensor(mean) for name, mean in self._means.items()}

    def load_state_dict(self, state_dict: Weights) -> None:
        self._means = state_dict
