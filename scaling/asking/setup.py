"""A question about families: its entrants, the places that it is asked at, and the search among them."""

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
    """A question about families. `prepare` makes its `search`."""

    def __init__(self, runs: Runs, out: Path) -> None:
        super().__init__(runs, out)
        self.entrants = entrants_of(runs, self.score, self.latency)
        self.open_journal([entrant.identity for entrant in self.entrants])

    def prepare(self, spend: float) -> None:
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
        if question.is_timed and not journal.rounds and goals[-1].budget > budgets[0]:
            # The largest budget's seeds take most of the time set aside, and small runs say little about their speed.
            ladder.time_recipes(goals[-1].budget)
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
            overrun=_OVERRUN_SHARE * question.spend if question.spend_unit == "seconds" else 0,
            round_size=max(ROUND_SIZE, math.ceil(self.runs.workers / len(self.entrants))),
        )

    def budget_words(self, budget: float) -> str:
        return with_unit(budget, COSTS[self.question.budget_unit])

    def read_evidence(self, study: Study) -> None:
        journal_ids = {trial.run_id for trial in self.journal.trials}
        self.search.evidence = list(other_runs(study, journal_ids, self.entrants, self.search.places, self.score))

    def learn_speed(self, study: Study) -> None:
        runs = self.runs
        latest = self.journal.rounds[-_LATEST_ROUNDS:]
        trained = [[run for t in each.trials if not t.had and (run := self.stored_run(t))] for each in latest]
        runs.learn_timings(study, [run for of_round in trained for run in of_round])
        taken = sum(each.seconds for each in latest) + USUAL_SLOWDOWN * _GUESS_SECONDS
        runs.slowdown = taken / (sum(map(runs.wall_seconds, trained)) + _GUESS_SECONDS)

    def next_round(self, spend: float, left: float) -> Round | None:
        return self.search.next_round(spend, left)

    def purpose(self, chosen: Round) -> str:
        if chosen.kind == "seeds":
            return "with fresh seeds"
        return f"to search at {self.budget_words(chosen.trials[0].place.budget)}"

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
