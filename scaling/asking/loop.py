"""The loop of `ask`: choose a round, write it in the journal, train it, and read its scores."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from scaling.asking.answer import Answer
from scaling.asking.asked import Asked
from scaling.asking.watching import show_progress
from scaling.errors import InputError, LaunchError, counted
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
    def since_lap(self) -> float:
        return time.monotonic() - self._last

    def lap(self) -> float:
        seconds = self.since_lap
        self._last += seconds
        return seconds


class Loop:
    """Trains round after round until the question has no more to ask for, and then concludes.

    `conclude` writes the answer, given the number of runs that this command trained. If the spend (what the whole
    search may cost) is a time, `report_seconds` of it are set aside for that. `tell` shows the user a line.
    """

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
        self._spend_is_time = asked.question.spend_is_time
        self._training_spend = asked.question.spend - (report_seconds if self._spend_is_time else 0)
        self._runs_trained = 0

    @property
    def _spent(self) -> float:
        if self._spend_is_time:
            return self._journal.seconds + self._clock.since_lap
        return sum(trial.flops for trial in self._journal.trials if not trial.had)

    def _save(self) -> None:
        self._journal.write(self._asked.folder / JOURNAL)

    def _resolve(self, trials: Sequence[Trial]) -> list[Run]:
        """Return the trials' runs, registered in the study, and give each trial its run's id."""
        # Built from the user's command and the journal's checked settings, never from a run stored in the study.
        runs = self._asked.runs.exact([self._asked.runs.keys(trial) for trial in trials])
        for trial, run in zip(trials, runs, strict=True):
            trial.run_id = run.id
        self._study.register(runs)
        return runs

    def _format_spend(self, amount: float) -> str:
        return format_duration(amount) if self._spend_is_time else f"{format_flops(amount)} FLOPs"

    def _best_scores(self) -> dict[str, float]:
        """Return each family's best search score, at the largest budget (and then subset) that has a score."""
        search_rounds = [round_ for round_ in self._journal.rounds if round_.kind == "search"]
        scored = [trial for round_ in search_rounds for trial in round_.trials if math.isfinite(trial.score)]
        largest_place = max((trial.place for trial in scored), default=None)
        worst_first = sorted(scored, key=lambda trial: trial.score)
        # A family's last score, which is its best, overwrites the others.
        return {trial.family: trial.score for trial in worst_first if trial.place == largest_place}

    def _progress_line(self) -> str:
        """Say how much of the spend is gone, and rank the families by their best validation scores."""
        score = self._asked.score
        spent = f"Spent {self._format_spend(self._spent)} of {self._format_spend(self._asked.question.spend)}."
        best_scores = self._best_scores()
        ranked = sorted(best_scores, key=lambda family: -best_scores[family])
        ranking = ", ".join(f"{family_name(name)} {score.write(score.sign * best_scores[name])}" for name in ranked)
        return f"{spent} Best on validation data: {ranking}." if ranking else spent

    def _read_result(self, trial: Trial) -> None:
        """Fill in a trial's `score`, `failed` and `flops` from the study."""
        score = self._asked.score
        if run := self._asked.stored_run(trial):
            status, result, _ = self._study.examine(run)
            trial.failed = status.state == "failed"
            if result:
                trial.score = score.sign * result["metrics"].get(score.column("val"), math.nan)
                trial.flops = run.train_flops
            else:
                trial.score = math.nan
                trial.flops = 0 if trial.failed else status.step * run.step_flops

    def _train(self, runs: Sequence[Run]) -> None:
        waiting = {run.id: run for run in runs if self._study.status(run).state not in ENDED}
        launcher = replace(self._launcher, standing=self._progress_line())
        has_ended = not waiting or launcher.train(self._study, waiting.values()).ended
        self._runs_trained += len(waiting)
        if waiting and self._journal.rounds:
            self._journal.rounds[-1].seconds += self._clock.lap()
        self._save()
        if not has_ended:
            raise LaunchError("the search was stopped. Nothing is lost: run the same command again to continue.")

    def _refuse_a_failing_family(self, latest: Round) -> None:
        for family in dict.fromkeys(trial.family for trial in latest.trials):
            trials = [trial for trial in latest.trials if trial.family == family]
            has_worked = any(trial.family == family and not trial.failed for trial in self._journal.trials)
            # If the family has trained before, one failed search run may just have been too large.
            is_excused = has_worked and len(trials) == 1 and latest.kind != "seeds"
            if all(trial.failed for trial in trials) and not is_excused:
                run = self._asked.stored_run(trials[0])
                cause = self._study.status(run).cause if run else None
                raise LaunchError(
                    f"every run of {family} in a round failed, such as {trials[0].run_id}: {cause}\n"
                    "Mend that and run the same command again, which tries them anew, or leave it out of --models."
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
        folders_by_run_id = {Path(finding.model).name: Path(finding.model) for finding in answer.answers}
        cleaned = {run_id: folder for run_id, folder in folders_by_run_id.items() if not has_weights(folder)}
        for folder in cleaned.values():
            (folder / CLEANED).unlink(missing_ok=True)
        if cleaned:
            self._train(self._resolve([trial for trial in self._journal.trials if trial.run_id in cleaned]))
        return bool(cleaned)

    def _search(self) -> Answer:
        asked = self._asked
        rounds = self._journal.rounds
        self._catch_up()
        asked.load_earlier_work(self._study)
        for line in (*asked.notes(), *(f"warning: {caution}" for caution in asked.cautions)):
            self._tell(line)
        # Booked only with the first new round, so that a command that trains nothing leaves the journal as it is.
        unbooked_setup_seconds = self._clock.since_lap
        while round_ := asked.next_round(self._training_spend, self._training_spend - self._spent):
            runs = self._resolve(round_.trials)
            for trial, run in zip(round_.trials, runs, strict=True):
                trial.had = self._study.result(run) is not None
            count = counted(len(runs), "run")
            self._tell(f"Round {len(rounds) + 1}: {count} {asked.purpose(round_)}. {self._progress_line()}")
            round_.seconds = self._clock.lap() - unbooked_setup_seconds
            self._journal.setup_seconds += unbooked_setup_seconds
            unbooked_setup_seconds = 0
            rounds.append(round_)
            self._save()
            show_progress(asked, self._progress_line())
            self._train(runs)
            self._after_training(round_.trials)
        answer = self._conclude(self._runs_trained)
        if self._restore_models(answer):
            answer = self._conclude(self._runs_trained)
        return answer

    def run(self) -> Answer:
        asked = self._asked
        for line in asked.runs.resolve.readings.values():
            self._tell(line)
        asked.check_journal()
        asked.plan_search(self._training_spend - (self._clock.since_lap if self._spend_is_time else 0))
        self._study = Study.create(asked.out)
        with claim(asked.folder) as has_claim:
            if not has_claim:
                raise InputError(f"another process is asking this question in {asked.out}. Wait until it has ended.")
            return self._search()
