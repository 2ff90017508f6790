"""A question with its data opened, its entrants known and its places settled: all that comes before training."""

from collections.abc import Sequence
from pathlib import Path

from scaling.asking.entrants import entrants_of
from scaling.asking.evidence import check_journal
from scaling.asking.ladder import Ladder
from scaling.asking.question import as_typed
from scaling.asking.runs import Runs
from scaling.asking.score import Score
from scaling.asking.search import FIRST_SEEDS, ROUND_SIZE, Search
from scaling.errors import LaunchError, listed, located
from scaling.laws.caution import Caution
from scaling.laws.compare import whole_comparison
from scaling.laws.comparison import Comparison
from scaling.laws.contest import Contest
from scaling.laws.decision import Searched
from scaling.models.latency import latency_seconds
from scaling.study.answers import JOURNAL
from scaling.study.damage import read_run
from scaling.study.folder import Study, is_study
from scaling.study.journal import Journal, Place, Trial
from scaling.study.run import SEARCH_LABEL, Run
from scaling.study.units import subset_size
from scaling.tables.columns import COSTS, with_unit
from scaling.tables.metric import Metric
from scaling.tables.study_input import study_results
from scaling.tables.table import Table
from scaling.train.devices import default_device


class Setup:
    """Call `settle` once, for the `search`."""

    def __init__(self, runs: Runs, out: Path) -> None:
        question = self.question = runs.question
        self.runs = runs
        self.out = out
        with located("--subset"):
            self.subsets = sorted({subset_size(subset, len(runs.source.train)) for subset in question.subsets})
        self.score = Score.of(question.metric, runs.source)
        self.tolerance = self.score.usual_tolerance if question.tolerance is None else question.tolerance
        self.entrants = entrants_of(runs, self.score, self._latency)
        identities = [entrant.identity for entrant in self.entrants]
        name = question.folder_name(runs.source.fingerprint, self.subsets, identities, self.score.name)
        self.folder = out / "asks" / name
        self.journal = Journal.read(self.folder / JOURNAL)
        self.cautions = self._about_changed_data()

    def _latency(self, run: Run) -> float:
        """It is measured once and kept, so that a restart allows the same models."""
        key = run.architecture.model_dump_json(exclude_defaults=True, exclude={"factory": {"files"}})
        if key not in self.journal.latencies:
            self.journal.latencies[key] = latency_seconds(run.architecture, default_device())
        return self.journal.latencies[key]

    def _about_changed_data(self) -> list[Caution]:
        earlier = Study(self.out).runs() if is_study(self.out) and not self.journal.rounds else ()
        fingerprints = {run.data_fingerprint for run in earlier if run.config.data == self.runs.common["data"]}
        has_changed = fingerprints and self.runs.source.fingerprint not in fingerprints
        return [Caution("data changed", {"data": self.runs.source.name})] if has_changed else []

    def settle(self, spend: float) -> None:
        """Choose the places, for what there is to `spend` on training."""
        question = self.question
        journal = self.journal
        check_journal(journal.trials, self.entrants, self.folder / JOURNAL)
        ladder = Ladder(self.entrants, self.runs, self.subsets)
        if not question.budgets and not journal.rounds:
            journal.budget = ladder.choose_budget(spend)
        elif question.is_timed and not journal.rounds:
            ladder.time_recipes(question.budgets[0])
        budgets = question.budgets or (journal.budget or 0,)
        reached = max((max(budgets[0], trial.place.budget) for trial in journal.trials), default=0)
        goals, left_out = ladder.goals(budgets, spend, reached)
        for budget, needed in left_out.items():
            figures = {"budget": self.budget_words(budget), "spend": as_typed(needed, question.spend_unit)}
            self.cautions.append(Caution("budget left out", figures))
        self.search = Search(
            entrants=self.entrants,
            goals=goals,
            scout=ladder.scout(budgets[0]),
            tolerance=self.tolerance * self.score.units_a_point,
            price=self.runs.price,
            judge=self.judge,
            val_images=self.score.effective_images(self.runs.source, self.runs.held_out_images("val")),
            rounds=journal.rounds,
            # Time that was set aside cannot be saved for later, as FLOPs can.
            first_seeds=2 * FIRST_SEEDS if question.spend_unit == "seconds" else FIRST_SEEDS,
            round_size=max(ROUND_SIZE, -(-self.runs.workers // len(self.entrants))),
        )

    def budget_words(self, budget: float) -> str:
        return with_unit(budget, COSTS[self.question.budget_unit])

    def stored_run(self, trial: Trial) -> Run | None:
        run = read_run(self.out / "runs" / trial.run_id) if trial.run_id else None
        return run if run and run.id == trial.run_id else None

    def table(self, trials: Sequence[Trial]) -> Table:
        table = study_results(self.out, filter(None, map(self.stored_run, trials)))
        if table.rows.empty:
            raise LaunchError(f"none of the chosen settings trained to its end. `scaling status {self.out}` says why.")
        families = table.rows["run_id"].map({trial.run_id: trial.family for trial in trials})
        # A pretrained model may be set against others from scratch, if the user asks for both.
        return table.with_rows(table.rows.drop(columns="stage").assign(sweep=SEARCH_LABEL, family=families))

    def judge(self, trials: Sequence[Trial], goal: Place, searched: Searched | None) -> Comparison:
        table = self.table(trials)
        contest = Contest(table, Metric.of(table, self.score.column("test")), self.question.budget_unit)
        return whole_comparison(contest, goal.budget, self.tolerance, searched)

    @property
    def recipe_words(self) -> str:
        fixed = self.question.fixed
        name = f"the recipe {fixed['recipe']}" if "recipe" in fixed else "each family's own recipe"
        changes = [f"{key}={value}" for key, value in fixed.items() if key != "recipe"]
        return f"{name}, with {listed(changes, 'and')}" if changes else name

    def notes(self) -> list[str]:
        question = self.question
        notes = []
        if not question.budgets:
            budget = self.budget_words(self.search.goals[0].budget)
            notes.append(f"The budget of {budget} for a model was chosen from the first spend. --budget sets another.")
        if self.score.is_lopsided and not question.metric:
            notes.append("The classes are lopsided, so the score is balanced accuracy. --metric sets another.")
        if self.search.evidence:
            notes.append(
                f"{len(self.search.evidence)} runs that the study had already count as evidence, and cost nothing."
            )
        if pretrained := [entrant.sample.config.model for entrant in self.entrants if entrant.sample.start]:
            notes.append(f"The cost of pre-training {listed(pretrained, 'and')} is not counted.")
        if question.max_latency:
            notes.append(
                f"Only models that take at most {1000 * question.max_latency:g} ms for an image here are tried."
            )
        return notes
