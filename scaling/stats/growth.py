"""How each family scales: the exponents of its error and of its best size, and its score at a larger budget."""

from contextlib import suppress

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.stats.candidates import find_candidates
from scaling.stats.comparison_results import Growth
from scaling.stats.contest import Contest
from scaling.stats.estimate import as_arrays
from scaling.stats.exponents import Exponents, exponents_of
from scaling.stats.fit import fit_laws
from scaling.stats.fit_results import Prediction
from scaling.stats.isoflop import IsoFlop, isoflop_curves, size_trend
from scaling.stats.trend import FEWEST_POINTS, Trend
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.columns import COSTS
from scaling.tables.magnitudes import is_in_doubt
from scaling.tables.metric import Metric

# Predictions are for this many times the largest budget, which is the reach that benchmarks/exponents.py checks.
EXTRAPOLATED_BY = 10
# Sizes and rates come in steps, so a budget's best lies off any line by about this share of its error. Three or four
# points may hide that by luck.
_OFF_THE_LINE = 0.01


def _best_at_each_budget(contest: Contest) -> dict[str, pd.DataFrame]:
    """Return each family's best candidate at the budgets on its frontier, and at those where every family ran."""
    points = contest.candidates.points
    budget_index = pd.Series(budget_indices(points[contest.axis].to_numpy(float)), points.index)
    is_shared = points.groupby(budget_index)["family"].transform("nunique") == len(contest.frontiers)
    best = contest.candidates.best("family", budget_index).sort_values(contest.axis)
    on_frontiers = np.concatenate([frontier.points.index for frontier in contest.frontiers.values()])
    best = best[best.index.isin(on_frontiers) | is_shared[best.index]]
    return {str(family): rows for family, rows in best.groupby("family") if len(rows) >= FEWEST_POINTS}


def _error_trend(contest: Contest, family: str, best: pd.DataFrame) -> Trend | None:
    """Return a family's log error against its cost, with the errors from seeds, from test images and from tuning."""
    frontier = contest.frontiers[family]
    costs = best[contest.axis].to_numpy(float)
    rows = frontier.family.points.index.to_numpy()
    estimates = [
        contest.noise.estimate(row, rivals=rows[np.abs(frontier.x / cost - 1) <= SAME_BUDGET])
        for row, cost in zip(best.index, costs, strict=True)
    ]
    scores, variances, degrees = as_arrays(estimates)
    errors = contest.curves[family].scale.error(scores)
    if errors.min() <= 0:
        return None

    # Dividing a score's standard error by its error rate gives the standard error of the log error.
    seed_deviations = np.sqrt(np.nan_to_num(variances)) / errors
    covariance = np.outer(seed_deviations, seed_deviations) * contest.noise.correlation_matrix(best.index.to_numpy())
    # All budgets are scored on the same images, so part of that error is common to them.
    image_deviations = np.sqrt(contest.sampling.variance(scores)) / errors
    unshared = min(1.0, contest.sampling.paired_share(best.iloc[0], best.iloc[-1]))
    covariance += np.outer(image_deviations, image_deviations) * (1 - unshared + unshared * np.eye(len(errors)))
    tuning_gain = contest.tuning_gain(family, costs)
    covariance += np.outer(tuning_gain, tuning_gain) + _OFF_THE_LINE**2 * np.eye(len(errors))
    degrees_of_freedom = np.nanmean(degrees) if np.isfinite(degrees).any() else len(errors) - 2
    return Trend(np.log(costs), np.log(errors), covariance, float(degrees_of_freedom))


def _isoflop_curves(contest: Contest) -> dict[str, list[IsoFlop]]:
    table = contest.table
    if contest.unit != "flops" or "params" not in table or is_in_doubt(table, "params"):
        return {}
    try:
        chosen_on = Metric.of(table, contest.metric.chosen_on, contest.metric.choice_sign > 0)
        families = find_candidates(table, chosen_on, ["params", "train_flops"]).with_most_data().by_family()
    except InputError:
        return {}
    return {name: curves for name, family in families.items() if (curves := isoflop_curves(family))}


def _predictions(contest: Contest, families: list[str], cost: float) -> dict[str, Prediction]:
    predictions = {}
    table = contest.table.with_roles({"image_size": "setting"} if "image_size" in contest.table else {})
    for family in families:
        # A family whose score does not improve has no law, and gets no prediction.
        with suppress(InputError):
            runs = table.keeping(table.rows["family"].astype(str) == family)
            (fit,) = fit_laws(runs, contest.axis, contest.metric.name, predict=[cost], maximize=contest.metric.sign > 0)
            if fit.predictions[0].low is not None:
                predictions[family] = fit.predictions[0]
    return predictions


def error_exponents(contest: Contest) -> tuple[Exponents, tuple[float, float]]:
    """Return the exponents over the costs that all families share, and the ends of that range to two digits."""
    axis = contest.axis
    best = _best_at_each_budget(contest)
    start = max((rows[axis].min() for rows in best.values()), default=np.nan)
    stop = min((rows[axis].max() for rows in best.values()), default=np.nan)
    trends = {}
    for family, rows in best.items():
        shared = rows[rows[axis].between(start * (1 - SAME_BUDGET), stop * (1 + SAME_BUDGET))]
        if len(shared) >= FEWEST_POINTS and (trend := _error_trend(contest, family, shared)):
            trends[family] = trend
    return exponents_of(trends, falling=True), (float(f"{start:.2g}"), float(f"{stop:.2g}"))


def size_exponents(contest: Contest) -> tuple[Exponents, dict[str, list[IsoFlop]]]:
    """Return the exponents of the best sizes, and the curves that they come from."""
    curves = _isoflop_curves(contest)
    trends = {family: trend for family in curves if (trend := size_trend(curves[family]))}
    return exponents_of(trends, falling=False), curves


def growth_of(contest: Contest) -> Growth | None:
    """Return how the families scale with a cost of training, or None if none has three budgets for it."""
    if contest.unit not in COSTS:
        return None
    error, measured_range = error_exponents(contest)
    if not error.families:
        return None
    size, curves = size_exponents(contest)
    families = [exponent.family for exponent in error.families]
    predictions = _predictions(contest, families, EXTRAPOLATED_BY * measured_range[1])
    return Growth(measured_range, error, size, curves, predictions)
