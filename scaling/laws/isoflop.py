"""IsoFLOP curves: at each budget, the score against the size of the model, and the size that is best."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scaling.laws.candidates import DIALS, Candidates, without_patch
from scaling.tables.budgets import SAME_BUDGET, budget_indices

# Sizes closer than this differ in some detail, such as their position embeddings, and make no curve.
_LADDER = 1.25


@dataclass(frozen=True)
class IsoFlop:
    """One budget's curve. `status` is `inside` where a parabola has its peak among the sizes tried.

    Otherwise it says why not, and `best_params` is just the best size that was measured.
    """

    train_flops: float
    sizes: int
    best_params: float
    best_value: float
    status: str


def _sizes(points: pd.DataFrame) -> pd.Series:
    """Return each point's size, giving one to all of a model's patch sizes or strides, which differ a little."""
    if (
        not (dials := list(points.columns.intersection(DIALS)))
        or points.columns.intersection(["model", "width", "depth"]).empty
    ):
        return points["params"]
    model = without_patch(points["label"])
    per_patch = points.groupby([model, *dials], dropna=False)["params"].transform("nunique")
    # In others' tables one name may cover several sizes.
    one_size = per_patch.groupby(model).transform("max") == 1
    return points["params"].groupby(model).transform("min").where(one_size, points["params"])


def isoflop_points(family: Candidates) -> pd.DataFrame:
    """Return the best candidate of each size at each budget that has several, with the budget as `budget_flops`."""
    points = family.points
    budget_index = pd.Series(budget_indices(points["train_flops"].to_numpy(), SAME_BUDGET), index=points.index)
    best = family.best(budget_index, _sizes(points))
    best = best.assign(budget_flops=points["train_flops"].groupby(budget_index).transform("max"))
    sizes = best.groupby("budget_flops")["params"]
    return best[sizes.transform("max") > _LADDER * sizes.transform("min")]


def isoflop_curves(family: Candidates) -> list[IsoFlop]:
    """Fit a parabola in log size to each budget's validation scores, and read the metric off at its peak."""
    curves = []
    for flops, points in isoflop_points(family).groupby("budget_flops"):
        best = points.loc[points["choice"].idxmax()]
        params, value, status = best["params"], best["value"], "too few sizes for a parabola"
        if len(points) >= 3:
            log_size = np.log(points["params"].to_numpy(float) / params)
            bend, slope, _ = np.polyfit(log_size, points["choice"], 2)
            status = "at the edge of the sizes tried"
            # Scores that are equal up to rounding have no peak.
            is_flat = np.allclose(points["choice"], best["choice"], rtol=1e-6, atol=0)
            if not is_flat and bend < 0 and log_size.min() < (peak := -slope / (2 * bend)) < log_size.max():
                params, value = params * np.exp(peak), np.polyval(np.polyfit(log_size, points["value"], 2), peak)
                status = "inside"
        curves.append(IsoFlop(float(flops), len(points), float(params), float(value), status))
    return curves
