"""From estimated scores to a decision: Hsu's multiple comparisons with the best."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np
from scipy.special import ndtri

from scaling.stats.estimate import KNOWN, Estimate, known

# A gap is clear when its interval at this level excludes zero. Between equal families that happens one time in 25.
CLEAR_LEVEL = 0.96
# A table's settings are chosen and scored on the same seeds, and a family's best may be passed over. At `CLEAR_LEVEL`,
# benchmarks/intervals.py then finds up to 7% false winners, so a table's verdict uses this stricter level.
# A search keeps `CLEAR_LEVEL`, since it scores on fresh seeds and makes the allowances in `Searched`.
WINNER_LEVEL = 0.975

WINNER = "winner"
WITHIN_TOLERANCE = "within tolerance"
TOO_CLOSE = "too close to call"
NO_INTERVAL = "no interval"
INCOMPLETE = "incomplete"
ALONE = "alone"
NOT_TUNED = "not tuned"
NOTHING_LEARNT = "nothing learnt"


@dataclass(frozen=True)
class Decision:
    verdict: str
    ruled_out: list[str]
    max_regret: float | None


def look_penalty(look: int) -> float:
    """Return the factor that widens a standard error at a search's nth look at the test scores.

    The nth look gets 1/2^n of the risk of a false winner, so that any number of looks stays within that risk.
    """
    risk = (1 - CLEAR_LEVEL) / 2
    return float(ndtri(risk / 2**look) / ndtri(risk))


@dataclass(frozen=True)
class Searched:
    """What a verdict must allow for when a search chose the runs. This is its `look`th look at the test scores.

    Noisy validation scores may have hidden a better setting, by about `tuning_error`. A family that is not tuned has a
    `remaining_gain`, which is infinite where the search has shown too little to say.
    """

    look: int
    tuning_error: Mapping[str, float] = field(default_factory=dict)
    remaining_gain: Mapping[str, float] = field(default_factory=dict)

    def allowing(self, gap: Estimate, test_variance: float, behind: str, test_degrees: float = KNOWN) -> Estimate:
        """Add the test set's and the tuning's errors to a gap. Only the seeds' error grows with each look."""
        gap = replace(gap, variance=gap.variance * look_penalty(self.look) ** 2)
        gap = gap.widened(test_variance * look_penalty(1) ** 2, test_degrees)
        return gap.widened(self.tuning_error.get(behind, 0) ** 2)

    def decide(
        self, ranked: list[str], lead: Callable[[str, str], Estimate], tolerance: float | None, complete: bool
    ) -> Decision:
        """Judge as if each family that is not tuned had made its remaining gain, and rule none of those out."""

        def cautious_lead(name: str, over: str) -> Estimate:
            gap = lead(name, over)
            return replace(gap, value=gap.value - self.remaining_gain.get(over, 0))

        decision = decide(ranked, cautious_lead, tolerance, complete, CLEAR_LEVEL)
        verdict = decision.verdict
        if verdict == TOO_CLOSE:
            as_tested = decide(ranked, lead, tolerance, complete, CLEAR_LEVEL).verdict
            verdict = NOT_TUNED if as_tested in (WINNER, WITHIN_TOLERANCE) else as_tested
        ruled_out = [name for name in decision.ruled_out if name not in self.remaining_gain]
        return Decision(verdict, ruled_out, decision.max_regret)


def decide(
    ranked: list[str],
    lead: Callable[[str, str], Estimate],
    tolerance: float | None,
    complete: bool,
    level: float = WINNER_LEVEL,
) -> Decision:
    """Judge the first of some ranked families. `lead(a, b)` is how far a is ahead of b.

    Where the ranking is not `complete`, some family has no score, and might be any distance ahead.
    """
    leader, *others = ranked
    if not others:
        return Decision(ALONE, [], None)
    leads = {pair: lead(*pair) for pair in permutations(ranked, 2)}
    # A winner has to pass every one of its tests, so their number needs no correction (Gutmann and Maymin, 1987).
    lower_bounds = np.array([leads[leader, other].interval(level)[0] for other in others])
    if (lower_bounds > 0).all():
        return Decision(WINNER, others, 0.0) if complete else Decision(INCOMPLETE, others, None)
    # Ruling out takes Bonferroni's correction, which unlike Dunnett's constant holds for unequal variances.
    joint_level = 1 - (1 - level) / len(others)
    joint_bounds = {pair: gap.interval(joint_level)[0] for pair, gap in leads.items()}
    ruled_out = [name for name in others if any(joint_bounds[other, name] > 0 for other in ranked if other != name)]
    if not complete:
        return Decision(INCOMPLETE, ruled_out, None)
    worst_lead = np.min([joint_bounds[leader, other] for other in others])
    max_regret = known(np.maximum(0, -worst_lead))
    if tolerance is not None and max_regret is not None and max_regret <= tolerance:
        return Decision(WITHIN_TOLERANCE, ruled_out, max_regret)
    # If no bound is at or below zero, and yet not all are above it, then some are NaN.
    return Decision(TOO_CLOSE if (lower_bounds <= 0).any() else NO_INTERVAL, ruled_out, max_regret)
