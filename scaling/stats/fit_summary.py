"""What `fit_laws` returns: fitted laws that print in plain words."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from scaling.printing import Printable, one_line, under_headings
from scaling.stats.fit_results import ComputeOptimal, FitResult, Prediction, Requirement
from scaling.stats.isoflop import PEAK, IsoFlop
from scaling.stats.summaries import bracketed
from scaling.study.units import format_count
from scaling.tables.columns import with_unit

# Parameters are printed to four digits, so two sets that are closer than this would look alike.
_SAME_PARAMETER = 2e-3


@dataclass(frozen=True, repr=False)
class Fit(Printable, FitResult):
    """One group's law. `FitResult` describes the fields."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self) -> str:
        heading = ", ".join(f"{key} {value}" for key, value in self.group.items()) or "All rows"
        return under_headings({one_line(heading): [one_line(line) for line in _fit_lines(self)]})


class Fits(Printable, list[Fit]):
    """A list with each group's law."""

    def summary(self) -> str:
        return "\n\n".join(fit.summary() for fit in self)


def _fit_lines(fit: FitResult) -> Iterator[str]:
    """Yield a fit's form, its parameters, its back-test, its answers and what it left out."""
    if fit.problem:
        yield f"No fit: {fit.problem}"
        return
    yield f"{fit.form}: {fit.formula}, from {fit.points} points"
    yield from _parameter_lines(fit)
    if fit.backtest:
        held_out = "largest point" if fit.backtest.points == 1 else f"{fit.backtest.points} largest points"
        yield f"Fitted without its {held_out}, it is off there by {fit.backtest.error:.1%} of the error."
    elif not fit.isoflop:
        yield "There are too few points to test the law by predicting the largest."

    yield from map(_isoflop_line, fit.isoflop)
    yield from map(_prediction_line, fit.predictions)
    yield from map(_requirement_line, fit.requirements)
    if fit.compute_optimal:
        yield from _compute_optimal_lines(fit.compute_optimal)

    if any(answer.low is not None for answer in fit.predictions) or any(answer.low for answer in fit.requirements):
        yield f"Brackets are {fit.level:.0%} intervals for a new point."
    if fit.reading:
        yield f"Read as: {fit.reading}."
    yield from fit.left_out
    if not any(note.startswith(("Left out", "Skipped")) for note in fit.left_out):
        yield "Nothing was left out."


def _equations(params: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in params.items())


def _if_extrapolated(extrapolated: bool) -> str:
    return ", extrapolated" if extrapolated else ""


def _parameter_lines(fit: FitResult) -> Iterator[str]:
    quoted = _equations(fit.params)
    if fit.alpha_interval:
        low, high = fit.alpha_interval
        quoted += bracketed(low, high, "{:.3g}".format)
    yield quoted or "An exponent needs a peak at three budgets."
    predicting = fit.prediction_params
    if not all(math.isclose(fit.params[name], predicting[name], rel_tol=_SAME_PARAMETER) for name in predicting):
        how = "favours the largest runs" if fit.form == "joint" else "allows for the points' scatter and bend"
        yield f"Quote those parameters. Predictions come from a fit that {how}: {_equations(predicting)}"


def _isoflop_line(curve: IsoFlop) -> str:
    budget = with_unit(curve.train_flops, "train_flops")
    best = f"{format_count(curve.best_params)} parameters, with {curve.best_value:.4g}"
    if curve.status == PEAK:
        return f"At {budget}, a parabola through {curve.sizes} sizes peaks at {best} (fitted, not measured)."
    return f"At {budget}, the best of {curve.sizes} sizes is {best} ({curve.status})."


def _prediction_line(prediction: Prediction) -> str:
    coordinates = prediction.x if isinstance(prediction.x, list) else [prediction.x]
    x = ", ".join(f"{value:.4g}" for value in coordinates)
    interval = bracketed(prediction.low, prediction.high, "{:.4g}".format) or " (too few points for an interval)"
    return f"At {x}: {prediction.y:.4g}{interval}{_if_extrapolated(prediction.extrapolated)}"


def _requirement_line(requirement: Requirement) -> str:
    if requirement.x is None:
        return f"{requirement.y:g} is never reached under this law."
    interval = bracketed(requirement.low, requirement.high, "{:.4g}".format)
    if not interval:
        interval = " (perhaps never)" if requirement.low else " (no interval)"
    return f"{requirement.y:g} needs {requirement.x:.4g}{interval}{_if_extrapolated(requirement.extrapolated)}"


def _compute_optimal_lines(optimal: ComputeOptimal) -> Iterator[str]:
    yield f"Compute-optimal size: {optimal.coefficient:.4g} * FLOPs^{optimal.exponent:.3f} parameters"
    for best in optimal.budgets:
        yield (
            f"At {with_unit(best.train_flops, 'train_flops')}: {format_count(best.params)} parameters on "
            f"{format_count(best.images_seen)} {optimal.data_unit} "
            f"give {best.y:.4g}{_if_extrapolated(best.extrapolated)}"
        )
    if optimal.assumption:
        yield optimal.assumption
