"""Testing the chosen settings with fresh seeds, and adding seeds where they can change the verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr, ndtri

from scaling.laws.comparison import Comparison
from scaling.laws.decision import ALONE, WINNER, WINNER_LEVEL, WITHIN_TOLERANCE, Searched, look_penalty
from scaling.search.affordable import targets_of
from scaling.search.question import FIRST_FRESH_SEED, Config, History, Question, Target, Trial

Stop = Literal["decided", "test set", "spend"]
# Compares the test scores of some runs at a budget.
Judge = Callable[[Sequence[Trial], float, Searched], Comparison]
Picks = Mapping[tuple[str, Target], Config]

MOST_SEEDS = 64
# Seeds stop where even endless ones would decide less often than this.
_WORTH_TRYING = 0.2
# The leader's own search misses something too, so only a part of what its rival's may have missed counts against it.
_ROOM_SHARE = 0.6
_CLEAR = float(ndtri((1 + WINNER_LEVEL) / 2))


def picks_of(history: History) -> dict[tuple[str, Target], Config]:
    """Return the settings that were last given fresh seeds, for each family and target."""
    return {(t.family, t.target): t.config for each in history.rounds if each.kind == "seeds" for t in each.trials}


def seeds_of(history: History, config: Config, target: Target) -> list[Trial]:
    trials = (trial for each in history.rounds if each.kind == "seeds" for trial in each.trials)
    return list(dict.fromkeys(trial for trial in trials if (trial.config, trial.target) == (config, target)))


def fresh_seeds(config: Config, target: Target, stop: int, start: int = 0) -> list[Trial]:
    return [Trial(config, target, FIRST_FRESH_SEED + number) for number in range(start, stop)]


@dataclass(frozen=True)
class Look:
    """How a goal stands after its latest seeds. `trials` are those of its present picks."""

    goal: Target
    searched: Searched
    trials: list[Trial]
    comparison: Comparison

    @property
    def is_decided(self) -> bool:
        return self.comparison.verdict in (WINNER, WITHIN_TOLERANCE, ALONE)

    @property
    def contenders(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.family not in self.comparison.ruled_out]

    def _errors(self) -> tuple[float, float, float] | None:
        """Return the lead with the tolerance added, and its errors from the seeds and from the test images."""
        margin = self.comparison.margin
        if self.comparison.extrapolated or not margin or margin.seed_error is None or margin.test_error is None:
            return None
        return (
            margin.value + (self.comparison.tolerance or 0),
            max(margin.seed_error, 1e-9),
            look_penalty(1) * margin.test_error,
        )

    @property
    def room(self) -> float:
        """The error that the verdict allows for what the runner-up's search may have missed."""
        return max((self.searched.room[each.family] for each in self.comparison.ranking[1:2]), default=0.0)

    def _chance(self, lasting_error: float) -> float:
        """Return how often endless seeds would decide, given the error that they leave."""
        if not (errors := self._errors()):
            return 0.0
        (ahead, seeds, _), needed = errors, _CLEAR * lasting_error
        behind = 2 * (self.comparison.tolerance or 0) - ahead
        return float(ndtr((ahead - needed) / seeds) + ndtr((behind - needed) / seeds))

    @property
    def wants_seeds(self) -> bool:
        if self.is_decided or not (errors := self._errors()):
            return False
        lasting = float(np.hypot(errors[2], self.room))
        return self._chance(lasting) >= _WORTH_TRYING and errors[1] > lasting / 4

    @property
    def stop(self) -> Stop:
        """Why no more is trained, if nothing is."""
        if self.is_decided:
            return "decided"
        if not (errors := self._errors()):
            return "spend"
        return (
            "test set"
            if self._chance(errors[2]) < _WORTH_TRYING or np.hypot(errors[1], self.room) < errors[2] / 3
            else "spend"
        )

    def seeds_needed(self) -> float | None:
        """Return how many times as many seeds would decide, if the lead stayed as it is and any number would."""
        if not (errors := self._errors()):
            return None
        ahead, seeds, test = errors
        spare = (ahead / _CLEAR) ** 2 - test**2 - self.room**2
        return max(2.0, (look_penalty(self.searched.look + 1) * seeds) ** 2 / spare) if spare > 0 else None

    def test_images_needed(self) -> int | None:
        """Return how many test images would decide if the lead stayed as it is, with room for the other errors."""
        if not (errors := self._errors()) or not self.comparison.test_images or errors[0] <= 0:
            return None
        return round(self.comparison.test_images * max(2, 2 * (_CLEAR * errors[2] / errors[0]) ** 2))


def look_at(question: Question, goal: Target, reach: float, history: History, judge: Judge) -> Look | None:
    """Return the verdict on a goal, if its picks have been tested."""
    targets, picks, families = targets_of(question, goal, reach), picks_of(history), question.families
    if any((family, target) not in picks for family in families for target in targets):
        return None
    trials = [t for family in families for target in targets for t in seeds_of(history, picks[family, target], target)]
    number = sum(each.kind == "seeds" and any(t.target in targets for t in each.trials) for each in history.rounds)
    rooms = {key: room for each in history.rounds for key, room in each.room.items()}
    searched = Searched(number, {family: _ROOM_SHARE * rooms[family, targets[-1]] for family in families})
    return Look(goal, searched, trials, judge(trials, goal.budget, searched))


def more_seeds(look: Look, history: History, allowance: float) -> list[Trial]:
    """Return up to twice as many seeds again for the contenders, each where it narrows the interval most for its price.

    Every look has a price in power, so a few seeds are not worth one.
    """
    if not look.wants_seeds:
        return []
    groups: dict[Config, list[Trial]] = {}
    for trial in look.contenders:
        groups.setdefault(trial.config, []).append(trial)
    scores = [np.array([history.results[trial].accuracy or 0 for trial in own]) for own in groups.values()]
    counts, squares = np.array([len(own) for own in scores]), np.array([own.var() * len(own) for own in scores])
    # Each family's own spread on validation data, drawn towards the others'.
    variances = (squares + 3 * squares.sum() / max(1, (counts - 1).sum()) + 1e-12) / (counts + 2)
    prices, added = np.array([own[0].price() for own in groups.values()]), list[Trial]()
    wanted = counts.sum() * (min(look.seeds_needed() or 2, 3) - 1)
    while len(added) < wanted and (fits := (prices <= allowance) & (counts < MOST_SEEDS)).any():
        at = int(np.argmax(fits * variances / (counts * (counts + 1)) / prices))
        added += fresh_seeds(list(groups)[at], look.goal, int(counts[at]) + 1, int(counts[at]))
        counts[at] += 1
        allowance -= prices[at]
    return added if len(added) >= max(1, len(look.contenders) / 5) else []
