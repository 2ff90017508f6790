"""What runs of pretrained backbones take of a spend, and how much a budget lets one of them train."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scaling.asking.backbones import Choice, Lineup, choices_at
from scaling.asking.runs import Runs
from scaling.study.run import Run
from scaling.sweep.wall_time import makespan

# Guesses until a timing has run: FLOPs per second of a CPU core (False) and a GPU (True), and loading one photograph.
_GUESSED_SPEEDS = {False: 5e10, True: 1e13}
_GUESSED_LOADING_SECONDS = 0.003
# Loading a backbone, fitting a head, and saving.
_RUN_SECONDS = 6
# A step takes this many times as long as the forward pass alone.
STEP_PASSES = 3.6
# FLOPs count a step as at most this many forward passes.
_COUNTED_PASSES = 3


class _Speed(NamedTuple):
    loading_seconds: float
    seconds_per_flop: float


class Prices:
    """Prices of the backbones that each family has at a `cost`, which is FLOPs per image.

    `passes` is what an image takes, in forward passes: 1 for a probe, and `STEP_PASSES` for fine-tuning.
    """

    def __init__(self, lineups: Sequence[Lineup], runs: Runs) -> None:
        self._lineups = lineups
        self._runs = runs
        guess = _Speed(_GUESSED_LOADING_SECONDS if runs.source.encoded else 0, 1 / _GUESSED_SPEEDS[runs.timings.on_gpu])
        self._speeds = {lineup.family: guess for lineup in lineups}

    def learn(self, family: str, probe: Run, metrics: Mapping[str, float]) -> None:
        """Take a family's speed from a finished probe."""
        seconds = 1 / metrics["images_per_second"]
        loading = seconds * metrics["data_wait_share"]
        self._speeds[family] = _Speed(loading, (seconds - loading) / probe.forward_flops)

    def _seconds(self, family: str, choice: Choice, images: float, passes: float = 1) -> float:
        speed = self._speeds[family]
        return images * (speed.loading_seconds + passes * choice.flops * speed.seconds_per_flop)

    def of_runs(self, cost: float, trained: float, scored: float, passes: float, runs: int = 1) -> float:
        """Return the spend of `runs` runs per family, each training on `trained` images and scoring `scored`."""
        choices = choices_at(self._lineups, cost)
        if self._runs.question.spend_unit == "flops":
            return runs * trained * min(_COUNTED_PASSES, passes) * sum(choice.flops for choice in choices.values())
        lengths = [
            _RUN_SECONDS + self._seconds(family, choice, trained, passes) + self._seconds(family, choice, scored)
            for family, choice in choices.items()
        ]
        return makespan(lengths * runs, self._runs.workers)

    def most_images(self, cost: float, passes: float) -> float:
        """Return how many images `--budget` lets one model train on."""
        question = self._runs.question
        if not question.budgets:
            return math.inf
        choices = choices_at(self._lineups, cost)
        if question.budget_unit == "flops":
            dearest = min(_COUNTED_PASSES, passes) * max(choice.flops for choice in choices.values())
        else:
            dearest = max(self._seconds(family, choice, 1, passes) for family, choice in choices.items())
        return question.budgets[0] / dearest
