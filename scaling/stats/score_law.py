"""A law of a metric's scores. It is fitted to their errors, and answers in the metric's own terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.stats.candidates import Candidates
from scaling.stats.estimate import Estimate, known
from scaling.stats.fit_results import ComputeOptimal, Optimum, Prediction, Requirement
from scaling.stats.joint import Joint
from scaling.stats.law import Law, PointErrors, fit_law, fit_parameters
from scaling.stats.tuning_gain import tuning_gain
from scaling.tables.columns import COSTS
from scaling.tables.table import Table

# A loss with negative values is measured from a point this many times its range below the lowest.
_ROOM_BELOW = 3
# A float overflows a little above e to this power.
_MAX_LOG = 700
# A target counts as never reached if the law's exponent is below the first of these, or ln x would pass the second.
_FLAT_EXPONENT = 1e-6
_MAX_LOG_X = 300
# A requirement's interval is read off this grid of offsets in ln x. Its middle entry is 0.
_LOG_X_OFFSETS = np.linspace(-20, 20, 8001)


@dataclass(frozen=True)
class ScoreLaw:
    """A law that was fitted to errors, with what is needed to turn its predictions back into scores.

    `params` are the parameters to quote. `rising` says that higher scores are better, `zero` is the loss that errors
    are measured from, and `seed_variance` is the variance of a point's log error over seeds.
    """

    law: Law
    params: dict[str, float]
    rising: bool
    zero: float
    seed_variance: float

    def in_metric_terms(self, params: dict[str, float]) -> dict[str, float]:
        """Return parameters whose floor is measured from 0, as the metric is."""
        return params | {"e": params["e"] + self.zero} if self.zero else params

    def log_error(self, x: np.ndarray) -> Estimate:
        estimate = self.law.predict(x)
        return Estimate(estimate.value, estimate.variance + self.seed_variance, estimate.degrees_of_freedom)

    def score(self, log_error: float) -> float:
        error = np.exp(min(log_error, _MAX_LOG))
        return float(np.maximum(0, 1 - error) if self.rising else error + self.zero)

    def prediction(self, x: Sequence[float]) -> Prediction:
        estimate = self.log_error(np.array([x]))
        ends = [known(self.score(end[0])) for end in estimate.interval()]
        low, high = ends[::-1] if self.rising else ends
        y = self.score(estimate.value[0])
        return Prediction(x[0] if len(x) == 1 else list(x), y, low, high, not self.law.covers(np.array(x)))

    def requirement(self, y: float) -> Requirement:
        """Return the x at which the law reaches a target score."""
        is_in_range = 0 < y < 1 if self.rising else np.isfinite(y)
        if not is_in_range:
            raise InputError(
                f"the target {y:g} is out of the metric's range. Give an accuracy as a fraction, like 0.9."
            )
        error = 1 - y if self.rising else y - self.zero
        params = self.law.params
        floor = params.get("e", 0)
        never = Requirement(y, None, None, None, extrapolated=True)
        if error <= floor or params["alpha"] < _FLAT_EXPONENT:
            return never
        log_x = np.log(params["a"] / (error - floor)) / params["alpha"]
        if abs(log_x) > _MAX_LOG_X:
            return never

        # The interval is the stretch of x over which the prediction's own interval holds the target.
        grid = np.exp(log_x + _LOG_X_OFFSETS)
        middle = len(grid) // 2
        low, high = self.log_error(grid[:, None]).interval()
        too_little = grid[:middle][low[:middle] > np.log(error)]
        enough = grid[middle:][high[middle:] < np.log(error)]
        return Requirement(
            y,
            x=float(grid[middle]),
            low=float(too_little[-1]) if len(too_little) else None,
            high=float(enough[0]) if len(enough) else None,
            extrapolated=not self.law.covers(grid[middle]),
        )


def compute_optimal(fitted: ScoreLaw, points: pd.DataFrame, joint: Joint, budgets: Sequence[float]) -> ComputeOptimal:
    """Minimise a / N^alpha + b / D^beta over the model's size N and its data D, at a fixed cost of k N^gamma D."""
    gamma, log_k, assumption = joint.cost_of_an_example(points)
    size_then_data = ("a", "alpha", "b", "beta") if joint.size_first else ("b", "beta", "a", "alpha")
    a, alpha, b, beta = (fitted.params[name] for name in size_then_data)
    exponent = beta / (alpha + beta * gamma)
    coefficient = np.exp(np.log(alpha * a / (beta * gamma * b)) / (alpha + beta * gamma) - exponent * log_k)
    optima = []
    for flops in budgets:
        params = coefficient * flops**exponent
        seen = flops / np.exp(log_k) / params**gamma
        best = fitted.prediction([params, seen] if joint.size_first else [seen, params])
        optima.append(Optimum(flops, float(params), float(seen), best.y, best.extrapolated))
    return ComputeOptimal(float(coefficient), float(exponent), optima, joint.data_unit, assumption)


def fit_scores(
    table: Table, candidates: Candidates, points: pd.DataFrame, x: list[str], form: str, notes: list[str]
) -> ScoreLaw:
    """Turn the points' scores into positive errors, and fit a law to those. Adjustments are added to `notes`."""
    metric = candidates.metric
    values = points["value"]
    rising = metric.sign > 0
    if metric.kind == "score" and not values.between(0, 1).all():
        raise InputError(
            f"{metric.name} rises with no known ceiling, so it has no error to fit. Fit its distance from one."
        )
    trend = np.log(points[x]).sum(axis=1).cov(values) if len(points) > 1 else 0
    if metric.sign * trend < 0:
        raise InputError(f"{metric.name} does not improve with {' and '.join(x)}, so no falling power law fits it.")

    zero = 0.0
    if not rising and values.min() < 0:
        if form == "power":
            raise InputError(f"{metric.name} has negative values, which a pure power law never has. Drop --form power.")
        zero = float(values.min() - _ROOM_BELOW * np.ptp(values))
        notes.append(f"{metric.name} has negative values, so its error is measured from {zero:.4g}.")
    errors = 1 - values if rising else values - zero
    if dropped := int((errors <= 0).sum()):
        notes.append(f"Left out {dropped} points with no error left, which has no logarithm.")
    points = points[errors > 0]
    errors = errors[errors > 0].to_numpy()
    inputs = points[x].to_numpy(float)

    seed_errors = pd.DataFrame(candidates.scores[points.index]).sem(axis=1).to_numpy() / errors
    seed_variance = float(np.nanmean(seed_errors**2)) if np.isfinite(seed_errors).any() else 0.0
    tuning_gains = np.zeros(len(points))
    if len(x) == 1 and x[0] in COSTS.values() and len(points):
        tuning_gains = tuning_gain(table, metric, x[0], inputs[:, 0])
    has_floor = form != "power"
    law = fit_law(inputs, errors, has_floor, point_errors=PointErrors(seed_errors**2, tuning_gains))
    return ScoreLaw(law, fit_parameters(inputs, errors, has_floor), rising, zero, seed_variance)
