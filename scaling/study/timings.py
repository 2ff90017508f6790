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
_MOST_KEPT = 300
# The time of a shorter run is mostly that of its first steps, which warm up.
_FEWEST_STEPS = 20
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
        """Return seconds for overhead, pixels and arithmetic. A GPU's figures have never been measured."""
        pixels = self.batch_size * self.image_size**2
        if on_gpu:
            return 0.008 + pixels / 5e8 + self.flops / 5e13
        return 0.007 + pixels / 4e7 + self.flops / 4e10

    def distance(self, other: "Step") -> float:
        """Return how unlike two steps are. Another family counts as much as a factor of e in one of the sizes."""
        ratios = (self.image_size / other.image_size, self.batch_size / other.batch_size, self.flops / other.flops)
        distance = sum(math.log(ratio) ** 2 for ratio in ratios)
        if self.family != other.family:
            distance += 1
        if self.data != other.data:
            distance += 3
        if self.augmentation != other.augmentation:
            distance += 0.25
        return distance


def measured_steps(study: Study, runs: Iterable[Run]) -> dict[Step, float]:
    """Return the seconds per step of the finished runs. Of several runs with the same `Step`, the longest is used."""
    measured = {}
    for run in sorted(runs, key=lambda run: run.steps):
        result = study.result(run)
        if result and (run.steps >= _FEWEST_STEPS or run.step_flops > SLOW_STEP_FLOPS):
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
        measured = {}
        # They only serve estimates, so a damaged file is as good as none.
        with suppress(InputError, OSError, TypeError, ValueError):
            measured = {Step(*step): float(seconds) for *step, seconds in read_json(_cache_path(machine))}
        return cls(measured, on_gpu)

    def keep(self, machine: str, newer: dict[Step, float]) -> None:
        rows = [[*step, seconds] for step, seconds in self.measured.items() if step not in newer]
        rows += [[*step, seconds] for step, seconds in newer.items()]
        with suppress(OSError):
            write_json(_cache_path(machine), rows[-_MOST_KEPT:])

    def step_seconds(self, run: Run) -> float:
        step = Step.of(run)
        if step not in self._estimates:
            # Inverse distance weighting, in which the nearest steps count for almost all.
            weights = {other: (0.2 + step.distance(other)) ** -3 for other in self.measured}
            offsets = (
                weights[other] * math.log(seconds / other.guess(self.on_gpu))
                for other, seconds in self.measured.items()
            )
            self._estimates[step] = step.guess(self.on_gpu) * math.exp(sum(offsets) / (sum(weights.values()) or 1))
        return self._estimates[step]

    def scoring_seconds(self, run: Run, images: float) -> float:
        # _SCORING_SHARE is for the usual case, in which training on an image costs three forward passes.
        passes = run.flops_per_image / (run.inference_flops or run.flops_per_image / 3)
        return _SCORING_SHARE * 3 / passes * images * self.step_seconds(run) / run.config.batch_size
