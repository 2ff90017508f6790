"""How long a plan would take on this machine."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.errors import counted
from scaling.study.hardware import NamedHardware
from scaling.study.run import Run
from scaling.study.timings import RUN_SECONDS, START_SECONDS, Step, Timings
from scaling.study.units import format_duration

# A step within this `Step.distance` of a timed one has the same data, and sizes within a factor of about five.
_NEAR = 2.9
# With less of the time backed by timings, the estimate is called a guess.
_MOSTLY_MEASURED = 0.8
# Without `eval_every`, a run validates twice per doubling from step 64 on. This step is half a doubling before that.
_STEP_BEFORE_VALIDATIONS = 45


@dataclass(frozen=True)
class WallTime:
    """A plan's estimated duration. `measured` is the share of it that rests on timings of similar runs here."""

    seconds: float
    workers: int
    measured: float
    hardware: NamedHardware | None = None

    def sentence(self) -> str:
        if self.hardware:
            where = f"on {self.hardware.name} with a card for each run"
            return f"Time: about {format_duration(self.seconds)} {where}: {self.hardware.basis}."
        if self.measured >= _MOSTLY_MEASURED:
            basis = "from its earlier runs"
        else:
            basis = "a guess until it has trained runs like these"
        workers = counted(self.workers, "worker")
        return f"Time: about {format_duration(self.seconds)} on this machine with {workers}, {basis}."


def _validations(run: Run, start: int) -> float:
    """Return about how often a run validates after step `start`. The last step always does."""
    if every := run.config.eval_every:
        return 1 + (run.steps - 1) // every - start // every
    doublings = math.log2(run.steps / max(start, _STEP_BEFORE_VALIDATIONS))
    return 1 + max(0, 2 * doublings)


def _trunk_seconds(trunk: Sequence[Run], held_out: Mapping[str, tuple[int, int]], timings: Timings) -> float:
    """Return the time of runs that differ only in length. Each starts where the one before it left their trunk."""
    seconds = 0.0
    start = 0
    for run in trunk:
        config = run.config
        val_images, test_images = held_out[run.data_fingerprint]
        scored_images: float = test_images
        if config.max_test_images is not None:
            scored_images = min(test_images, config.max_test_images)
        if not config.refit:
            scored_images += min(val_images, config.max_val_images or val_images) * _validations(run, start)
        training_seconds = (run.steps - start) * timings.step_seconds(run)
        seconds += training_seconds + timings.scoring_seconds(run, scored_images) + RUN_SECONDS
        start = run.trunk_steps
    return seconds


def makespan(lengths: Sequence[float], workers: int) -> float:
    """Return when the last job ends, if each, the longest first, goes to the worker that is free first."""
    ends = [0.0] * workers
    for seconds in sorted(lengths, reverse=True):
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def wall_time(
    trunks: Sequence[Sequence[Run]], held_out: Mapping[str, tuple[int, int]], timings: Timings, workers: int
) -> WallTime:
    """Estimate a plan's duration, with each trunk on one worker. `held_out` counts validation and test images."""
    trunk_seconds = [_trunk_seconds(trunk, held_out, timings) for trunk in trunks]
    steps = [Step.of(trunk[0]) for trunk in trunks]
    timed_steps = {step for step in set(steps) if any(step.distance(other) < _NEAR for other in timings.measured)}
    measured_seconds = sum(seconds for seconds, step in zip(trunk_seconds, steps, strict=True) if step in timed_steps)
    return WallTime(START_SECONDS + makespan(trunk_seconds, workers), workers, measured_seconds / sum(trunk_seconds))
