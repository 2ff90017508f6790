"""The next round of a search: a function of the question, the trials so far and what remains of the spend.

The search climbs the budgets from the cheapest, and then tests its picks with fresh seeds. It starts at the scout, a
place cheaper than any goal. An allowance is the part of the spend that is still open to search runs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from scaling.asking.proposals import proposals
from scaling.asking.seeds import Verdict, fresh_seeds
from scaling.asking.tuning import Tuning
from scaling.stats.comparison import Comparison
from scaling.stats.decision import Searched
from scaling.study.journal import Place, Round, Trial

if TYPE_CHECKING:
    from scaling.asking.entrants import Entrant

# Runs for each family in a round: few enough to learn between rounds, and enough to keep the workers busy.
ROUND_SIZE = 4
# This share of the spend is set aside for fresh seeds, and at least the two per pick that an interval needs.
_SHARE_FOR_SEEDS = 0.2
_FEWEST_SEEDS = 2
# A pick starts with up to `FIRST_SEEDS`. While the verdict is undecided they are doubled, up to `MOST_SEEDS`.
FIRST_SEEDS = 4
MOST_SEEDS = 32
# Each look at the test scores makes the verdict stricter, so seeds are added only if they grow by this factor.
_LEAST_SEED_GROWTH = 1.25
# A budget's share of the search grows as its price to this power: a tenth of the price gets four times the runs.
_SHARE_POWER = 0.4
# One run would be the recipe alone, which chooses nothing. So a share of this many runs is rounded up to two, and a
# smaller one down to none.
_ROUNDS_UP_TO_TWO = 1.3
# Past so many runs at a place, only a family that is not tuned goes on.
_ENOUGH_RUNS = 30
# The chooser's runs may cost up to this many times the recipe's. Prices differ that much only where time is counted.
_MOST_PRICE_RATIO = 2.5


def plan_runs(prices: Sequence[float], allowance: float, has_scout: bool) -> list[int]:
    """Return each family's runs at each budget. `prices` has the cost of one run per family, cheapest budget first."""
    counts: list[int] = []
    # The most expensive budget takes its share first, and what it leaves is shared among the cheaper ones.
    for index in reversed(range(len(prices))):
        price = prices[index]
        total_weight = sum(other**_SHARE_POWER for other in prices[: index + 1])
        fair_runs = allowance * price**_SHARE_POWER / total_weight / price
        if fair_runs >= 2:
            count = int(fair_runs + 1e-9)
        elif fair_runs >= _ROUNDS_UP_TO_TWO and allowance >= 2 * price:
            count = 2
        else:
            count = 0
        counts.insert(0, count)
        allowance -= count * price
    # A pick has to be trained at its goal, so runs at the scout alone would be wasted.
    if has_scout and not any(counts[1:]):
        return [0] * len(counts)
    return counts


@dataclass
class Search:
    """A search for the entrant that wins at each of the `goals`.

    `tolerance` is in the score's own units. `price` gives what a round takes of the spend, and `judge` compares some
    fresh seeds' test scores. `evidence` has the study's runs that this search did not choose.
    """

    entrants: Sequence["Entrant"]
    goals: Sequence[Place]
    scout: Place | None
    tolerance: float
    price: Callable[[Sequence[Trial]], float]
    judge: Callable[[Sequence[Trial], Place, Searched], Comparison]
    val_images: float | None = None
    rounds: list[Round] = field(default_factory=list)
    evidence: Sequence[Trial] = ()
    round_size: int = ROUND_SIZE
    first_seeds: int = FIRST_SEEDS
    # What may be spent beyond the spend on the seeds that an interval needs.
    overrun: float = 0.0

    @property
    def places(self) -> list[Place]:
        return [self.scout, *self.goals] if self.scout else list(self.goals)

    @property
    def trials(self) -> list[Trial]:
        return [trial for round_ in self.rounds for trial in round_.trials]

    def tunings(self) -> list[Tuning]:
        trials = [*self.evidence, *self.trials]
        return [
            Tuning(
                entrant,
                [trial for trial in trials if trial.family == entrant.name],
                self.places,
                self.tolerance,
                self.val_images,
            )
            for entrant in self.entrants
        ]

    def _runs_done(self, tuning: Tuning, place: Place) -> int:
        family = tuning.entrant.name
        return sum(trial.family == family and trial.place == place and not trial.is_fresh for trial in self.trials)

    def _is_finished(self, tuning: Tuning, place: Place) -> bool:
        if self._runs_done(tuning, place) < _ENOUGH_RUNS:
            return False
        return place == self.scout or tuning.is_tuned(place)

    def _mean_price(self, trials: Sequence[Trial]) -> float:
        """Return the price of some trials as part of a full round, in which no worker waits long."""
        return self.price(list(trials) * self.round_size) / self.round_size

    def reserve_for_seeds(self, tunings: Sequence[Tuning], spend: float) -> float:
        picks = [tuning.pick(goal) for tuning in tunings for goal in self.goals]
        seeds = [seed for pick in picks for seed in fresh_seeds(pick, range(_FEWEST_SEEDS))]
        return max(_SHARE_FOR_SEEDS * spend, self.price(seeds))

    def planned_runs(self, tunings: Sequence[Tuning], allowance: float) -> dict[float, int]:
        """Return the runs that an allowance gives each family on each subset, by budget, before any is trained."""
        budgets = sorted({place.budget for place in self.places})
        recipes = [[t.recipe(p) for t in tunings for p in self.places if p.budget == budget] for budget in budgets]
        counts = plan_runs(list(map(self._mean_price, recipes)), allowance, has_scout=bool(self.scout))
        return dict(zip(budgets, counts, strict=True))

    def _family_runs(self, tuning: Tuning, place: Place, planned: int) -> list[Trial]:
        """Return a family's runs for this round, out of the `planned` number that it gets at a place in all."""
        done = self._runs_done(tuning, place)
        if done < _ENOUGH_RUNS:
            runs_left = min(planned, _ENOUGH_RUNS) - done
        else:
            runs_left = min(planned - done, max(self.round_size, len(tuning.missing_neighbours(place))))
        is_goal = place != self.scout
        # A better setting that came now could not have its neighbours measured.
        is_late = planned - done < 2 * ROUND_SIZE
        if runs_left < 1 or (is_goal and is_late and tuning.is_tuned(place)):
            return []
        rounds_left = math.ceil(runs_left / self.round_size)
        price_limit = _MOST_PRICE_RATIO * self.price([tuning.recipe(place)])
        return proposals(
            tuning,
            place,
            count=math.ceil(runs_left / rounds_left),
            runs_left=runs_left,
            is_goal=is_goal,
            is_affordable=lambda trial: self.price([trial]) <= price_limit,
        )

    def _unfinished_by_budget(self, tunings: Sequence[Tuning]) -> list[list[tuple[Tuning, Place]]]:
        """Return the families and places that are still searched, in a group for each budget, the cheapest first."""
        groups: dict[float, list[tuple[Tuning, Place]]] = {}
        for place in self.places:
            for tuning in tunings:
                if not self._is_finished(tuning, place):
                    groups.setdefault(place.budget, []).append((tuning, place))
        return list(groups.values())

    def _cut_to_allowance(self, runs_by_family: Sequence[list[Trial]], allowance: float) -> list[Trial]:
        """Return each family's first runs, up to the largest number that the allowance pays for."""
        for count in range(max(map(len, runs_by_family)), 0, -1):
            trials = [trial for runs in runs_by_family for trial in runs[:count]]
            if self.price(trials) <= allowance:
                return trials
        return []

    def _search_round(self, tunings: Sequence[Tuning], allowance: float) -> list[Trial]:
        """Return the runs due at the lowest budget that has any. All unfinished families are planned equally many."""
        groups = self._unfinished_by_budget(tunings)
        prices = [self._mean_price([tuning.recipe(place) for tuning, place in group]) for group in groups]
        mean_runs = [sum(self._runs_done(tuning, place) for tuning, place in group) / len(group) for group in groups]
        spent = [runs * price for runs, price in zip(mean_runs, prices, strict=True)]
        for index, group in enumerate(groups):
            # The plan is for this budget and the higher ones, and includes the runs that they have had already.
            is_scout = any(place == self.scout for _, place in group)
            planned = plan_runs(prices[index:], allowance + sum(spent[index:]), has_scout=is_scout)[0]
            runs_by_family = [self._family_runs(tuning, place, planned) for tuning, place in group]
            if trials := self._cut_to_allowance(runs_by_family, allowance):
                return trials
        return []

    def seeds_of(self, pick: Trial) -> list[Trial]:
        tested = (trial for trial in self.trials if trial.is_fresh and trial.family == pick.family)
        return [trial for trial in tested if (trial.place, trial.settings_id) == (pick.place, pick.settings_id)]

    def _seeds_up_to(self, picks: Sequence[Trial], count: int, reason: str) -> list[Trial]:
        return [seed for pick in picks for seed in fresh_seeds(pick, range(len(self.seeds_of(pick)), count), reason)]

    def _first_seeds(self, tunings: Sequence[Tuning], remaining_spend: float) -> list[Trial]:
        picks = [tuning.pick(goal) for goal in self.goals for tuning in tunings]
        for count in range(self.first_seeds, 0, -1):
            trials = self._seeds_up_to(picks, count, "a fresh seed of the pick")
            overrun = self.overrun if count == _FEWEST_SEEDS else 0
            # One seed is trained even if time has run short, since without it there would be no answer.
            if count == 1 or self.price(trials) <= remaining_spend + overrun:
                break
        return trials or self._second_seeds(tunings, remaining_spend)

    def _second_seeds(self, tunings: Sequence[Tuning], remaining_spend: float) -> list[Trial]:
        """Where time has run short for all goals, give an interval to as many as it allows, from the largest down."""
        trials: list[Trial] = []
        for goal in reversed(self.goals):
            seeds = self._seeds_up_to(
                [tuning.pick(goal) for tuning in tunings], _FEWEST_SEEDS, "a seed for an interval"
            )
            if seeds and self.price([*trials, *seeds]) <= remaining_spend:
                trials += seeds
        return trials

    def verdict(self, tunings: Sequence[Tuning], goal: Place) -> Verdict:
        seed_rounds = [round_ for round_ in self.rounds if round_.kind == "seeds"]
        searched = Searched(
            look=sum(any(trial.place == goal for trial in round_.trials) for round_ in seed_rounds),
            tuning_error={tuning.entrant.name: tuning.tuning_error(goal) for tuning in tunings},
            remaining_gain={t.entrant.name: t.remaining_gain(goal) for t in tunings if not t.is_tuned(goal)},
        )
        trials = [trial for tuning in tunings for trial in self.seeds_of(tuning.pick(goal))]
        return Verdict(goal, searched, trials, self.judge(trials, goal, searched))

    def _more_seeds(self, tunings: Sequence[Tuning], remaining_spend: float) -> list[Trial]:
        """Double the seeds of the families not ruled out, where that may decide, or add as many as the spend allows."""
        trials: list[Trial] = []
        for goal in self.goals:
            verdict = self.verdict(tunings, goal)
            if not verdict.wants_seeds:
                continue
            picks = [t.pick(goal) for t in tunings if t.entrant.name not in verdict.comparison.ruled_out]
            seeds_so_far = min(len(self.seeds_of(pick)) for pick in picks)
            counts = range(math.ceil(_LEAST_SEED_GROWTH * seeds_so_far), min(2 * seeds_so_far, MOST_SEEDS) + 1)
            for count in reversed(counts):
                seeds = self._seeds_up_to(picks, count, "more seeds may decide")
                if self.price([*trials, *seeds]) <= remaining_spend:
                    trials += seeds
                    break
        return trials

    @threadpool_limits.wrap(1)
    def next_round(self, spend: float, remaining_spend: float) -> Round | None:
        """Return the runs to train next, or None when the remaining spend buys nothing more of use."""
        tunings = self.tunings()
        if trials := self._search_round(tunings, remaining_spend - self.reserve_for_seeds(tunings, spend)):
            return Round(kind="search", trials=trials)
        if trials := self._first_seeds(tunings, remaining_spend) or self._more_seeds(tunings, remaining_spend):
            return Round(kind="seeds", trials=trials)
        return None
