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
    """`conclude` writes the answer, given the runs trained now. A spend in time keeps `report_seconds` for that."""

    def __init__(
        self,
        asked: Asked,
        conclude: Callable[[int], Answer],
        launcher: Launcher,
        clock: Clock,
        report_seconds: float,
        tell: Callable[[str], None],
    ) -> None:
        self._conclude = conclude
        self._asked = asked
        self._launcher = launcher
        self._clock = clock
        self._tell = tell
        self._journal = asked.journal
        self._is_timed = asked.question.spend_unit == "seconds"
        self._spend = asked.question.spend - (report_seconds if self._is_timed else 0)
        self._trained_now = 0

    @property
    def _spent(self) -> float:
        if self._is_timed:
            return self._journal.seconds + self._clock.running
        return sum(trial.flops for trial in self._journal.trials if not trial.had)

    def _save(self) -> None:
        self._journal.write(self._asked.folder / JOURNAL)

    def _resolve(self, trials: Sequence[Trial]) -> list[Run]:
        """Runs are trained from the user's own command and the journal's checked settings, never from stored ones."""
        runs = self._asked.runs.exact([self._asked.runs.keys(trial) for trial in trials])
        for trial, run in zip(trials, runs, strict=True):
            trial.run_id = run.id
        self._study.register(runs)
        return runs

    def _standing(self) -> str:
        """Say how much of the spend is gone, and each family's best validation score at the highest place so far."""
        asked = self._asked
        write = format_duration if self._is_timed else lambda flops: f"{format_flops(flops)} FLOPs"
        words = f"Spent {write(self._spent)} of {write(asked.question.spend)}."
        searched = (trial for each in self._journal.rounds if each.kind == "search" for trial in each.trials)
        scored = [trial for trial in searched if math.isfinite(trial.score)]
        highest = max((trial.place for trial in scored), default=None)
        bests = {t.family: t.score for t in sorted(scored, key=lambda trial: trial.score) if t.place == highest}
        ranked = sorted(bests, key=lambda family: -bests[family])
        scores = ", ".join(
            f"{family_name(name)} {asked.score.write(asked.score.sign * bests[name])}" for name in ranked
        )
        return f"{words} Best on validation data: {scores}." if scores else words

    def _read_result(self, trial: Trial) -> None:
        score = self._asked.score
        if run := self._asked.stored_run(trial):
            status, result, _ = self._study.examine(run)
            trial.score = score.sign * result["metrics"].get(score.column("val"), math.nan) if result else math.nan
            trial.failed = status.state == "failed"
            if result:
                trial.flops = run.train_flops
            else:
                trial.flops = 0 if trial.failed else status.step * run.step_flops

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
                run = self._asked.stored_run(trials[0])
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
        if self._asked.question.is_timed:
            self._asked.learn_speed(self._study)

    def _catch_up(self) -> None:
        """Train what the journal has and the study lacks: runs that were interrupted, lost, or failed last time."""
        lacking = []
        for trial in self._journal.trials:
            run = self._asked.stored_run(trial)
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
        asked = self._asked
        rounds = self._journal.rounds
        self._catch_up()
        asked.take_up(self._study)
        for line in (*asked.notes(), *(f"warning: {caution}" for caution in asked.cautions)):
            self._tell(line)
        # A call that trains nothing leaves the journal as it is.
        unbooked = self._clock.running
        while chosen := asked.next_round(self._spend, self._spend - self._spent):
            runs = self._resolve(chosen.trials)
            for trial, run in zip(chosen.trials, runs, strict=True):
                trial.had = self._study.result(run) is not None
            count = "1 run" if len(runs) == 1 else f"{len(runs)} runs"
            self._tell(f"Round {len(rounds) + 1}: {count} {asked.purpose(chosen)}. {self._standing()}")
            chosen.seconds = self._clock.lap() - unbooked
            self._journal.setup_seconds += unbooked
            unbooked = 0
            rounds.append(chosen)
            self._save()
            show_progress(asked, self._standing())
            self._train(runs)
            self._after_training(chosen.trials)
        answer = self._conclude(self._trained_now)
        return self._conclude(self._trained_now) if self._restore_models(answer) else answer

    def run(self) -> Answer:
        asked = self._asked
        for line in asked.runs.resolve.readings.values():
            self._tell(line)
        asked.settle(self._spend - (self._clock.running if self._is_timed else 0))
        self._study = Study.create(asked.out)
        with claim(asked.folder) as is_alone:
            if not is_alone:
                raise InputError(f"another process is asking this question in {asked.out}. Wait until it has ended.")
            return self._search()
