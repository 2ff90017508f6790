"""The loop of `ask`: choose a round, write it in the journal, train it, and read its scores."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from scaling.asking.answer import Answer
from scaling.asking.asked import Asked
from scaling.asking.watching import show_progress
from scaling.errors import InputError, LaunchError
from scaling.families import family_name
from scaling.launch.launcher import Launcher
from scaling.study.answers import JOURNAL
from scaling.study.claims import claim
from scaling.study.damage import CLEANED, has_weights
from scaling.study.folder import ENDED, Status, Study
from scaling.study.journal import Round, Trial
from scaling.study.run import Run
from scaling.study.units import format_duration, format_flops


class Clock:
    """Wall time since the command started, in laps."""

    def __init__(self, started: float) -> None:
        self._last = started

    @property
    def running(self) -> float:
        return time.monotonic() - self._last

    def lap(self) -> float:
        seconds = self.running
        self._last += seconds
        return seconds


class Loop:
    """`report_seconds` of a spend in time are kept for writing the answer."""

    def __init__(
        self, setup: Asked, launcher: Launcher, clock: Clock, report_seconds: float, tell: Callable[[str], None]
    ) -> None:
        self._setup = setup
        self._launcher = launcher
        self._clock = clock
        self._tell = tell
        self._journal = setup.journal
        self._is_timed = setup.question.spend_unit == "seconds"
        self._spend = setup.question.spend - (report_seconds if self._is_timed else 0)
        self._trained_now = 0

    @property
    def _spent(self) -> float:
        if self._is_timed:
            return self._journal.seconds + self._clock.running
        return sum(trial.flops for trial in self._journal.trials if not trial.had)

    def _save(self) -> None:
        self._journal.write(self._setup.folder / JOURNAL)

    def _resolve(self, trials: Sequence[Trial]) -> list[Run]:
        """Runs are trained from the user's own command and the journal's checked settings, never from stored ones."""
        runs = self._setup.runs.exact([self._setup.runs.keys(trial) for trial in trials])
        for trial, run in zip(trials, runs, strict=True):
            trial.run_id = run.id
        self._study.register(runs)
        return runs

    def _standing(self) -> str:
        """Say how much of the spend is gone, and each family's best validation score at the highest place so far."""
        setup = self._setup
        write = format_duration if self._is_timed else lambda flops: f"{format_flops(flops)} FLOPs"
        words = f"Spent {write(self._spent)} of {write(setup.question.spend)}."
        searched = (trial for each in self._journal.rounds if each.kind == "search" for trial in each.trials)
        scored = [trial for trial in searched if math.isfinite(trial.score)]
        highest = max((trial.place for trial in scored), default=None)
        bests = {t.family: t.score for t in sorted(scored, key=lambda trial: trial.score) if t.place == highest}
        ranked = sorted(bests, key=lambda family: -bests[family])
        scores = ", ".join(
            f"{family_name(name)} {setup.score.write(setup.score.sign * bests[name])}" for name in ranked
        )
        return f"{words} Best on validation data: {scores}." if scores else words

    def _read_result(self, trial: Trial) -> None:
        score = self._setup.score
        if run := self._setup.stored_run(trial):
            status, result, _ = self._study.examine(run)
            trial.score = score.sign * result["metrics"].get(score.column("val"), math.nan) if result else math.nan
            trial.failed = status.state == "failed"
            trial.flops = run.train_flops if result else 0 if trial.failed else status.step * run.step_flops

    def _train(self, runs: Sequence[Run]) -> None:
        waiting = {run.id: run for run in runs if self._study.status(run).state not in ENDED}
        launcher = replace(self._launcher, standing=self._standing())
        has_ended = not waiting or launcher.train(self._study, waiting.values()).ended
        self._trained_now += len(waiting)
        if waiting and self._journal.rounds:
            self._journal.rounds[-1].seconds += self._clock.lap()
        self._save()
        if not has_ended:
            raise LaunchError("the search was stopped. Nothing is lost: run the same command again to continue.")

    def _refuse_a_failing_family(self, latest: Round) -> None:
        for family in dict.fromkeys(trial.family for trial in latest.trials):
            trials = [trial for trial in latest.trials if trial.family == family]
            has_worked = any(t.family == family and not t.failed for t in self._journal.trials)
            # A lone search run may only be too large.
            if all(trial.failed for trial in trials) and (len(trials) > 1 or latest.kind == "seeds" or not has_worked):
                run = self._setup.stored_run(trials[0])
                raise LaunchError(
                    f"every run of {family} in a round failed, such as {trials[0].run_id}: "
                    f"{run and self._study.status(run).cause}\nMend that and run the same command again, which tries "
                    "them anew, or leave it out of --models."
                )

    def _after_training(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            self._read_result(trial)
        if self._journal.rounds:
            self._refuse_a_failing_family(self._journal.rounds[-1])
        if self._setup.question.is_timed:
            self._setup.learn_speed(self._study)

    def _catch_up(self) -> None:
        """Train what the journal has and the study lacks: runs that were interrupted, lost, or failed last time."""
        lacking = []
        for trial in self._journal.trials:
            run = self._setup.stored_run(trial)
            status = self._study.status(run) if run else Status()
            if run and status.state == "failed":
                self._study.set_status(run, Status("interrupted", status.step))
            if status.state in ("finished", "diverged"):
                self._read_result(trial)
            else:
                lacking.append(trial)
        if lacking:
            self._journal.setup_seconds += self._clock.lap()
            self._train(self._resolve(lacking))
        self._after_training(lacking)

    def _restore_models(self, answer: Answer) -> bool:
        """Train again the answer's models whose weights `scaling clean` has deleted, and tell if there were any."""
        cleaned = {Path(finding.model).name: Path(finding.model) for finding in answer.answers}
        cleaned = {name: folder for name, folder in cleaned.items() if not has_weights(folder)}
        for folder in cleaned.values():
            (folder / CLEANED).unlink(missing_ok=True)
        if cleaned:
            self._train(self._resolve([trial for trial in self._journal.trials if trial.run_id in cleaned]))
        return bool(cleaned)

    def _search(self) -> Answer:
        setup = self._setup
        rounds = self._journal.rounds
        self._catch_up()
        setup.take_up(self._study)
        for line in (*setup.notes(), *(f"warning: {caution}" for caution in setup.cautions)):
            self._tell(line)
        # A call that trains nothing leaves the journal as it is.
        unbooked = self._clock.running
        while chosen := setup.next_round(self._spend, self._spend - self._spent):
            runs = self._resolve(chosen.trials)
            for trial, run in zip(chosen.trials, runs, strict=True):
                trial.had = self._study.result(run) is not None
            count = "1 run" if len(runs) == 1 else f"{len(runs)} runs"
            self._tell(f"Round {len(rounds) + 1}: {count} {setup.purpose(chosen)}. {self._standing()}")
            chosen.seconds = self._clock.lap() - unbooked
            self._journal.setup_seconds += unbooked
            unbooked = 0
            rounds.append(chosen)
            self._save()
            show_progress(setup, self._standing())
            self._train(runs)
            self._after_training(chosen.trials)
        answer = setup.conclude(self._trained_now)
        return setup.conclude(self._trained_now) if self._restore_models(answer) else answer

    def run(self) -> Answer:
        setup = self._setup
        for line in setup.runs.resolve.readings.values():
            self._tell(line)
        setup.settle(self._spend - (self._clock.running if self._is_timed else 0))
        self._study = Study.create(setup.out)
        with claim(setup.folder) as is_alone:
            if not is_alone:
                raise InputError(f"another process is asking this question in {setup.out}. Wait until it has ended.")
            return self._search()
