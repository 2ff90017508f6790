"""Time budgets, turned into steps by a short run whose timing the study keeps.

The timed runs form a small study of their own, `calibration/`, so they go through the same launcher, and run on the
same hardware, as the runs that they stand for. Once a timing is there, a budget means the same steps for good.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median

from scaling.errors import LaunchError
from scaling.study.config import READING_KEYS, RunConfig
from scaling.study.folder import Study
from scaling.study.run import Run

_STEPS, _STEPS_PER_TIMING = 60, 10
_SPEED_KEYS = {
    *("data", "model", "image_size", "augmentation", "batch_size", "optimizer", "precision"),
    *("loss", "clip_norm", "dropout", "stochastic_depth", *READING_KEYS),
    *("optimizer_args", "objective", "objective_args", "teacher", "freeze"),
}


def _probe(run: Run) -> Run:
    """Return the short run that times this one. Runs that differ only in rate, seed or subset share it."""
    config = RunConfig(
        **run.config.model_dump(include=_SPEED_KEYS),
        budget=f"{_STEPS} steps",
        lr=1e-6,
        schedule="linear",
        log_every=_STEPS_PER_TIMING,
    )
    changes = {"config": config, "steps": _STEPS, "subset_size": run.available_images, "refit_images": 0}
    return Run.model_validate(run.model_dump() | changes)


class Calibration:
    """Seconds per step, by kind of run. Ask for all of them, call `measure`, then ask again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.missing: dict[str, Run] = {}
        self._seconds: dict[str, float] = {}

    def step_seconds(self, run: Run) -> float | None:
        """Return the recorded time of one step, or None after noting that it has yet to be measured."""
        probe = _probe(run)
        if probe.id not in self._seconds:
            if not (self.folder / "runs" / probe.id / "result.json").exists():
                self.missing[probe.id] = probe
                return None
            # Differences between rows leave out the first steps, which warm up.
            times = [row["train_seconds"] for row in Study(self.folder).history(probe)]
            self._seconds[probe.id] = median(late - early for early, late in pairwise(times)) / _STEPS_PER_TIMING
        return self._seconds[probe.id]

    def measure(self, launch: Callable[[Study, list[Run]], object]) -> None:
        study = Study.create(self.folder)
        launch(study, list(self.missing.values()))
        for probe in self.missing.values():
            if (status := study.status(probe)).state != "finished":
                raise LaunchError(f"timing {probe.config.model} for a time budget: {status.state}, {status.cause}.")
        self.missing.clear()
