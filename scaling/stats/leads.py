"""Each family's score at one budget, and how far each is ahead of each other."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd

from scaling.stats.comparison import Margin, Standing
from scaling.stats.decision import Searched
from scaling.stats.estimate import Estimate, known
from scaling.stats.frontier import Frontier
from scaling.stats.sampling_error import SamplingError

# Two pairs leave one degree of freedom, and could never decide.
_MIN_PAIRS = 3


@dataclass(frozen=True)
class Entry:
    """A family at the budget: its best candidate within it, and its score there with the seeds' error alone."""

    frontier: Frontier
    best: pd.Series
    basis: str
    estimate: Estimate

    def scores_by_seed(self) -> pd.Series:
        return self.frontier.family.scores_by_seed(row=self.best.name)

    def standing(self, sampling: SamplingError) -> Standing:
        best = self.best
        ends = sampling.added_to(self.estimate, best).interval()
        low, high = np.clip(ends, 0, 1) if self.frontier.metric.in_points else ends
        return Standing(
            family=str(best["family"]),
            value=float(self.estimate.value),
            low=known(low),
            high=known(high),
            basis=self.basis,
            model=best["label"],
            model_value=float(best["value"]),
            model_cost=float(best[self.frontier.axis]),
            lr=float(best["lr"]) if pd.api.types.is_number(best.get("lr")) and pd.notna(best["lr"]) else None,
            seeds=int(best["seeds"]),
            run_ids=best["run_ids"].split("; "),
            diverged_seeds=int(best["diverged_seeds"]),
        )


def _paired_gap(one: Entry, other: Entry) -> Estimate | None:
    """Return the gap between two entries with a paired standard error, or None if their seeds cannot be paired."""
    if any(entry.basis != "measured" or entry.best["diverged_seeds"] for entry in (one, other)):
        return None
    differences = one.scores_by_seed() - other.scores_by_seed()
    if len(differences) < _MIN_PAIRS or differences.isna().any():
        return None
    gap = one.estimate.value - other.estimate.value
    # What was taken off for the luck of the chosen settings is itself uncertain.
    luck = gap - differences.mean()
    return Estimate(gap, differences.var() / len(differences) + luck**2, len(differences) - 1)


class Leads:
    """How far each entry is ahead of each other, with the errors from the seeds and from the test images.

    Under `pair_seeds`, runs of one seed are compared with each other wherever they can be.
    """

    def __init__(self, entries: dict[str, Entry], sampling: SamplingError, sign: int, pair_seeds: bool) -> None:
        self._entries = entries
        self._test_degrees = sampling.degrees_of_freedom
        self._sign = sign
        self._test_variances: dict[tuple[str, str], float] = {}
        self._paired_gaps: dict[tuple[str, str], Estimate] = {}
        for name, over in permutations(entries, 2):
            one = entries[name]
            other = entries[over]
            unpaired = sampling.variance(one.estimate.value) + sampling.variance(other.estimate.value)
            self._test_variances[name, over] = sampling.paired_share(one.best, other.best) * unpaired
            if pair_seeds and (gap := _paired_gap(one, other)):
                self._paired_gaps[name, over] = gap

    def _over_seeds(self, name: str, over: str) -> Estimate:
        return self._paired_gaps.get((name, over)) or self._entries[name].estimate - self._entries[over].estimate

    def lead(self, name: str, over: str, searched: Searched | None = None) -> Estimate:
        """Return a gap that is positive where `name` is better, whichever way the metric points."""
        gap = self._over_seeds(name, over)
        test_variance = self._test_variances[name, over]
        if searched:
            gap = searched.allowing(gap, test_variance, over, self._test_degrees)
        else:
            gap = gap.widened(test_variance, self._test_degrees)
        return replace(gap, value=self._sign * gap.value)

    def margin(self, name: str, over: str) -> Margin:
        gap = self.lead(name, over)
        low, high = gap.known_interval()
        return Margin(
            value=float(gap.value),
            low=low,
            high=high,
            seed_error=known(np.sqrt(self._over_seeds(name, over).variance)),
            test_error=known(np.sqrt(self._test_variances[name, over])),
            paired_seeds=int(self._entries[name].best["seeds"]) if (name, over) in self._paired_gaps else 0,
        )
