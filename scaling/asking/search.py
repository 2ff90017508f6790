"""The next round of a search: a function of the question, the trials so far and what is left of the spend."""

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
# A budget's share of the search grows as its price to this power: a tenth of the price gets four times the runs.
_SHARE_POWER = 0.4
# Past so many runs at a place, only a family that is not tuned goes on.
_ENOUGH_RUNS = 30
# The chooser's runs may cost up to this many times the recipe's. Prices differ that much only where time is counted.
_MOST_PRICE_RATIO = 2.5


def plan_runs(prices: Sequence[float], allowance: float, has_scout: bool) -> list[int]:
    """Return each family's runs at each budget. `prices` has the cost of one run per family, cheapest budget first."""
    counts: list[int] = []
    for at in reversed(range(len(prices))):
        price = prices[at]
        fair = allowance * price**_SHARE_POWER / sum(each**_SHARE_POWER for each in prices[: at + 1]) / price
        count = int(fair + 1e-9)
        if fair < 2:
            # One run would be the recipe alone, which chooses nothing.
            count = 2 if fair >= 1.3 and allowance >= 2 * price else 0
        counts.insert(0, count)
        allowance -= count * price
    return [0] * len(counts) if has_scout and not any(counts[1:]) else counts


@dataclass
class Search:
    """A search for the entrant that wins at each of the `goals`. It starts at the `scout`, which is cheaper.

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
        return [trial for each in self.rounds for trial in each.trials]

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
        return sum((t.family, t.place, t.is_fresh) == (tuning.entrant.name, place, False) for t in self.trials)

    def _is_finished(self, tuning: Tuning, place: Place) -> bool:
        if self._runs_done(tuning, place) < _ENOUGH_RUNS:
            return False
        return place == self.scout or not tuning.why_not_tuned(place)

    def _mean_price(self, trials: Sequence[Trial]) -> float:
        """Return the price of some trials as part of a full round, in which no worker waits long."""
        return self.price(list(trials) * self.round_size) / self.round_size

    def for_seeds(self, tunings: Sequence[Tuning], spend: float) -> float:
        picks = [tuning.pick(goal) for tuning in tunings for goal in self.goals]
        first = [trial for pick in picks for trial in fresh_seeds(pick, range(_FEWEST_SEEDS), "")]
        return max(_SHARE_FOR_SEEDS * spend, self.price(first))

    def planned_runs(self, tunings: Sequence[Tuning], allowance: float) -> dict[float, int]:
        """Return the runs that an allowance gives each family on each subset, by budget, before any is trained."""
        budgets = sorted({place.budget for place in self.places})
        recipes = [[t.recipe(p) for t in tunings for p in self.places if p.budget == budget] for budget in budgets]
        counts = plan_runs(list(map(self._mean_price, recipes)), allowance, bool(self.scout))
        return dict(zip(budgets, counts, strict=True))

    def _family_runs(self, tuning: Tuning, place: Place, planned: int) -> list[Trial]:
        done = self._runs_done(tuning, place)
        left = planned - done
        is_goal = place != self.scout
        if done < _ENOUGH_RUNS:
            left = min(left, _ENOUGH_RUNS - done)
        else:
            left = min(left, max(self.round_size, len(tuning.missing_neighbours(place))))
        # A better setting that came now could not have its neighbours measured.
        is_late = planned - done < 2 * ROUND_SIZE
        if left < 1 or (is_goal and is_late and not tuning.why_not_tuned(place)):
            return []
        count = math.ceil(left / math.ceil(left / self.round_size))
        price_limit = _MOST_PRICE_RATIO * self.price([tuning.recipe(place)])
        return proposals(tuning, place, count, left, is_goal, lambda trial: self.price([trial]) <= price_limit)

    def _search_round(self, tunings: Sequence[Tuning], allowance: float) -> list[Trial]:
        """Return the runs due at the lowest budget that has any. All unfinished families are planned equally many."""
        levels: dict[float, list[tuple[Tuning, Place]]] = {}
        for place in self.places:
            for tuning in tunings:
                if not self._is_finished(tuning, place):
                    levels.setdefault(place.budget, []).append((tuning, place))
        cells = list(levels.values())
        prices = [self._mean_price([tuning.recipe(place) for tuning, place in level]) for level in cells]
        done = [sum(self._runs_done(*cell) for cell in level) / len(level) for level in cells]
        for at, level in enumerate(cells):
            whole = allowance + sum(runs * price for runs, price in zip(done[at:], prices[at:], strict=True))
            planned = plan_runs(prices[at:], whole, has_scout=level[0][1] == self.scout)[0]
            wanted = [self._family_runs(tuning, place, planned) for tuning, place in level]
            for count in range(max(map(len, wanted)), 0, -1):
                if self.price(trials := [trial for runs in wanted for trial in runs[:count]]) <= allowance:
                    return trials
        return []

    def seeds_of(self, pick: Trial) -> list[Trial]:
        tested = (trial for trial in self.trials if trial.is_fresh and trial.family == pick.family)
        return [trial for trial in tested if (trial.place, trial.settings_id) == (pick.place, pick.settings_id)]

    def _seeds_up_to(self, picks: Sequence[Trial], count: int, reason: str) -> list[Trial]:
        return [seed for pick in picks for seed in fresh_seeds(pick, range(len(self.seeds_of(pick)), count), reason)]

    def _first_seeds(self, tunings: Sequence[Tuning], left: float) -> list[Trial]:
        picks = [tuning.pick(goal) for goal in self.goals for tuning in tunings]
        for count in range(self.first_seeds, 0, -1):
            trials = self._seeds_up_to(picks, count, "a fresh seed of the pick")
            # One seed is trained even if time has run short, since without it there would be no answer.
            if count == 1 or self.price(trials) <= left + (self.overrun if count == _FEWEST_SEEDS else 0):
                break
        return trials or self._second_seeds(tunings, left)

    def _second_seeds(self, tunings: Sequence[Tuning], left: float) -> list[Trial]:
        """Where time has run short for all goals, give an interval to as many as it allows, from the largest down."""
        trials: list[Trial] = []
        for goal in reversed(self.goals):
            more = self._seeds_up_to([tuning.pick(goal) for tuning in tunings], _FEWEST_SEEDS, "a seed for an interval")
            if more and self.price([*trials, *more]) <= left:
                trials += more
        return trials

    def verdict(self, tunings: Sequence[Tuning], goal: Place) -> Verdict:
        searched = Searched(
            look=sum(each.kind == "seeds" and any(t.place == goal for t in each.trials) for each in self.rounds),
            tuning_error={tuning.entrant.name: tuning.tuning_error(goal) for tuning in tunings},
            remaining_gain={t.entrant.name: t.remaining_gain(goal) for t in tunings if t.why_not_tuned(goal)},
        )
        trials = [trial for tuning in tunings for trial in self.seeds_of(tuning.pick(goal))]
        return Verdict(goal, searched, trials, self.judge(trials, goal, searched))

    def _more_seeds(self, tunings: Sequence[Tuning], left: float) -> list[Trial]:
        """Double the contenders' seeds where that may decide. Each look costs power, so add at least a quarter."""
        trials: list[Trial] = []
        for goal in self.goals:
            verdict = self.verdict(tunings, goal)
            picks = [t.pick(goal) for t in tunings if t.entrant.name not in verdict.comparison.ruled_out]
            fewest = min(len(self.seeds_of(pick)) for pick in picks)
            for count in range(min(2 * fewest, MOST_SEEDS), math.ceil(1.25 * fewest) - 1, -1):
                more = self._seeds_up_to(picks, count, "more seeds may decide")
                if verdict.wants_seeds and self.price([*trials, *more]) <= left:
                    trials += more
                    break
        return trials

    @threadpool_limits.wrap(1)
    def next_round(self, spend: float, left: float) -> Round | None:
        """Return the runs to train next, or None when there is nothing more worth doing with what is `left`."""
        tunings = self.tunings()
        if trials := self._search_round(tunings, left - self.for_seeds(tunings, spend)):
            return Round(kind="search", trials=trials)
        if trials := self._first_seeds(tunings, left) or self._more_seeds(tunings, left):
            return Round(kind="seeds", trials=trials)
        return None
