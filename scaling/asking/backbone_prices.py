"""What runs of pretrained backbones take of a spend, and how much a budget lets one of them train."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scaling.asking.backbones import Lineup, SizedBackbone, backbones_at
from scaling.asking.runs import Runs
from scaling.study.run import Run
from scaling.sweep.wall_time import makespan

# Guesses until a timing has run: FLOPs per second of a CPU core and of a GPU, and the time to load one photograph.
_GUESSED_CORE_SPEED = 5e10
_GUESSED_GPU_SPEED = 1e13
_GUESSED_LOADING_SECONDS = 0.003
# Loading a backbone, fitting a head, and saving.
_RUN_SECONDS = 6
# The time that an image takes in a probe and in a fine-tuning step, in forward passes.
PROBE_PASSES = 1
STEP_PASSES = 3.6
# FLOPs count a step as at most this many forward passes.
_COUNTED_PASSES = 3


class _Speed(NamedTuple):
    loading_seconds: float
    seconds_per_flop: float


class Prices:
    """Prices runs of the backbones that the families have at some FLOPs per image.

    `passes` is `PROBE_PASSES` for a probe, and `STEP_PASSES` for fine-tuning.
    """

    def __init__(self, lineups: Sequence[Lineup], runs: Runs) -> None:
        self._lineups = lineups
        self._runs = runs
        loading_seconds = _GUESSED_LOADING_SECONDS if runs.source.encoded else 0
        flops_per_second = _GUESSED_GPU_SPEED if runs.timings.on_gpu else _GUESSED_CORE_SPEED
        self._speeds = {lineup.family: _Speed(loading_seconds, 1 / flops_per_second) for lineup in lineups}

    def learn(self, family: str, probe: Run, metrics: Mapping[str, float]) -> None:
        """Take a family's speed from a finished probe."""
        seconds = 1 / metrics["images_per_second"]
        loading = seconds * metrics["data_wait_share"]
        self._speeds[family] = _Speed(loading, (seconds - loading) / probe.forward_flops)

    def _seconds_per_image(self, family: str, backbone: SizedBackbone, passes: float) -> float:
        speed = self._speeds[family]
        return speed.loading_seconds + passes * backbone.flops * speed.seconds_per_flop

    def of_runs(
        self, flops_per_image: float, trained_images: float, scored_images: float, passes: float, count: int = 1
    ) -> float:
        """Return what `count` runs of each family take of the spend."""
        backbones = backbones_at(self._lineups, flops_per_image)
        if not self._runs.question.spend_is_time:
            forward_flops = sum(backbone.flops for backbone in backbones.values())
            return count * trained_images * min(_COUNTED_PASSES, passes) * forward_flops
        run_seconds = []
        for family, backbone in backbones.items():
            training = trained_images * self._seconds_per_image(family, backbone, passes)
            scoring = scored_images * self._seconds_per_image(family, backbone, passes=1)
            run_seconds.append(_RUN_SECONDS + training + scoring)
        return makespan(run_seconds * count, self._runs.workers)

    def images_within_budget(self, flops_per_image: float, passes: float) -> float:
        """Return how many images `--budget` lets the most expensive of the backbones train on."""
        question = self._runs.question
        if not question.budgets:
            return math.inf
        backbones = backbones_at(self._lineups, flops_per_image)
        if question.budget_unit == "flops":
            per_image = min(_COUNTED_PASSES, passes) * max(backbone.flops for backbone in backbones.values())
        else:
            per_image = max(self._seconds_per_image(family, backbone, passes) for family, backbone in backbones.items())
        return question.budgets[0] / per_image
