"""How long a plan would take on this machine."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.study.hardware import NamedHardware
from scaling.study.run import Run
from scaling.study.timings import RUN_SECONDS, START_SECONDS, Step, Timings
from scaling.study.units import format_duration

# Steps this near to a timed one are of the same data and family, and within a factor of about five.
_NEAR = 2.9


@dataclass(frozen=True)
class WallTime:
    """`measured` is the share of the time that is for runs like those that this machine has trained."""

    seconds: float
    workers: int
    measured: float
    hardware: NamedHardware | None = None

    def sentence(self) -> str:
        if self.hardware:
            where = f"on {self.hardware.name} with a card for each run"
            return f"Time: about {format_duration(self.seconds)} {where}: {self.hardware.basis}."
        basis = "from its earlier runs" if self.measured >= 0.8 else "a guess until it has trained runs like these"
        workers = f"{self.workers} worker{'s' * (self.workers > 1)}"
        return f"Time: about {format_duration(self.seconds)} on this machine with {workers}, {basis}."


def _validations(run: Run, start: int) -> float:
    if every := run.config.eval_every:
        return 1 + (run.steps - 1) // every - start // every
    return 1 + max(0, 2 * math.log2(run.steps / max(start, 45)))


def makespan(lengths: Sequence[float], workers: int) -> float:
    """Return when the last job ends, if each, the longest first, goes to the worker that is free first."""
    ends = [0.0] * workers
    for seconds in sorted(lengths, reverse=True):
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def wall_time(
    trunks: Sequence[Sequence[Run]], held_out: Mapping[str, tuple[int, int]], timings: Timings, workers: int
) -> WallTime:
    """Each trunk is one worker's job. `held_out` counts val and test images."""
    lengths, measured, is_near = [], 0.0, dict[Step, bool]()
    for trunk in trunks:
        seconds, start = 0.0, 0
        for run in trunk:
            config, (val, test) = run.config, held_out[run.data_fingerprint]
            scored = min(val, config.max_val_images or val) * _validations(run, start) * (not config.refit)
            scored += test if config.max_test_images is None else min(test, config.max_test_images)
            seconds += (
                (run.steps - start) * timings.step_seconds(run) + timings.scoring_seconds(run, scored) + RUN_SECONDS
            )
            start = run.trunk_steps
        if (step := Step.of(trunk[0])) not in is_near:
            is_near[step] = any(step.distance(other) < _NEAR for other in timings.measured)
        lengths.append(seconds)
        measured += seconds * is_near[step]
    return WallTime(START_SECONDS + makespan(lengths, workers), workers, measured / sum(lengths))
