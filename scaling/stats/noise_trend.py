"""How much noisier a table's poor candidates are than its good ones."""

import itertools

import numpy as np

from scaling.stats.candidates import Candidates
from scaling.tables.budgets import budget_indices

# The grid of slopes of a seed's standard deviation against a candidate's shortfall from the best score.
_SLOPES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.4])
# The fit has three parameters, two slopes and a scale, and needs one variance more.
_MIN_VARIANCES = 4
# A priori, each slope is as likely to be zero as not.
_LOG_PRIOR = np.log(np.where(_SLOPES == 0, 1, 1 / (len(_SLOPES) - 1)))


def _shortfalls(candidates: Candidates, axis: str) -> np.ndarray:
    """Return [2, candidates]: how far each is below its family's best, and below its best at the same cost and data."""
    points = candidates.points
    # Use each candidate's best seed. One bad seed would make its mean both poor and noisy, and so fake a trend.
    best = points["highest"] if candidates.metric.sign > 0 else -points["lowest"]
    same_budget = [points["family"], budget_indices(points[axis].to_numpy(float))]
    if "subset_size" in points:
        same_budget.append(points["subset_size"])
    family_best = best.groupby(points["family"], dropna=False).transform("max")
    budget_best = best.groupby(same_budget, dropna=False).transform("max")
    return np.array([family_best - best, budget_best - best])


def relative_variances(candidates: Candidates, axis: str, variances: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return each candidate's expected variance, up to a factor for each family. Those with 0 `degrees` say nothing.

    The standard deviation is linear in both shortfalls. Its two slopes are averaged over their posterior.
    """
    used = degrees > 0
    if used.sum() < _MIN_VARIANCES:
        return np.ones(len(used))
    shortfalls = _shortfalls(candidates, axis) / np.sqrt(np.median(variances[used]))
    family = candidates.points["family"][used].factorize()[0]
    variances = variances[used]
    degrees = degrees[used]
    slopes = np.array(list(itertools.product(_SLOPES, repeat=2)))
    # A row for each pair of slopes, and a column for each candidate.
    expected = (1 + slopes @ shortfalls[:, used]) ** 2
    for row in expected:
        best_fitting_factors = np.bincount(family, degrees * variances / row) / np.bincount(family, degrees)
        row *= best_fitting_factors[family]
    log_likelihood = -np.log(expected) @ degrees / 2
    # Heavy tails scatter the variances more than chi-square would, and then they are worth less (quasi-likelihood).
    dispersion = max(1.0, np.mean(degrees / 2 * (variances / expected[log_likelihood.argmax()] - 1) ** 2))
    log_posterior = log_likelihood / dispersion + np.add.outer(_LOG_PRIOR, _LOG_PRIOR).ravel()
    mean_slopes = np.average(slopes, axis=0, weights=np.exp(log_posterior - log_posterior.max()))
    return (1 + mean_slopes @ shortfalls) ** 2
