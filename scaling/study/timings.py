"""How long a step takes, from the steps of similar runs. Each machine's timings are kept in the cache."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scaling.errors import InputError
from scaling.study.files import cache_dir, read_json, write_json
from scaling.study.folder import Study
from scaling.study.run import Run

# Every estimate weighs all the timings that are kept, so their number is bounded.
_MAX_CACHED_TIMINGS = 300
# The time of a shorter run is mostly that of its first steps, which warm up.
_MIN_TIMED_STEPS = 20
# A step with more FLOPs than this is so slow on a CPU that a few steps are enough to time it.
SLOW_STEP_FLOPS = 3e9
# The metrics that differ between two trainings that are otherwise the same bit for bit.
TIMED_METRICS = ("train_seconds", "images_per_second", "data_wait_share", "mfu", "latency_seconds")
# The time that each run takes to build its model and save its results.
RUN_SECONDS = 0.3
# The time to score an image, as a share of the time to train on it.
_SCORING_SHARE = 0.3
# The time that a command takes to import the libraries and plan.
START_SECONDS = 15
# What a difference in each of these adds to `Step.distance`. A factor of e in one size adds 1.
_OTHER_FAMILY = 1
_OTHER_DATA = 3
_OTHER_AUGMENTATION = 0.25
# A timing's weight is (offset + distance) ** -power, so that the nearest steps count for almost all.
_WEIGHT_OFFSET = 0.2
_WEIGHT_POWER = 3
# In plain training, an image costs this many forward passes.
_PLAIN_PASSES = 3


class _Speed(NamedTuple):
    overhead_seconds: float
    pixels_per_second: float
    flops_per_second: float


# The speeds that are assumed until a machine has timings. The GPU's have never been measured.
_CPU = _Speed(overhead_seconds=0.007, pixels_per_second=4e7, flops_per_second=4e10)
_GPU = _Speed(overhead_seconds=0.008, pixels_per_second=5e8, flops_per_second=5e13)


class Step(NamedTuple):
    """What decides the time of a step."""

    family: str
    data: str
    augmentation: str
    image_size: int
    batch_size: int
    flops: int

    @classmethod
    def of(cls, run: Run) -> "Step":
        return cls(
            family=run.architecture.family,
            data=run.data_fingerprint,
            augmentation=run.config.augmentation,
            image_size=run.architecture.image_size,
            batch_size=run.config.batch_size,
            flops=run.step_flops,
        )

    def guess(self, on_gpu: bool) -> float:
        """Return the seconds that this step takes at the assumed speeds."""
        speed = _GPU if on_gpu else _CPU
        pixels = self.batch_size * self.image_size**2
        return speed.overhead_seconds + pixels / speed.pixels_per_second + self.flops / speed.flops_per_second

    def distance(self, other: "Step") -> float:
        """Return how unlike two steps are."""
        ratios = (self.image_size / other.image_size, self.batch_size / other.batch_size, self.flops / other.flops)
        distance = sum(math.log(ratio) ** 2 for ratio in ratios)
        if self.family != other.family:
            distance += _OTHER_FAMILY
        if self.data != other.data:
            distance += _OTHER_DATA
        if self.augmentation != other.augmentation:
            distance += _OTHER_AUGMENTATION
        return distance


def measured_steps(study: Study, runs: Iterable[Run]) -> dict[Step, float]:
    """Return the seconds per step of the finished runs. Of several runs with the same `Step`, the longest is used."""
    measured = {}
    for run in sorted(runs, key=lambda run: run.steps):
        result = study.result(run)
        if result and (run.steps >= _MIN_TIMED_STEPS or run.step_flops > SLOW_STEP_FLOPS):
            measured[Step.of(run)] = result["metrics"]["train_seconds"] / run.steps
    return measured


def _cache_path(machine: str) -> Path:
    return cache_dir() / "timings" / f"{machine}.json"


class Timings:
    """Estimates seconds per step: `Step.guess`, corrected by its error on the most similar `measured` steps."""

    def __init__(self, measured: dict[Step, float], on_gpu: bool) -> None:
        self.measured = measured
        self.on_gpu = on_gpu
        self._estimates: dict[Step, float] = {}

    @classmethod
    def kept(cls, machine: str, on_gpu: bool) -> "Timings":
        """Return the timings that the cache has for a machine."""
        measured = {}
        # They only serve estimates, so a damaged file is as good as none.
        with suppress(InputError, OSError, TypeError, ValueError):
            measured = {Step(*step): float(seconds) for *step, seconds in read_json(_cache_path(machine))}
        return cls(measured, on_gpu)

    def keep(self, machine: str, newer: dict[Step, float]) -> None:
        """Write these timings and `newer` ones to the cache. The oldest are dropped first."""
        rows = [[*step, seconds] for step, seconds in self.measured.items() if step not in newer]
        rows += [[*step, seconds] for step, seconds in newer.items()]
        with suppress(OSError):
            write_json(_cache_path(machine), rows[-_MAX_CACHED_TIMINGS:])

    def _correction(self, step: Step) -> float:
        """Return the weighted geometric mean of measured over guessed time, which is 1 if nothing was measured."""
        weights = {other: (_WEIGHT_OFFSET + step.distance(other)) ** -_WEIGHT_POWER for other in self.measured}
        weighted_log_errors = (
            weights[other] * math.log(seconds / other.guess(self.on_gpu)) for other, seconds in self.measured.items()
        )
        return math.exp(sum(weighted_log_errors) / (sum(weights.values()) or 1))

    def step_seconds(self, run: Run) -> float:
        step = Step.of(run)
        if step not in self._estimates:
            self._estimates[step] = step.guess(self.on_gpu) * self._correction(step)
        return self._estimates[step]

    def scoring_seconds(self, run: Run, images: float) -> float:
        # _SCORING_SHARE is for plain training. Where a step costs fewer passes, scoring is a larger share of it.
        passes = run.flops_per_image / (run.inference_flops or run.flops_per_image / _PLAIN_PASSES)
        share = _SCORING_SHARE * _PLAIN_PASSES / passes
        return share * images * self.step_seconds(run) / run.config.batch_size
