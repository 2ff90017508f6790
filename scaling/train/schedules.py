"""Learning-rate schedules, and the steps at which a run is validated."""

import math
from typing import Any

import torch

from scaling.study.config import RunConfig
from scaling.study.run import cooldown_start

# Earlier scores say little, and would cost a short run much of its time.
_FIRST_VALIDATION = 64


def learning_rate(config: RunConfig, step: int, total_steps: int) -> float:
    """Return the rate of the update that follows `step` earlier ones."""
    # Warm-up multiplies the decay and ignores the budget, so that all budgets agree until they cool down.
    warmup = min(1.0, (step + 1) / max(1, config.warmup_steps))
    if config.schedule == "wsd":
        # Warm-up, stable, decay: the rate holds until the cool-down, and then falls linearly.
        cooldown_steps = total_steps - cooldown_start(total_steps, config.cooldown_fraction)
        decay = min(1.0, (total_steps - step) / (cooldown_steps + 1))
    else:
        progress = max(0, step - config.warmup_steps) / max(1, total_steps - config.warmup_steps)
        decay = 1 - progress if config.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
    return config.lr * warmup * decay


class Schedule(torch.optim.lr_scheduler.LRScheduler):
    """`learning_rate` as a scheduler, to be stepped after every update, for a run that has taken `step` already."""

    def __init__(self, optimizer: torch.optim.Optimizer, config: RunConfig, total_steps: int, step: int = 0) -> None:
        self.config = config
        self.total_steps = total_steps
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", config.lr)
        super().__init__(optimizer, last_epoch=step - 1)

    def get_lr(self) -> list[Any]:
        rate = learning_rate(self.config, self.last_epoch, self.total_steps)
        return [rate * group.get("lr_scale", 1.0) for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        # The config is left out, because a checkpoint that held it would not load with `weights_only=True`.
        return {key: value for key, value in super().state_dict().items() if key != "config"}


def is_validation_step(step: int, eval_every: int | None) -> bool:
    """Validate every `eval_every` steps, or else twice per doubling: at 64, 96, 128, 192, 256 and so on."""
    if eval_every:
        return step % eval_every == 0
    if step < _FIRST_VALIDATION:
        return False
    # The interval is 32 from step 64 on, 64 from step 128 on, and so on.
    last_power_of_two = 2 ** (step.bit_length() - 1)
    return step % (last_power_of_two // 2) == 0
