"""Choosing the budgets that a search trains at.

A place is a budget and a subset size. The goals are the places that the answer reports on, and the scout is a cheaper
place where the search starts.
"""

from bisect import bisect_right
from collections.abc import Sequence

from scaling.asking.entrants import FEWEST_STEPS, Entrant
from scaling.asking.question import YEAR_SECONDS, Question, as_typed
from scaling.asking.runs import Runs
from scaling.asking.seeds import fresh_seeds
from scaling.errors import BudgetTooSmall, InputError
from scaling.study.journal import Place, Trial
from scaling.study.units import format_duration

# The budgets that may be chosen, in FLOPs: 1e6, 1.5e6, 2e6 and so on.
_ROUND_BUDGETS = [float(f"{digit}e{power}") for power in range(6, 27) for digit in (1, 1.5, 2, 3, 5, 7)]
_BUDGETS_PER_DECADE = 6
# Without --budget, one is chosen so that the spend buys this many models per family, and fewer for each further subset.
# A spend in time buys fewer and larger models, since a small run uses its time far less efficiently.
_MODELS_PER_FAMILY = {"flops": 16, "seconds": 6}
_FOR_A_FURTHER_SUBSET = 5 / 8
# Under a spend in time, the budget is raised from this one for as long as the spend affords it.
_FIRST_TIMED_BUDGET = 1e8
# Recipes are timed again, up to three times in all, if the chosen budget is over ten times off the one that was timed.
_MOST_TIMINGS = 3
_TIMING_RANGE = 10
# A refusal suggests this multiple of the least time that it estimates would do.
_TIME_MARGIN = 1.3
# A run of fewer steps says little about a longer one.
_USEFUL_STEPS = 40
# The scout's budget is the first of these shares of the lowest budget that buys `_USEFUL_STEPS`.
_SCOUT_SHARES = (1 / 8, 1 / 4)
# Upper bounds on training FLOPs per second.
_PEAK_CORE_SPEED = 2e11
_PEAK_GPU_SPEED = 2e15


def refuse_endless(question: Question, on_gpu: bool, devices: int) -> None:
    """Refuse FLOPs that this hardware could not train in a year, even at its peak."""
    flag, amount, unit = "--spend", question.spend, question.spend_unit
    if question.budgets:
        flag, amount, unit = "--budget", question.budgets[0], question.budget_unit
    seconds = amount / devices / (_PEAK_GPU_SPEED if on_gpu else _PEAK_CORE_SPEED)
    if unit == "flops" and seconds > YEAR_SECONDS:
        raise InputError(
            f'{flag} "{as_typed(amount, unit)}" would take this hardware over {format_duration(seconds)}. Lower it, or '
            "price it for other hardware with --dry-run --hardware 8xH100."
        )


class Ladder:
    """Chooses budgets by what the entrants' recipes would cost there, and whether they would train at all."""

    def __init__(self, entrants: Sequence[Entrant], runs: Runs, subsets: Sequence[int]) -> None:
        self._entrants = entrants
        self._runs = runs
        self._subsets = subsets
        self._question = runs.question

    def _recipe(self, entrant: Entrant, place: Place, fewest_steps: int) -> Trial | None:
        try:
            trial = entrant.trial(entrant.starts(place)[0], place)
        except BudgetTooSmall:
            return None
        return trial if trial and self._runs.run_of(trial).steps >= fewest_steps else None

    def _recipes(self, budget: float, subsets: Sequence[int], fewest_steps: int = FEWEST_STEPS) -> list[Trial]:
        """Return every family's recipe on some subsets, or nothing if the budget is too small for one."""
        trials = []
        for subset in subsets:
            for entrant in self._entrants:
                if not (trial := self._recipe(entrant, Place(budget, subset), fewest_steps)):
                    return []
                trials.append(trial)
        return trials

    def _price(self, recipes: Sequence[Trial], seeds: int) -> float:
        return self._runs.price([seed for recipe in recipes for seed in fresh_seeds(recipe, range(seeds))])

    def time_recipes(self, budget: float) -> None:
        recipes = self._recipes(budget, self._subsets[-1:])
        self._runs.time([self._runs.run_of(trial) for trial in recipes])

    def _index_within_time(self, models: int, seconds: float) -> int:
        """Return the index of the largest round budget at which each family trains `models` in some seconds."""

        def fits(index: int) -> bool:
            if index >= len(_ROUND_BUDGETS):
                return False
            return self._price(self._recipes(_ROUND_BUDGETS[index], self._subsets[-1:]), models) <= seconds

        index = _ROUND_BUDGETS.index(_FIRST_TIMED_BUDGET)
        while fits(index + _BUDGETS_PER_DECADE):
            index += _BUDGETS_PER_DECADE
        # These strides reach any of the five budgets before the next decade.
        for stride in (3, 1, 1):
            if fits(index + stride):
                index += stride
        return index

    def _affordable_budget(self, spend: float) -> float:
        """Return the budget that suits a spend, raised if need be until every recipe takes `_USEFUL_STEPS`."""
        subsets = 1 + _FOR_A_FURTHER_SUBSET * (len(self._subsets) - 1)
        models = round(_MODELS_PER_FAMILY[self._question.spend_unit] * subsets)
        if self._question.spend_is_time:
            index = self._index_within_time(models, spend)
        else:
            index = max(0, bisect_right(_ROUND_BUDGETS, spend / models / len(self._entrants)) - 1)
        return next(budget for budget in _ROUND_BUDGETS[index:] if self._recipes(budget, self._subsets, _USEFUL_STEPS))

    def choose_budget(self, spend: float) -> float:
        """Return a round budget, small enough that `spend` pays for a search. A spend in time needs timings first."""
        budget = self._affordable_budget(spend)
        if not self._question.spend_is_time:
            return budget
        for _ in range(_MOST_TIMINGS):
            timed_budget = budget
            self.time_recipes(timed_budget)
            budget = self._affordable_budget(spend)
            if 1 / _TIMING_RANGE <= budget / timed_budget <= _TIMING_RANGE:
                break
        return budget

    def _refuse_tiny(self, budget: float) -> None:
        unit = self._question.budget_unit
        for entrant in self._entrants:
            if not all(self._recipe(entrant, Place(budget, subset), FEWEST_STEPS) for subset in self._subsets):
                doubled = (budget * 2**times for times in range(1, 99))
                enough = next(larger for larger in doubled if self._recipes(larger, self._subsets))
                raise InputError(
                    f'--budget "{as_typed(budget, unit)}" is too small to train {entrant.name} at all. '
                    f'Give --budget "{as_typed(enough, unit)}" or more.'
                )

    def goals(
        self, budgets: Sequence[float], spend: float, keep_up_to: float
    ) -> tuple[list[Place], dict[float, float]]:
        """Return the goals, and the --spend that each budget left out would need.

        `spend` is the part of --spend that is open to training. Budgets up to `keep_up_to` are kept whatever it is.
        """
        self._refuse_tiny(budgets[0])
        unit = self._question.spend_unit
        kept = []
        left_out = {}
        recipes = []
        for budget in budgets:
            recipes += self._recipes(budget, self._subsets)
            # The lowest budget needs one seed of each recipe. A further one must leave two for all, for intervals.
            needed = self._price(recipes, seeds=1 if budget == budgets[0] else 2)
            if budget <= keep_up_to or needed <= spend:
                kept.append(budget)
            else:
                left_out[budget] = needed + self._question.spend - spend
        if not kept:
            enough = left_out[budgets[0]] * (_TIME_MARGIN if self._question.spend_is_time else 1)
            way_out = " Or lower --budget." if self._question.budgets else ""
            raise InputError(
                f'--spend "{as_typed(self._question.spend, unit)}" is too small to train each family once. The least '
                f'that would do is --spend "{as_typed(enough, unit)}", and a search takes ten times that.{way_out}'
            )
        return [Place(budget, subset) for budget in kept for subset in self._subsets], left_out

    def scout(self, lowest_budget: float) -> Place | None:
        """Return a cheap place for first tries, if every family can train there."""
        budgets = (lowest_budget * share for share in _SCOUT_SHARES)
        budget = next((budget for budget in budgets if self._recipes(budget, self._subsets[-1:], _USEFUL_STEPS)), None)
        return Place(budget, self._subsets[-1]) if budget else None
