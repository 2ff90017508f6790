"""Testing the picks with fresh seeds, and telling when more of those could change the verdict."""

import math
from dataclasses import dataclass
from typing import Literal

from scipy.special import ndtr, ndtri

from scaling.stats.comparison import Comparison
from scaling.stats.decision import ALONE, CLEAR_LEVEL, WINNER, WITHIN_TOLERANCE, Searched, look_penalty
from scaling.study.journal import FIRST_FRESH_SEED, Place, Trial

Stop = Literal["decided", "test set", "spend"]
DECIDED = (WINNER, WITHIN_TOLERANCE, ALONE)
# No seeds are added if even unlimited seeds have less than this chance of deciding the verdict.
_WORTH_TRYING = 0.2
# Nor are any added once the seeds' error is this small beside the errors that seeds cannot reduce.
_NEGLIGIBLE_SEED_ERROR = 0.25
_CLEAR_Z = float(ndtri((1 + CLEAR_LEVEL) / 2))


def fresh_seeds(pick: Trial, numbers: range, reason: str = "") -> list[Trial]:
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
        return self.comparison.verdict in DECIDED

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
        leader, runner_up = self.comparison.ranking[:2]
        gains = self.searched.remaining_gain
        # Either of the two may win, by a lead that clears what the other may still gain from tuning.
        leads = (margin.value - gains.get(runner_up.family, 0), -margin.value - gains.get(leader.family, 0))
        needed_lead = _CLEAR_Z * lasting_error - (self.comparison.tolerance or 0)
        return float(sum(ndtr((lead - needed_lead) / max(self.errors["seeds"], 1e-9)) for lead in leads))

    @property
    def wants_seeds(self) -> bool:
        if self.is_decided or not (errors := self.errors):
            return False
        lasting_error = math.hypot(look_penalty(1) * errors["test set"], errors["tuning"])
        seeds_matter = errors["seeds"] > _NEGLIGIBLE_SEED_ERROR * lasting_error
        return seeds_matter and self._chance_to_decide(lasting_error) >= _WORTH_TRYING

    @property
    def stop(self) -> Stop:
        """The reason to give if the search ends with this verdict."""
        if self.is_decided:
            return "decided"
        if not self.errors or self.searched.remaining_gain or self.wants_seeds:
            return "spend"
        return "test set"
