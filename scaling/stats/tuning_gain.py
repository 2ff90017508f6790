"""How much more tuning might lower a family's error, at the budgets where few of its settings were tried.

Uneven tuning bends a scaling curve, so this gain widens the intervals of exponents and predictions. It is estimated
from validation scores in two ways, and the larger estimate counts.
"""

import numpy as np
import pandas as pd

from scaling.stats.candidates import find_candidates
from scaling.tables.budgets import budget_indices
from scaling.tables.metric import Metric
from scaling.tables.table import Table

# The most log error that an untried learning rate may gain. A runner-up that is further behind has failed to train.
_MAX_GAIN_FROM_RATE = 0.1


def _on_largest_subsets(points: pd.DataFrame) -> pd.DataFrame:
    """Drop the candidates that are known to have had less data than another at their budget."""
    if "subset_size" not in points:
        return points
    largest_subset = points.groupby("budget_index")["subset_size"].transform("max")
    had_less_data = points["subset_size"] < largest_subset
    return points[~had_less_data]


def _gains_from_untried_settings(points: pd.DataFrame) -> np.ndarray:
    """Return what each budget would gain from trying as many settings as the best-tuned budgets did.

    Of n settings, the best of a random k has about (n - k) / (k + 1) better ones. The best-tuned budgets, which tried
    all n, show how far a setting of that rank is behind the best.
    """
    log_errors = points.groupby(["budget_index", "config_id"])["log_error"].min()
    settings_tried = log_errors.groupby("budget_index").size()
    all_settings = settings_tried.max()
    best_tuned_budgets = settings_tried.index[settings_tried == all_settings]
    best_first = [np.sort(log_errors[budget]) for budget in best_tuned_budgets]
    gap_by_rank = np.median([errors - errors[0] for errors in best_first], axis=0)
    expected_ranks = (all_settings - settings_tried) / (settings_tried + 1)
    return np.interp(expected_ranks, np.arange(all_settings), gap_by_rank)


def _gain_from_untried_rate(points: pd.DataFrame) -> float:
    """Return what one budget might gain from a learning rate beyond those that it tried.

    If its best rate is its lowest or its highest, the next rate may gain as much as the best did over the runner-up.
    """
    if "lr" not in points:
        return 0.0
    by_rate = points.groupby("lr")["log_error"].min().to_numpy()
    if len(by_rate) < 2 or 0 < np.argmin(by_rate) < len(by_rate) - 1:
        return 0.0
    best, runner_up = np.sort(by_rate)[:2]
    return min(float(runner_up - best), _MAX_GAIN_FROM_RATE)


def tuning_gain(family: Table, metric: Metric, axis: str, costs: np.ndarray) -> np.ndarray:
    """Return how far more tuning might lower the log error at some costs. Each cost takes its nearest budget's gain."""
    validation = Metric.of(family, metric.chosen_on, metric.choice_sign > 0)
    points = find_candidates(family, validation, [axis]).points
    points = points.assign(budget_index=budget_indices(points[axis].to_numpy(float)))
    points = _on_largest_subsets(points)

    errors = 1 - points["value"] if validation.sign > 0 else points["value"]
    # A negative loss, or a score above 1, has no log error. Where every score is perfect, there is nothing to gain.
    if errors.min() < 0 or errors.max() == 0:
        return np.zeros(len(costs))
    # A perfect score has no log error either, so it counts as half the smallest error that was seen.
    errors = errors.clip(lower=errors[errors > 0].min() / 2)
    points = points.assign(log_error=np.log(errors))

    gains_from_rates = [_gain_from_untried_rate(rows) for _, rows in points.groupby("budget_index")]
    gains = np.maximum(_gains_from_untried_settings(points), gains_from_rates)
    log_budgets = np.log(points[axis].astype(float)).groupby(points["budget_index"]).mean()
    nearest_budgets = pd.Index(log_budgets).get_indexer(np.log(costs), method="nearest")
    return gains[nearest_budgets]
