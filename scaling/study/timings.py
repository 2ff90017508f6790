"""How long a step takes, from the steps of similar runs. Each machine's timings are kept in the cache."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from scaling.errors import InputError
from scaling.study.files import cache_dir, read_json, write_json
from scaling.study.folder import Study
from scaling.study.run import Run

_MOST_KEPT, _FEWEST_STEPS = 300, 20
# A CPU takes so long over such a step that a few are enough to time it.
SLOW_STEP_FLOPS = 3e9
# Of a result, these differ between two trainings that are otherwise the same bit for bit.
TIMED_METRICS = ("train_seconds", "images_per_second", "data_wait_share", "mfu", "latency_seconds")
# Building a model and saving its results, and what scoring an image takes of the time for training on it.
RUN_SECONDS, _SCORING_SHARE = 0.3, 0.3
# Importing the libraries and planning.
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
        shape, config = run.architecture, run.config
        return cls(
            shape.family, run.data_fingerprint, config.augmentation, shape.image_size, config.batch_size, run.step_flops
        )

    def guess(self, on_gpu: bool) -> float:
        """Return seconds for overhead, pixels and arithmetic. A GPU's figures have never been measured."""
        pixels = self.batch_size * self.image_size**2
        return 0.008 + pixels / 5e8 + self.flops / 5e13 if on_gpu else 0.007 + pixels / 4e7 + self.flops / 4e10

    def distance(self, other: "Step") -> float:
        ratios = (math.log(mine / theirs) for mine, theirs in zip(self[3:], other[3:], strict=True))
        kinds = (
            (self.family != other.family)
            + 3 * (self.data != other.data)
            + (self.augmentation != other.augmentation) / 4
        )
        return kinds + sum(ratio**2 for ratio in ratios)


def measured_steps(study: Study, runs: Iterable[Run]) -> dict[Step, float]:
    """Return the seconds a step of those of some runs that have finished. The longest of each kind counts."""
    results = ((run, study.result(run)) for run in sorted(runs, key=lambda run: run.steps))
    seconds = ((run, result["metrics"]["train_seconds"]) for run, result in results if result)
    return {
        Step.of(run): own / run.steps
        for run, own in seconds
        if run.steps >= _FEWEST_STEPS or run.step_flops > SLOW_STEP_FLOPS
    }


class Timings:
    """Seconds a step: a guess, corrected by how far off it was for the `measured` steps that are most alike."""

    def __init__(self, measured: dict[Step, float], on_gpu: bool) -> None:
        self.measured, self.on_gpu = measured, on_gpu
        self._known: dict[Step, float] = {}

    @classmethod
    def kept(cls, machine: str, on_gpu: bool) -> "Timings":
        measured = {}
        # They only serve estimates, so a damaged file is as good as none.
        with suppress(InputError, OSError, TypeError, ValueError):
            measured = {
                Step(*step): float(seconds) for *step, seconds in read_json(cache_dir() / "timings" / f"{machine}.json")
            }
        return cls(measured, on_gpu)

    def keep(self, machine: str, more: dict[Step, float]) -> None:
        rows = [[*step, seconds] for step, seconds in self.measured.items() if step not in more]
        rows += [[*step, seconds] for step, seconds in more.items()]
        with suppress(OSError):
            write_json(cache_dir() / "timings" / f"{machine}.json", rows[-_MOST_KEPT:])

    def step_seconds(self, run: Run) -> float:
        if (step := Step.of(run)) not in self._known:
            weights = {other: (0.2 + step.distance(other)) ** -3 for other in self.measured}
            offsets = (
                weights[other] * math.log(seconds / other.guess(self.on_gpu))
                for other, seconds in self.measured.items()
            )
            self._known[step] = step.guess(self.on_gpu) * math.exp(sum(offsets) / (sum(weights.values()) or 1))
        return self._known[step]

    def scoring_seconds(self, run: Run, images: float) -> float:
        passes = run.flops_per_image / (run.inference_flops or run.flops_per_image / 3)
        return _SCORING_SHARE * 3 / passes * images * self.step_seconds(run) / run.config.batch_size
