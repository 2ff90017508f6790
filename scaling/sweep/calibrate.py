"""Time budgets, turned into steps by a short run whose timing the study keeps.

The timed runs form a small study of their own, `calibration/`, so they go through the same launcher, and run on the
same hardware, as the runs that they stand for. Once a timing is there, a budget means the same steps for good.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from scaling.errors import LaunchError
from scaling.study.config import READING_KEYS, RunConfig
from scaling.study.folder import Study, is_study
from scaling.study.run import Run
from scaling.study.timings import SLOW_STEP_FLOPS

_STEPS, _BRIEF_STEPS, _TIMINGS = 60, 6, 6
_HARDLY_SCORED: dict[str, Any] = {"max_val_images": 2, "max_test_images": 0}
_SPEED_KEYS = {
    *("data", "model", "image_size", "augmentation", "batch_size", "optimizer", "precision"),
    *("loss", "clip_norm", "dropout", "stochastic_depth", *READING_KEYS),
    *("optimizer_args", "objective", "objective_args", "teacher", "freeze", "whiten"),
}


def _probe(run: Run, steps: int) -> Run:
    """Return the short run that times this one. Runs that differ only in rate, seed or subset share it."""
    config = RunConfig(
        **run.config.model_dump(include=_SPEED_KEYS),
        budget=f"{steps} steps",
        lr=1e-6,
        schedule="linear",
        log_every=steps // _TIMINGS,
        **({} if steps == _STEPS else _HARDLY_SCORED),
    )
    # Only what is stated, so that the rest does not follow today's defaults, and an earlier timing is found again.
    changes = {
        "config": config.model_dump(exclude_unset=True),
        "steps": steps,
        "subset_size": run.available_images,
        "refit_images": 0,
    }
    return Run.model_validate(run.model_dump() | changes)


class Calibration:
    """Seconds per step, by kind of run. Ask for all of them, call `measure`, then ask again.

    With `brief`, for a CPU, a slow step is timed a few times only.
    """

    def __init__(self, folder: Path, brief: bool = False) -> None:
        self.folder, self._brief = folder, brief
        self.missing: dict[str, Run] = {}
        self._seconds: dict[str, float] = {}

    def step_seconds(self, run: Run) -> float | None:
        """Return the recorded time of one step, or None after noting that it has yet to be measured."""
        full = _probe(run, _STEPS)
        if full.id not in self._seconds:
            probes = [full, *([_probe(run, _BRIEF_STEPS)] if run.step_flops > SLOW_STEP_FLOPS else [])]
            study = Study(self.folder) if is_study(self.folder) else None
            if (
                not (done := [p for p in probes if study and len(study.history(p)) == _TIMINGS and study.result(p)])
                or not study
            ):
                wanted = probes[-1] if self._brief else full
                self.missing[wanted.id] = wanted
                return None
            # Differences between rows leave out the first steps, which warm up.
            times = [row["train_seconds"] for row in study.history(done[0])]
            self._seconds[full.id] = median(late - early for early, late in pairwise(times)) / done[0].config.log_every
        return self._seconds[full.id]

    def measure(self, launch: Callable[[Study, list[Run]], object]) -> None:
        study = Study.create(self.folder)
        launch(study, list(self.missing.values()))
        for probe in self.missing.values():
            if (status := study.status(probe)).state != "finished":
                raise LaunchError(f"timing {probe.config.model} for a time budget: {status.state}, {status.cause}.")
        self.missing.clear()
