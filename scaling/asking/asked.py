"""What the loop needs of a question, whether it is about families from scratch or about pretrained backbones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from scaling.asking.runs import Runs
from scaling.asking.score import Score
from scaling.errors import LaunchError, located
from scaling.models.latency import latency_seconds
from scaling.stats.caution import Caution
from scaling.study.answers import JOURNAL
from scaling.study.damage import read_run
from scaling.study.folder import Study, is_study
from scaling.study.journal import Journal, Round, Trial
from scaling.study.run import SEARCH_LABEL, Run
from scaling.study.units import subset_size
from scaling.tables.study_input import study_results
from scaling.tables.table import Table
from scaling.train.devices import default_device


class Asked(ABC):
    """A question with its data opened.

    The loop calls `check_journal`, `plan_search` and `load_earlier_work` once each, and then `next_round` repeatedly.
    """

    def __init__(self, runs: Runs, out: Path) -> None:
        question = self.question = runs.question
        self.runs = runs
        self.out = out
        with located("--subset"):
            self.subsets = sorted({subset_size(subset, len(runs.source.train)) for subset in question.subsets})
        self.score = Score.of(question.metric, runs.source)
        self.tolerance = self.score.default_tolerance if question.tolerance is None else question.tolerance

    def open_journal(self, compared: Sequence[str]) -> None:
        """Find the question's folder and read its journal. `compared` has the identity of each model compared."""
        name = self.question.folder_name(self.runs.source.fingerprint, self.subsets, compared, self.score.name)
        self.folder = self.out / "asks" / name
        self.journal = Journal.read(self.folder / JOURNAL)
        self.cautions = self._about_changed_data()

    def _about_changed_data(self) -> list[Caution]:
        earlier = Study(self.out).runs() if is_study(self.out) and not self.journal.rounds else ()
        fingerprints = {run.data_fingerprint for run in earlier if run.config.data == self.runs.common["data"]}
        has_changed = fingerprints and self.runs.source.fingerprint not in fingerprints
        return [Caution("data changed", {"data": self.runs.source.name})] if has_changed else []

    def latency(self, run: Run) -> float:
        """Return a network's seconds per image. The journal keeps it, so that a restart allows the same models."""
        key = run.architecture.model_dump_json(exclude_defaults=True, exclude={"factory": {"files"}})
        if key not in self.journal.latencies:
            self.journal.latencies[key] = latency_seconds(run.architecture, default_device())
        return self.journal.latencies[key]

    @property
    def scored_trials(self) -> list[Trial]:
        """The journal's trials, without those that only timed a backbone."""
        return [trial for round_ in self.journal.rounds if round_.kind != "timing" for trial in round_.trials]

    def run_folder(self, run_id: str) -> Path:
        return self.out / "runs" / run_id

    def stored_run(self, trial: Trial) -> Run | None:
        run = read_run(self.run_folder(trial.run_id)) if trial.run_id else None
        return run if run and run.id == trial.run_id else None

    def table(self, trials: Sequence[Trial]) -> Table:
        table = study_results(self.out, filter(None, map(self.stored_run, trials)))
        if table.rows.empty:
            raise LaunchError(f"none of the chosen settings trained to its end. `scaling status {self.out}` says why.")
        families = table.rows["run_id"].map({trial.run_id: trial.family for trial in trials})
        # Without `stage`, a pretrained model is ranked with those from scratch, if the user asks for both.
        return table.with_rows(table.rows.drop(columns="stage").assign(sweep=SEARCH_LABEL, family=families))

    def notes(self) -> list[str]:
        """Return sentences that tell the user what was chosen for them."""
        notes = []
        if self.score.is_lopsided and not self.question.metric:
            notes.append("The classes are lopsided, so the score is balanced accuracy. --metric sets another.")
        if limit := self.question.max_latency:
            notes.append(f"Only models that take at most {1000 * limit:g} ms for an image here are tried.")
        return notes

    @abstractmethod
    def check_journal(self) -> None:
        """Refuse a journal whose trials this command could not have chosen."""

    @abstractmethod
    def plan_search(self, spend: float) -> None:
        """Settle what holds for all rounds, which may take timing runs. Refuse a `spend` that buys too little."""

    @abstractmethod
    def load_earlier_work(self, study: Study) -> None:
        """Bring this object up to date with what was trained before. The journal's trials have their scores by now."""

    @abstractmethod
    def learn_speed(self, study: Study) -> None:
        """Update the estimate of training speed from the latest rounds."""

    @abstractmethod
    def next_round(self, spend: float, remaining_spend: float) -> Round | None:
        """Return the runs to train next, or None when the remaining spend buys nothing more of use."""

    @abstractmethod
    def budget_words(self, budget: float) -> str:
        """Write a place's budget with its unit."""

    @abstractmethod
    def purpose(self, round_: Round) -> str:
        """Return the words that follow "4 runs" in a round's progress line, such as "with fresh seeds"."""
