"""IsoFLOP curves: at each budget, the score against the size of the model, and the size that is best."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scaling.stats.candidates import DIALS, Candidates, all_from_search, without_patch
from scaling.stats.estimate import KNOWN, Estimate
from scaling.stats.trend import FEWEST_POINTS, Trend
from scaling.tables.arguments import arguments_in
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.roles import SETTINGS

PEAK = "inside"
NO_PEAK = "no peak in range"
# Sizes closer than this differ in some detail, such as their position embeddings, and make no curve.
_MIN_SIZE_RATIO = 1.25
# A curve is a parabola only near its peak, so the fit uses the best size and this many sizes on each side.
_NEIGHBOURS = 2
_SIZE_SETTINGS = {
    "model",
    "width",
    "depth",
    "conv_width",
    "heads",
    "mlp_size",
    "model_args",
    "params",
    "inference_flops",
    "warmup_steps",
}
_SCORING_SETTINGS = {"eval_every", "max_val_images", "max_test_images"}


@dataclass(frozen=True)
class IsoFlop:
    """One budget's curve. `status` is `inside` if the best size has worse ones on both sides and the parabola peaks.

    Otherwise it is `no peak in range`, and `best_params` is just the best size that was measured. `log_error` is the
    standard error of the peak's log size, if the noise of a score is known.
    """

    train_flops: float
    sizes: int
    best_params: float
    best_value: float
    status: str
    log_error: float | None = None

    def interval(self) -> tuple[float, float]:
        """Return the ends of the best size's interval, which are NaN where it has none."""
        low, high = Estimate(np.log(self.best_params), (self.log_error or np.nan) ** 2, KNOWN).interval()
        return float(np.exp(low)), float(np.exp(high))


def _sizes(points: pd.DataFrame) -> pd.Series:
    """Return each point's parameter count, ignoring the small changes that a patch size or a stride makes to it."""
    dials = list(points.columns.intersection(DIALS))
    if not dials or points.columns.intersection(["model", "width", "depth"]).empty:
        return points["params"]
    model = without_patch(points["label"])
    sizes_per_resolution = points.groupby([model, *dials], dropna=False)["params"].transform("nunique")
    # In others' tables one name may cover several sizes, and those keep their own counts.
    has_one_size = sizes_per_resolution.groupby(model).transform("max") == 1
    return points["params"].groupby(model).transform("min").where(has_one_size, points["params"])


def _other_settings(points: pd.DataFrame) -> pd.Series:
    """Number the candidates so that those which differ only in size share a number."""

    def non_numeric_arguments(cell: object) -> str:
        return json.dumps({key: value for key, value in arguments_in(cell).items() if type(value) not in (int, float)})

    others = points[[key for key in SETTINGS if key in points and key not in _SIZE_SETTINGS | _SCORING_SETTINGS]]
    if "model_args" in points:
        others = others.assign(model_args=points["model_args"].map(non_numeric_arguments))
    return others.groupby(list(others), dropna=False).ngroup()


def _size_sweeps_of_a_search(points: pd.DataFrame, budget_index: pd.Series) -> pd.DataFrame:
    """Return one size sweep for each budget: a set of candidates that differ in size alone.

    A search changes many settings, so any other run of another size may be worse for another reason. The sweep with
    the most sizes is taken, counting up to the three that a parabola needs, and among those the one that scores best.
    """
    points = points.assign(budget_index=budget_index, size_sweep=_other_settings(points))
    if "subset_size" in points:
        had_less_data = points["subset_size"] < points["subset_size"].max()
        points = points[~had_less_data]
    # A search reruns its picks on fresh seeds, and tests only those reruns. Keeping the untested run of each size
    # gives a curve one seed throughout.
    points = points.assign(is_tested=points.get("max_test_images") != 0).sort_values(["is_tested", "choice"])
    points = points.drop_duplicates(["budget_index", "size_sweep", "params"])
    scores = points.groupby(["budget_index", "size_sweep"])["choice"]
    points = points.assign(size_count=scores.transform("size").clip(upper=3), best_score=scores.transform("max"))
    best_sweeps = points.sort_values(["size_count", "best_score"]).groupby("budget_index")["size_sweep"].last()
    is_in_best_sweep = points["size_sweep"] == points["budget_index"].map(best_sweeps)
    return points[is_in_best_sweep].sort_values(["budget_index", "params"])


def isoflop_points(family: Candidates) -> pd.DataFrame:
    """Return the best candidate of each size at each budget that has several, with the budget as `budget_flops`."""
    points = family.points
    budget_index = pd.Series(budget_indices(points["train_flops"].to_numpy(), SAME_BUDGET), index=points.index)
    if all_from_search(family.runs):
        best = _size_sweeps_of_a_search(points, budget_index)
    else:
        best = family.best(budget_index, _sizes(points))
    best = best.assign(budget_flops=points["train_flops"].groupby(budget_index).transform("max"))
    sizes = best.groupby("budget_flops")["params"]
    return best[sizes.transform("max") > _MIN_SIZE_RATIO * sizes.transform("min")]


def _seed_variance(family: Candidates) -> float:
    """Return the variance of one seed's validation score, or NaN if no candidate has two."""
    repeated = family.points[(family.points["seeds"] > 1) & (family.points["diverged_seeds"] == 0)]
    variances = np.nanvar(family.choices[repeated.index], axis=1, ddof=1)
    return float(np.average(variances, weights=repeated["seeds"] - 1)) if len(repeated) else np.nan


def _peak_error(log_size: np.ndarray, curvature: float, peak: float, variances: np.ndarray) -> float | None:
    """Return the standard error of a parabola's peak, -slope / (2 curvature), by the delta method."""
    if np.isnan(variances).any():
        return None
    # The parabola's coefficients are weighted sums of the scores.
    curvature_weights, slope_weights, _ = np.linalg.pinv(np.vander(log_size, 3))
    curvature_error = np.sqrt(curvature_weights**2 @ variances)
    # A flat curve shows a peak only where noise has bent it, so it is taken to be a standard error flatter. It keeps
    # at least a third of its curvature, so that the result stays finite.
    safe_curvature = max(-curvature - curvature_error, -curvature / 3)
    return float(np.sqrt((slope_weights + 2 * peak * curvature_weights) ** 2 @ variances) / (2 * safe_curvature))


def _curve(flops: float, points: pd.DataFrame, seed_variance: float) -> IsoFlop:
    points = points.sort_values("params")
    best_index = int(points["choice"].argmax())
    best = points.iloc[best_index]
    no_peak = IsoFlop(flops, len(points), float(best["params"]), float(best["value"]), NO_PEAK)
    # There is no peak if the smallest or the largest size is the best, up to rounding.
    if np.isclose(points["choice"].iloc[[0, -1]], best["choice"], rtol=1e-6, atol=0).any():
        return no_peak
    near = points.iloc[max(0, best_index - _NEIGHBOURS) : best_index + _NEIGHBOURS + 1]
    if near["params"].nunique() < 3:
        return no_peak
    log_size = np.log(near["params"].to_numpy(float) / best["params"])
    curvature, slope, _ = np.polyfit(log_size, near["choice"], 2)
    if curvature >= 0:
        return no_peak
    peak = -slope / (2 * curvature)
    if not log_size[0] < peak < log_size[-1]:
        return no_peak
    value = np.polyval(np.polyfit(log_size, near["value"], 2), peak)
    error = _peak_error(log_size, curvature, peak, seed_variance / near["seeds"].to_numpy())
    return IsoFlop(flops, len(points), float(best["params"] * np.exp(peak)), float(value), PEAK, error)


def isoflop_curves(family: Candidates) -> list[IsoFlop]:
    """Fit a parabola in log size to each budget's validation scores, and read the metric off at its peak."""
    seed_variance = _seed_variance(family)
    curves = isoflop_points(family).groupby("budget_flops")
    return [_curve(float(flops), points, seed_variance) for flops, points in curves]


def size_trend(curves: list[IsoFlop]) -> Trend | None:
    """Return the best size against compute, if enough budgets have a peak."""
    peaks = [curve for curve in curves if curve.status == PEAK]
    if len(peaks) < FEWEST_POINTS:
        return None
    log_flops, log_params = np.log([(peak.train_flops, peak.best_params) for peak in peaks]).T
    return Trend(log_flops, log_params, np.diag([(peak.log_error or 0) ** 2 for peak in peaks]))
