"""From a search's trials to real runs, and what those cost."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from scaling.asking.question import Question
from scaling.data.store.decoded import REMEMBERED_BYTES
from scaling.families.family import Settings
from scaling.launch.launcher import Launcher
from scaling.study.augmentations import AUGMENTATIONS
from scaling.study.config import parse_config
from scaling.study.folder import Study, is_study
from scaling.study.journal import Place, Trial
from scaling.study.resources import Resources
from scaling.study.run import SEARCH_LABEL, Run
from scaling.study.timings import RUN_SECONDS, Step, Timings
from scaling.study.units import format_exactly
from scaling.sweep.calibrate import Calibration, StepTiming
from scaling.sweep.resolve import Resolver
from scaling.sweep.wall_time import makespan

# Scoring more validation images would slow a small run for little less noise.
_MOST_VAL_IMAGES = 5000
# More steps than any run takes, and more images than any split has.
_UNLIMITED = 10**9
# A round's wall time over the time that its runs' timings predict. This guess holds until a round is measured.
USUAL_SLOWDOWN = 1.2


def settings_id(run: Run) -> str:
    """Return an id that all runs of the same settings share, however they are seeded and scored."""
    ignored: Settings = {"eval_every": None, "max_val_images": None, "max_test_images": None}
    if run.from_recipe:
        # A recipe derives its warm-up from the run's length.
        ignored["warmup_steps"] = 0
    return run.changed(config=run.config.model_copy(update=ignored)).config_id


class Runs:
    """The runs of one question. Without a `launcher` nothing is timed, and times are estimates."""

    def __init__(
        self,
        question: Question,
        out: Path,
        resources: Resources,
        timings: Timings,
        workers: int,
        launcher: Launcher | None = None,
    ) -> None:
        self.question = question
        self.timings = timings
        self.workers = workers
        self.launcher = launcher
        self.resolve = Resolver(self._estimated_timing, resources)
        data, self.source = self.resolve.open(
            parse_config(question.fixed | {"data": question.data, "model": "", "budget": ""})
        )
        # The keys that all of the question's runs share.
        self.common: Settings = {"data": data}
        if not question.fixed.get("early_stopping"):
            self.common["eval_every"] = _UNLIMITED
        if len(self.source.val) > _MOST_VAL_IMAGES:
            self.common["max_val_images"] = _MOST_VAL_IMAGES
        self.common |= question.fixed
        # The keys that say which model each family's trials are of.
        self.models: dict[str, Settings] = {}
        self.slowdown = USUAL_SLOWDOWN
        self._calibration = Calibration(out / "calibration", brief=not timings.on_gpu)
        self._measured: dict[Step, float] = {}
        self._loading_seconds = 0.0
        self._estimates: dict[str, Run] = {}

    def _estimated_timing(self, run: Run) -> StepTiming:
        return StepTiming(self.timings.step_seconds(run))

    def held_out_images(self, split: str) -> int:
        return min(len(getattr(self.source, split)), self.common.get(f"max_{split}_images") or _UNLIMITED)

    def place_keys(self, place: Place) -> Settings:
        subset = "all" if place.subset == len(self.source.train) else place.subset
        return {"budget": f"{format_exactly(place.budget)} {self.question.budget_unit}", "subset": subset}

    def keys(self, trial: Trial) -> Settings:
        """Return a trial as sweep keys. Only fresh seeds read the test split."""
        keys = self.common | self.models[trial.family] | self.place_keys(trial.place) | trial.settings
        keys["seed"] = trial.seed
        if not trial.is_fresh:
            keys |= {"max_test_images": 0, "transfer": ()}
        return keys

    def estimate(self, keys: Settings) -> Run:
        """Resolve some keys. A budget in time gets its steps from the timings of similar runs."""
        name = json.dumps(keys, sort_keys=True)
        if name not in self._estimates:
            self._estimates[name] = self.resolve(keys, sweep=SEARCH_LABEL)
        return self._estimates[name]

    def run_of(self, trial: Trial) -> Run:
        return self.estimate(self.keys(trial))

    def exact(self, wanted: Sequence[Settings]) -> list[Run]:
        """Resolve runs that are to be trained. Under a budget in time, each new kind of run is timed first."""
        if self.question.budget_unit == "flops" or not self.launcher:
            return list(map(self.estimate, wanted))
        self.resolve.time_step = self._calibration.time_step
        try:
            while True:
                runs = [self.resolve(keys, sweep=SEARCH_LABEL) for keys in wanted]
                if not self._calibration.missing:
                    return runs
                self._measure_missing_timings()
        finally:
            self.resolve.time_step = self._estimated_timing

    def time(self, runs: Sequence[Run]) -> None:
        """Time some kinds of run on the workers that will train them, unless the study has their timings."""
        for run in runs:
            # Asking for a timing that the calibration lacks adds it to `missing`.
            self._calibration.time_step(run)
        self._measure_missing_timings()

    def _measure_missing_timings(self) -> None:
        if self.launcher and self._calibration.missing:
            self._calibration.measure(replace(self.launcher, log_to_wandb=False, retry_failed=True).train)
        if is_study(self._calibration.folder):
            study = Study(self._calibration.folder)
            self.learn_timings(study, list(study.runs()))

    def _images_loaded(self, runs: Sequence[Run]) -> list[int]:
        """Count each run's image loads. A worker keeps decoded files, unless they are cropped or too many."""
        counts = []
        workers_without_cache = self.workers
        for run in runs:
            pixel_bytes = 3 * run.subset_size * run.architecture.image_size**2
            is_cropped = not AUGMENTATIONS[run.config.augmentation].has_fixed_framing
            if not self.source.encoded or is_cropped or pixel_bytes > REMEMBERED_BYTES:
                counts.append(run.images_seen)
            else:
                counts.append(min(run.images_seen, run.subset_size) if workers_without_cache > 0 else 0)
                workers_without_cache -= 1
        return counts

    def learn_timings(self, study: Study, runs: Sequence[Run]) -> None:
        """Learn step and loading times apart, since a short run on photographs is mostly decoding them."""
        results = [(run, result["metrics"]) for run in runs if (result := study.result(run))]
        if not self.launcher or not results:
            return
        waiting = [metrics["train_seconds"] * metrics["data_wait_share"] for _, metrics in results]
        self._loading_seconds = sum(waiting) / sum(self._images_loaded([run for run, _ in results]))
        for (run, metrics), waited in zip(results, waiting, strict=True):
            self._measured[Step.of(run)] = (metrics["train_seconds"] - waited) / run.steps
        self.timings = Timings(dict(self._measured), self.timings.on_gpu)

    def wall_seconds(self, runs: Sequence[Run]) -> float:
        """Return how long the workers take over some runs, by the timings alone."""
        lengths = []
        for run, loaded in zip(runs, self._images_loaded(runs), strict=True):
            scored = self.held_out_images("val")
            if run.config.max_test_images != 0:
                scored += self.held_out_images("test")
            training = run.steps * self.timings.step_seconds(run) + loaded * self._loading_seconds
            lengths.append(RUN_SECONDS + training + self.timings.scoring_seconds(run, scored))
        return makespan(lengths, self.workers)

    def price(self, trials: Sequence[Trial]) -> float:
        """Return what a round of these trials would take of the spend."""
        # All fresh seeds cost the same, so one is resolved for them.
        runs = [self.estimate(self.keys(trial) | {"seed": 0}) for trial in trials]
        if not self.question.spend_is_time:
            return sum(run.train_flops for run in runs)
        return self.slowdown * self.wall_seconds(runs)
