"""Testing the picks with fresh seeds, and telling when more of those could change the verdict."""

import math
from dataclasses import dataclass
from typing import Literal

from scipy.special import ndtr, ndtri

from scaling.stats.comparison import Comparison
from scaling.stats.decision import ALONE, CLEAR_LEVEL, WINNER, WITHIN_TOLERANCE, Searched, look_penalty
from scaling.study.journal import FIRST_FRESH_SEED, Place, Trial

Stop = Literal["decided", "test set", "spend"]
# No seeds are added if even unlimited seeds have less than this chance of deciding the verdict.
_WORTH_TRYING = 0.2
_CLEAR_Z = float(ndtri((1 + CLEAR_LEVEL) / 2))


def fresh_seeds(pick: Trial, numbers: range, reason: str) -> list[Trial]:
    fields = pick.model_dump(include={"family", "settings", "place", "settings_id"})
    return [Trial(**fields, seed=FIRST_FRESH_SEED + number, reason=reason) for number in numbers]


@dataclass(frozen=True)
class Verdict:
    """How a goal stands after its latest seeds. `trials` are the fresh seeds of its present picks."""

    goal: Place
    searched: Searched
    trials: list[Trial]
    comparison: Comparison

    @property
    def is_decided(self) -> bool:
        return self.comparison.verdict in (WINNER, WITHIN_TOLERANCE, ALONE)

    @property
    def errors(self) -> dict[str, float] | None:
        """The standard errors of the lead over the runner-up, by their cause."""
        margin = self.comparison.margin
        if not margin or margin.seed_error is None or margin.test_error is None:
            return None
        tuning = self.searched.tuning_error.get(self.comparison.ranking[1].family, 0.0)
        return {"seeds": margin.seed_error, "tuning": tuning, "test set": margin.test_error}

    def _chance_to_decide(self, lasting_error: float) -> float:
        """Return the chance that unlimited seeds would decide. `lasting_error` is what seeds cannot reduce."""
        margin = self.comparison.margin
        if not margin or not self.errors:
            return 0.0
        gains = [self.searched.remaining_gain.get(each.family, 0) for each in self.comparison.ranking[:2]]
        needed = _CLEAR_Z * lasting_error - (self.comparison.tolerance or 0)
        leads = (margin.value - gains[1], -margin.value - gains[0])
        return float(sum(ndtr((lead - needed) / max(self.errors["seeds"], 1e-9)) for lead in leads))

    @property
    def wants_seeds(self) -> bool:
        if self.is_decided or not (errors := self.errors):
            return False
        lasting = math.hypot(look_penalty(1) * errors["test set"], errors["tuning"])
        return self._chance_to_decide(lasting) >= _WORTH_TRYING and errors["seeds"] > lasting / 4

    @property
    def stop(self) -> Stop:
        """The reason to give if the search ends with this verdict."""
        if self.is_decided:
            return "decided"
        if not self.errors or self.searched.remaining_gain or self.wants_seeds:
            return "spend"
        return "test set"
