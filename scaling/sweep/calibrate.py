"""Time budgets, turned into steps by a short run whose timing the study keeps.

The timed runs form a small study of their own, `calibration/`, so they go through the same launcher, and run on the
same hardware, as the runs that they stand for. Once a timing is there, a budget means the same steps for good.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from scaling.errors import LaunchError
from scaling.study.config import READING_KEYS, RunConfig
from scaling.study.folder import Study, is_study
from scaling.study.run import Run
from scaling.study.timings import SLOW_STEP_FLOPS

# A timing run logs `_LOGGED_ROWS` rows, and the median of the gaps between them is its time.
_LOGGED_ROWS = 6
_STEPS = 60
# The length of a timing run whose steps are slow: one step for each row.
_BRIEF_STEPS = 6
# The settings that can change the time of a step.
_SPEED_KEYS = {
    "data", "model", "image_size", "augmentation", "batch_size", "optimizer", "optimizer_args", "precision",
    "loss", "clip_norm", "dropout", "stochastic_depth", "objective", "objective_args", "teacher", "freeze", "whiten",
    "mixup", *READING_KEYS,
}  # fmt: skip


class StepTiming(NamedTuple):
    """The time of a step, and whether it was taken on a CPU that has instructions for bf16."""

    seconds: float
    cpu_has_bf16: bool = False


def _timing_run(run: Run, steps: int) -> Run:
    """Return the short run that times this one. Runs that differ only in rate, seed or subset share it."""
    settings = run.config.model_dump(include=_SPEED_KEYS)
    if steps == _BRIEF_STEPS:
        # Scoring would take longer than these few steps.
        settings |= {"max_val_images": 2, "max_test_images": 0}
    config = RunConfig(**settings, budget=f"{steps} steps", lr=1e-6, schedule="linear", log_every=steps // _LOGGED_ROWS)
    # Unset keys take UNSTATED's values and not today's defaults, so that an earlier timing keeps its id.
    changes = {
        "config": config.model_dump(exclude_unset=True),
        "steps": steps,
        "subset_size": run.available_images,
        "refit_images": 0,
    }
    return Run.model_validate(run.model_dump() | changes)


class Calibration:
    """Seconds per step for time budgets. Call `time_step` for every run, then `measure`, then call it again.

    `brief` is for a CPU: it times a slow run over only a few steps.
    """

    def __init__(self, folder: Path, *, brief: bool = False) -> None:
        self.folder = folder
        self._brief = brief
        # The timing runs that `measure` has yet to train, by id.
        self.missing: dict[str, Run] = {}
        self._timings: dict[str, StepTiming] = {}

    def _recorded(self, timing_runs: list[Run]) -> StepTiming | None:
        """Return the timing of the first of these runs that has finished."""
        if not is_study(self.folder):
            return None
        study = Study(self.folder)
        for run in timing_runs:
            times = [row["train_seconds"] for row in study.history(run)]
            if len(times) == _LOGGED_ROWS and (result := study.result(run)):
                # Differences between rows leave out the first steps, which warm up.
                seconds = median(late - early for early, late in pairwise(times)) / run.config.log_every
                return StepTiming(seconds, cpu_has_bf16=bool(result["provenance"].get("cpu_has_bf16")))
        return None

    def time_step(self, run: Run) -> StepTiming | None:
        """Return the recorded timing of one step, or None after noting that it has yet to be measured."""
        full_run = _timing_run(run, _STEPS)
        if full_run.id not in self._timings:
            timing_runs = [full_run]
            if run.step_flops > SLOW_STEP_FLOPS:
                timing_runs.append(_timing_run(run, _BRIEF_STEPS))
            timing = self._recorded(timing_runs)
            if timing is None:
                to_train = timing_runs[-1] if self._brief else full_run
                self.missing[to_train.id] = to_train
                return None
            self._timings[full_run.id] = timing
        return self._timings[full_run.id]

    def measure(self, launch: Callable[[Study, list[Run]], object]) -> None:
        study = Study.create(self.folder)
        launch(study, list(self.missing.values()))
        for run in self.missing.values():
            if (status := study.status(run)).state != "finished":
                raise LaunchError(f"timing {run.config.model} for a time budget: {status.state}, {status.cause}.")
        self.missing.clear()
