"""A question about families: the models that are compared (its entrants), its budgets, and the search among them."""

import math
from collections.abc import Sequence
from pathlib import Path

from scaling.asking.asked import Asked
from scaling.asking.entrants import entrants_of
from scaling.asking.evidence import check_journal, other_runs
from scaling.asking.ladder import Ladder
from scaling.asking.question import as_typed
from scaling.asking.runs import USUAL_SLOWDOWN, Runs
from scaling.asking.search import FIRST_SEEDS, ROUND_SIZE, Search
from scaling.errors import listed
from scaling.stats.caution import Caution
from scaling.stats.compare import whole_comparison
from scaling.stats.comparison import Comparison
from scaling.stats.contest import Contest
from scaling.stats.decision import Searched
from scaling.study.answers import JOURNAL
from scaling.study.folder import Study
from scaling.study.journal import Place, Round, Trial
from scaling.tables.columns import COSTS, with_unit
from scaling.tables.metric import Metric

# The slowdown is measured on the latest rounds, mixed with `USUAL_SLOWDOWN` at a weight of `_GUESS_SECONDS`.
_LATEST_ROUNDS = 2
_GUESS_SECONDS = 2
# A round can take longer than its forecast. Ending this much late is better than having no interval.
_OVERRUN_SHARE = 0.06


class Setup(Asked):
    """A question about families. `plan_search` makes its `search`."""

    def __init__(self, runs: Runs, out: Path) -> None:
        super().__init__(runs, out)
        self.entrants = entrants_of(runs, self.score, self.latency)
        self.open_journal([entrant.identity for entrant in self.entrants])

    def check_journal(self) -> None:
        check_journal(self.journal.trials, self.entrants, self.folder / JOURNAL)

    def _settle_goals(self, ladder: Ladder, spend: float) -> list[Place]:
        """Return the budgets and subsets to report on. A new question has its recipes timed, if time is counted."""
        question = self.question
        journal = self.journal
        needs_timings = question.is_timed and not journal.rounds
        if not question.budgets and not journal.rounds:
            journal.budget = ladder.choose_budget(spend)
        elif needs_timings:
            ladder.time_recipes(question.budgets[0])
        budgets = question.budgets or (journal.budget or 0,)
        # A question that has begun keeps its lowest budget and any that it has trained at, whatever the spend is now.
        keep_up_to = max((max(budgets[0], trial.place.budget) for trial in journal.trials), default=0)
        goals, needed_spends = ladder.goals(budgets, spend, keep_up_to)
        if needs_timings and goals[-1].budget > budgets[0]:
            # The largest budget's seeds take most of the time set aside, and small runs say little about their speed.
            ladder.time_recipes(goals[-1].budget)
        for budget, needed_spend in needed_spends.items():
            figures = {"budget": self.budget_words(budget), "spend": as_typed(needed_spend, question.spend_unit)}
            self.cautions.append(Caution("budget left out", figures))
        return goals

    def plan_search(self, spend: float) -> None:
        question = self.question
        ladder = Ladder(self.entrants, self.runs, self.subsets)
        goals = self._settle_goals(ladder, spend)
        lowest_budget = question.budgets[0] if question.budgets else goals[0].budget
        self.search = Search(
            entrants=self.entrants,
            goals=goals,
            scout=ladder.scout(lowest_budget),
            tolerance=self.tolerance * self.score.units_per_point,
            price=self.runs.price,
            judge=self.judge,
            val_images=self.score.effective_images(self.runs.source, self.runs.held_out_images("val")),
            rounds=self.journal.rounds,
            # Time that was set aside cannot be saved for later, as FLOPs can.
            first_seeds=2 * FIRST_SEEDS if question.spend_is_time else FIRST_SEEDS,
            overrun=_OVERRUN_SHARE * question.spend if question.spend_is_time else 0,
            round_size=max(ROUND_SIZE, math.ceil(self.runs.workers / len(self.entrants))),
        )

    def budget_words(self, budget: float) -> str:
        return with_unit(budget, COSTS[self.question.budget_unit])

    def load_earlier_work(self, study: Study) -> None:
        journal_ids = {trial.run_id for trial in self.journal.trials}
        self.search.evidence = list(other_runs(study, journal_ids, self.entrants, self.search.places, self.score))

    def learn_speed(self, study: Study) -> None:
        runs = self.runs
        latest_rounds = self.journal.rounds[-_LATEST_ROUNDS:]
        runs_by_round = [
            [run for trial in round_.trials if not trial.had and (run := self.stored_run(trial))]
            for round_ in latest_rounds
        ]
        runs.learn_timings(study, [run for of_round in runs_by_round for run in of_round])
        actual_seconds = sum(round_.seconds for round_ in latest_rounds) + USUAL_SLOWDOWN * _GUESS_SECONDS
        predicted_seconds = sum(map(runs.wall_seconds, runs_by_round)) + _GUESS_SECONDS
        runs.slowdown = actual_seconds / predicted_seconds

    def next_round(self, spend: float, remaining_spend: float) -> Round | None:
        return self.search.next_round(spend, remaining_spend)

    def purpose(self, round_: Round) -> str:
        if round_.kind == "seeds":
            return "with fresh seeds"
        return f"to search at {self.budget_words(round_.trials[0].place.budget)}"

    def contest(self, trials: Sequence[Trial]) -> Contest:
        table = self.table(trials)
        return Contest(table, Metric.of(table, self.score.column("test")), self.question.budget_unit)

    def judge(self, trials: Sequence[Trial], goal: Place, searched: Searched | None) -> Comparison:
        return whole_comparison(self.contest(trials), goal.budget, self.tolerance, searched)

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
            notes.append(f"The budget of {budget} for a model was chosen to suit --spend. --budget sets another.")
        notes += super().notes()
        if self.search.evidence:
            notes.append(
                f"{len(self.search.evidence)} runs that the study had already count as evidence, and cost nothing."
            )
        if pretrained := [entrant.sample.config.model for entrant in self.entrants if entrant.sample.start]:
            notes.append(f"The cost of pre-training {listed(pretrained, 'and')} is not counted.")
        return notes
