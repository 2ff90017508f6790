"""What a family loses at the budgets where fewer of its settings were tried."""

import numpy as np
import pandas as pd

from scaling.stats.candidates import find_candidates
from scaling.tables.budgets import budget_indices
from scaling.tables.metric import Metric
from scaling.tables.table import Table

# The most log error that an untried learning rate may gain. A rate that is further behind has failed to train.
_MOST_BEYOND_THE_EDGE = 0.1


def _beyond_the_edge(points: pd.DataFrame) -> float:
    """Return the lead of a budget's best learning rate if it is at the edge of the grid: the next may gain as much."""
    if "lr" not in points:
        return 0.0
    by_rate = points.groupby("lr")["log_error"].min().to_numpy()
    if len(by_rate) < 2 or 0 < np.argmin(by_rate) < len(by_rate) - 1:
        return 0.0
    best, runner_up = np.sort(by_rate)[:2]
    return min(float(runner_up - best), _MOST_BEYOND_THE_EDGE)


def tuning_left(family: Table, metric: Metric, axis: str, costs: np.ndarray) -> np.ndarray:
    """Return by how much the log error at some costs may fall, if each were tuned as much as the best-tuned budget.

    Of n settings, the best of a random k has about (n - k) / (k + 1) better ones. The best-tuned budgets show how much
    better those are, on validation data.
    """
    chosen_on = Metric.of(family, metric.chosen_on, metric.choice_sign > 0)
    points = find_candidates(family, chosen_on, [axis]).points
    points = points.assign(level=budget_indices(points[axis].to_numpy(float)))
    if "subset_size" in points:
        points = points[~(points["subset_size"] < points.groupby("level")["subset_size"].transform("max"))]
    errors = 1 - points["value"] if chosen_on.sign > 0 else points["value"]
    if errors.min() <= 0:
        return np.zeros(len(costs))
    points = points.assign(log_error=np.log(errors))
    log_errors = points.groupby(["level", "config_id"])["log_error"].min()
    tried = log_errors.groupby("level").size()
    ranked = np.array([np.sort(log_errors[level]) for level in tried.index[tried == tried.max()]])
    behind_the_best = np.median(ranked - ranked[:, :1], axis=0)

    log_budgets = pd.Index(np.log(points[axis].astype(float)).groupby(points["level"]).mean())
    nearest = log_budgets.get_indexer(np.log(costs), method="nearest")
    counts = tried.to_numpy()[nearest]
    from_untried_settings = np.interp((tried.max() - counts) / (counts + 1), np.arange(tried.max()), behind_the_best)
    from_untried_rates = np.array([_beyond_the_edge(rows) for _, rows in points.groupby("level")])
    return np.maximum(from_untried_settings, from_untried_rates[nearest])
