"""Telling a missed statistical target from the noise of the simulation that measured it."""

from scipy.stats import binom

# The chance that any of a run's cases is reported as a clear miss of one target, where all of them just meet it.
FALSE_ALARM = 0.05


def is_clear_miss(count, trials, target, cases):
    """Tell whether `count` events in some `trials` refute a true share within `target`, a range.

    This is a one-sided binomial test at each end, with Bonferroni's correction for the number of `cases`.
    """
    low, high = target
    too_few = binom.cdf(count, trials, low)
    too_many = binom.sf(count - 1, trials, high)
    return bool(min(too_few, too_many) < FALSE_ALARM / cases)
