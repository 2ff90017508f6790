"""One question in one study: its shapes, its journal, and the passage between the search's trials and real runs."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from scaling.errors import InputError, located
from scaling.launch.launcher import Launcher
from scaling.launch.local import default_workers
from scaling.models.latency import latency_seconds
from scaling.search.advice import as_spend
from scaling.search.affordable import (
    USUAL_MODELS,
    budget_for,
    deepest,
    least_spends,
    reach_of,
    usual_shape,
    work_for_subsets,
)
from scaling.search.journal import Entry, Journal, Page
from scaling.search.ladders import Settings
from scaling.search.question import FIRST_FRESH_SEED, Config, History, Question, Result, Round, Shape, Target, Trial
from scaling.study.augmentations import with_mirror
from scaling.study.config import parse_config
from scaling.study.folder import Study, is_study
from scaling.study.run import SEARCH_LABEL, Run
from scaling.study.timings import START_SECONDS, Timings, measured_steps
from scaling.study.units import format_exactly, parse_budget, subset_size
from scaling.sweep.calibrate import Calibration
from scaling.sweep.resolve import Resolver
from scaling.train.devices import default_device
from scaling.workflows.posing import Asked, augmentations_for, batch_and_warmup
from scaling.workflows.shapes import Prices, Shapes

_MOST_VAL_IMAGES, _MOST_OTHER_RUNS, _NEVER = 5000, 500, 10**9
# What the report takes of a spend in time.
_REPORT_SECONDS = 10
# FLOPs a second for a worker, only to know among which models to look. A GPU's figure has never been measured.
_CPU_SPEED, _GPU_SPEED = 6e9, 2e13
# Workers wait for each other at the end of a round. This guess counts as so many seconds of evidence.
_IDLING, _IDLING_SECONDS = 1.3, 10
_SLURM_WORKERS = 8


class Inquiry:
    """Call `prepare`, and then `state` before each round."""

    def __init__(self, asked: Asked, out: Path, launcher: Launcher) -> None:
        self.asked, self.out, self.launcher = asked, out, launcher
        self._timings = launcher.timings()
        self.calibration = Calibration(out / "calibration", brief=not self._timings.on_gpu)
        self.resolve = Resolver(self.calibration.step_seconds, launcher.resources)
        self.data, self.source = self.resolve.open(
            parse_config(asked.fixed | {"data": asked.data, "model": "", "budget": ""})
        )
        with located("--subset"):
            self.subsets = sorted({subset_size(subset, len(self.source.train)) for subset in asked.subsets})
        self.common: Settings = {"data": self.data} | (
            {} if asked.fixed.get("early_stopping") else {"eval_every": _NEVER}
        )
        self.common |= {"max_val_images": _MOST_VAL_IMAGES} if len(self.source.val) > _MOST_VAL_IMAGES else {}
        # Each trial names its augmentation, and that says whether it mirrors.
        self.common |= {key: value for key, value in asked.fixed.items() if key != "mirror"}
        self.shapes = Shapes(asked.models, self.common, asked.variants, self.resolve)
        self.folder = out / "asks" / asked.name(self.subsets, self.source.fingerprint, self.shapes.identity())
        self.journal = Journal.read(self.folder / "journal.json")

        self.workers = launcher.workers or (_SLURM_WORKERS if launcher.cluster else default_workers(launcher.resources))
        self._runs: dict[str, Run] = {}
        self._results: dict[str, Result] = {}
        self._others: list[tuple[Entry, Run]] = []
        self.spend = asked.spend - _REPORT_SECONDS * (asked.spend_unit == "seconds")

    def _prices(self) -> Prices:
        val = min(len(self.source.val), self.common.get("max_val_images") or _NEVER)
        test = min(len(self.source.test), self.common.get("max_test_images") or _NEVER)
        return Prices(self.asked.budget_unit, self.asked.spend_unit, self._timings, val, test, _IDLING / self.workers)

    def _too_slow(self, settings: Settings) -> float:
        if self.asked.max_latency is None:
            return 0
        shape = self.shapes.run(settings).architecture
        if (
            key := shape.model_dump_json(exclude_defaults=True, exclude={"factory": {"files"}})
        ) not in self.journal.latencies:
            self.journal.latencies[key] = latency_seconds(shape, default_device())
        return self.journal.latencies[key] * (self.journal.latencies[key] > self.asked.max_latency)

    def _augmentations(self, flops: float) -> tuple[str, ...]:
        """Return those to try: the user's, or else ours, which mirror only where that is safe."""
        side = self.source.image_size
        preparation = self.resolve.preparation(self.data, self.source)
        named = self.asked.settings.get("augmentation", ())
        kinds = [preparation.usual_augmentation(side) if kind == "auto" else kind for kind in named]
        kinds = kinds or list(augmentations_for(side, flops))
        mirror = self.asked.fixed.get("mirror")
        if isinstance(mirror, bool):
            kinds = [with_mirror(kind, mirror) for kind in kinds]
        elif (mirror == "auto" or not named) and not preparation.can_mirror:
            kinds = [with_mirror(kind, False) for kind in kinds]
        return tuple(dict.fromkeys(kinds))

    def _question(self, budgets: Sequence[float], shapes: Sequence[Shape]) -> Question:
        given = self.asked.settings
        return Question(
            shapes=tuple(shapes),
            goals=tuple(Target(budget, subset) for budget in budgets for subset in self.subsets),
            augmentations=self._augmentations(self._as_flops(max(budgets))),
            val_images=self._prices().val_images,
            tolerance=self.asked.tolerance,
            rates=tuple(sorted(given.get("lr", ()))),
            decays=tuple(sorted(given.get("weight_decay", ()))),
            round_size=max(Question.round_size, -(-2 * self.workers // len(self.shapes.families))),
        )

    def _listed(self, budgets: Sequence[float], lowest: float, highest: float) -> Question:
        prices = self._prices()
        self.shapes.list_for(lowest, highest, self.source.image_size, prices, self._too_slow)
        return self._question(budgets, [self.shapes.shape(settings, prices) for settings in self.shapes.listed()])

    def _as_flops(self, amount: float, unit: str = "") -> float:
        speed = _GPU_SPEED if self._timings.on_gpu else _CPU_SPEED
        return amount * (speed * self.launcher.resources.ranks if (unit or self.asked.budget_unit) == "seconds" else 1)

    def _refuse_too_little(self, least: float) -> None:
        """Refuse a first spend that cannot answer. Another listing may price it a little higher, hence the margin."""
        unit = self.asked.spend_unit
        overhead, margin = (START_SECONDS + _REPORT_SECONDS, 1.2) if unit == "seconds" else (0, 1.04)
        if not self.journal.pages and self.asked.spend < least + overhead:
            raise InputError(
                f"--spend {as_spend(self.asked.spend, unit)} is too small to answer this. The least that would do is "
                f'--spend "{as_spend(margin * least + overhead, unit)}", and three times that gives a proper search.'
            )

    def _pilot(self, question: Question, budget: float) -> None:
        """Time each family on the workers that will train."""
        shapes = filter(None, (usual_shape(question, family, budget) for family in question.families))
        for shape in shapes if self.asked.is_timed and not self.journal.pages else ():
            self.calibration.step_seconds(
                self.shapes.run(dict(shape.settings) | {"augmentation": question.augmentations[0]})
            )
        self.measure_missing()

    def measure_missing(self) -> None:
        if self.calibration.missing:
            self.calibration.measure(replace(self.launcher, log_to_wandb=False, retry_failed=True).train)
        if self.asked.is_timed and is_study(self.calibration.folder):
            study = Study(self.calibration.folder)
            self._learn_timings(study, list(study.runs()))

    def _learn_timings(self, study: Study, runs: Sequence[Run]) -> None:
        self._timings = Timings(self._timings.measured | measured_steps(study, runs), self._timings.on_gpu)

    def _choose_budget(self, guess: float) -> float:
        is_timed = self.asked.spend_unit == "seconds"
        spend = self.spend - START_SECONDS * is_timed
        # Only each family's cheapest shape, so that a refusal is quick, and the same for any spend.
        self._refuse_too_little(budget_for(self._listed([guess], 0, 0), spend)[1])
        if not is_timed:
            return budget_for(self._listed([guess], guess / 2, guess), spend)[0]
        question = self._listed([guess], guess / 100, 3 * guess)
        self._pilot(question, budget_for(question, spend)[0])
        return budget_for(self._listed([guess], guess / 100, 3 * guess), spend)[0]

    def prepare(self) -> None:
        """Settle the budgets and the shapes, refuse a spend that is too small, and take in the study's other runs."""
        asked, journal = self.asked, self.journal
        whole = self._as_flops(asked.spend, asked.spend_unit) * (self.workers if asked.spend_unit == "seconds" else 1)
        guess = whole / USUAL_MODELS / len(self.shapes.families) / work_for_subsets(len(self.subsets))
        if not journal.pages and "recipe" not in self.common:
            journal.recipe = batch_and_warmup(
                min(self._as_flops(max(asked.budgets)), 3 * guess) if asked.budgets else guess
            )
        self.common |= {key: value for key, value in journal.recipe.items() if key not in asked.settings}
        self.shapes.forget()
        if not asked.budgets and not (journal.pages and journal.budget):
            journal.budget = self._choose_budget(guess)
        self.budgets = asked.budgets or (journal.budget or 0,)

        lowest, top = min(self.budgets), max(self.budgets)
        question = self._listed(self.budgets, lowest, top)
        self._refuse_tiny_budget(question, lowest)
        if least_spends(question)[top] > self.spend or any(page.reach < top for page in journal.pages):
            question = self._listed(self.budgets, min(lowest, deepest(top)), top)
        if asked.budgets:
            self._refuse_too_little(min(least_spends(question).values()))
            self._pilot(question, reach_of(question, self.spend))
        self.study = Study.create(self.out)
        self.measure_missing()
        self._take_in_others()

    def _refuse_tiny_budget(self, question: Question, budget: float) -> None:
        for family in (family for family in question.families if not usual_shape(question, family, budget)):
            least = max(
                min(shape.fewest_steps * shape.step_budget for shape in question.shapes if shape.family == own)
                for own in question.families
            )
            raise InputError(
                f"--budget {as_spend(budget, self.asked.budget_unit)} is too small to train {family} at all. "
                f'Give --budget "{as_spend(1.01 * least, self.asked.budget_unit)}" or more.'
            )

    def _take_in_others(self) -> None:
        own = {self.run(entry).id for page in self.journal.pages for entry in page.entries}
        runs = (
            run for run in self.study.runs() if run.data_fingerprint == self.source.fingerprint and run.id not in own
        )
        for run in (run for run in runs if not run.config.refit and run.config.seed < FIRST_FRESH_SEED):
            result, config, budget = self.result(run), run.config, parse_budget(run.config.budget)
            if result and not result.failed and (shape := self.shapes.settings_of(run, self._too_slow)):
                step = run.step_flops if self.asked.budget_unit == "flops" else self._timings.step_seconds(run)
                amount = float(budget.amount) if budget.unit == self.asked.budget_unit else run.steps * step
                searched = config.model_dump(include={"lr", "weight_decay", "augmentation", "seed"})
                self._others.append((Entry(shape=shape, budget=amount, subset=run.subset_size, **searched), run))
        self._others.sort(key=lambda pair: -(self._results[pair[1].id].accuracy or 0))
        del self._others[_MOST_OTHER_RUNS:]

    @property
    def other_runs(self) -> int:
        return len(self._others)

    def settings(self, entry: Entry) -> Settings:
        """Return a trial as sweep keys. Only fresh seeds read the test split."""
        subset = "all" if entry.subset == len(self.source.train) else entry.subset
        own = entry.model_dump(include={"lr", "weight_decay", "augmentation", "seed"})
        own |= {"budget": f"{format_exactly(entry.budget)} {self.asked.budget_unit}", "subset": subset}
        return (
            self.common
            | entry.shape
            | own
            | ({} if entry.seed >= FIRST_FRESH_SEED else {"max_test_images": 0, "transfer": ()})
        )

    def run(self, entry: Entry) -> Run:
        """Resolve a trial. A time budget that has no timing yet gives a stand-in, until `measure_missing`."""
        if (key := entry.model_dump_json(exclude={"had"})) in self._runs:
            return self._runs[key]
        run = self.resolve(self.settings(entry), sweep=SEARCH_LABEL)
        return run if self.calibration.missing else self._runs.setdefault(key, run)

    @staticmethod
    def entry(trial: Trial) -> Entry:
        own = {"shape": trial.config.shape.settings, "seed": trial.seed}
        return Entry.model_validate(trial.config._asdict() | trial.target._asdict() | own)

    def result(self, run: Run) -> Result | None:
        if run.id not in self._results:
            if found := self.study.result(run):
                self._results[run.id] = Result(found["metrics"]["val/accuracy"], run.steps, run.steps)
            elif (status := self.study.status(run)).state in ("diverged", "failed"):
                self._results[run.id] = Result(None, run.steps, status.step, failed=status.state == "failed")
        return self._results.get(run.id)

    def page(self, chosen: Round) -> Page:
        entries = [self.entry(trial) for trial in chosen.trials]
        for entry in entries:
            self.run(entry)
        self.measure_missing()
        for entry in entries:
            entry.had = self.study.result(self.run(entry)) is not None
        room = [(family, *target, own) for (family, target), own in chosen.room.items()]
        return Page(
            kind=chosen.kind,
            spend=chosen.spend,
            spend_unit=self.asked.spend_unit,
            reach=chosen.reach,
            entries=entries,
            room=room,
        )

    def _paced(self) -> Prices:
        """Return prices that agree with how long the rounds so far have really taken."""
        pages = self.journal.pages
        if self.asked.is_timed:
            self._learn_timings(self.study, [self.run(entry) for page in pages for entry in page.entries])
        prices, taken = self._prices(), _IDLING_SECONDS + sum(page.launch_seconds for page in pages)
        if self.asked.spend_unit == "flops":
            return prices
        _, history, _ = self._state(prices)
        expected = _IDLING_SECONDS + sum(history.prices_of_rounds())
        return replace(prices, pace=prices.pace * taken / expected)

    def _state(self, prices: Prices) -> tuple[Question, History, int]:
        shape_of = cache(lambda key: self.shapes.shape(json.loads(key), prices))

        def trial(entry: Entry) -> Trial:
            config = Config(shape_of(json.dumps(entry.shape)), entry.lr, entry.weight_decay, entry.augmentation)
            return Trial(config, Target(entry.budget, entry.subset), entry.seed)

        history, flops = History(results={trial(entry): self._results[run.id] for entry, run in self._others}), 0
        trained: dict[Any, int] = {}
        for page in self.journal.pages:
            trials = tuple(map(trial, page.entries))
            history.results |= {
                own: result
                for own, entry in zip(trials, page.entries, strict=True)
                if (result := self.result(self.run(entry)))
            }
            took = history.flops_of(
                [own for own, entry in zip(trials, page.entries, strict=True) if not entry.had], trained
            )
            room = {(family, Target(budget, subset)): own for family, budget, subset, own in page.room}
            spend = page.spend if page.spend_unit == self.asked.spend_unit else 0
            price = took if self.asked.spend_unit == "flops" else page.seconds
            history.rounds.append(Round(page.kind, trials, spend, page.reach, price, room))
            flops += took
        return self._question(self.budgets, [shape_of(json.dumps(own)) for own in self.shapes.listed()]), history, flops

    def state(self) -> tuple[Question, History, int]:
        """Return the question at today's prices, its history, and the FLOPs that it has taken."""
        return self._state(self._paced())
