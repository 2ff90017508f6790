"""Scaling laws for the groups of a results table, and what follows from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, shown, suggestion
from scaling.families import our_families
from scaling.stats.candidates import Candidates, find_candidates
from scaling.stats.estimate import Estimate, known
from scaling.stats.exponents import exponents_of
from scaling.stats.fit_results import ComputeOptimal, Fit, Fits, Optimum, Prediction, Requirement
from scaling.stats.isoflop import NO_PEAK, PEAK, isoflop_curves, size_trend
from scaling.stats.joint import Joint, joint_axes
from scaling.stats.law import Doubts, Law, fit_law, fit_parameters
from scaling.stats.reading import how_it_was_read
from scaling.stats.tuning_left import tuning_left
from scaling.study.run import SEARCH_LABEL
from scaling.tables.arguments import with_argument
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.columns import AMOUNTS, COSTS, varying
from scaling.tables.magnitudes import refuse_doubtful_unit
from scaling.tables.metric import Metric
from scaling.tables.read import AnyTable, as_table
from scaling.tables.roles import varying_conditions
from scaling.tables.table import Table
from scaling.tables.where import Where, select

FORMS = {"saturating": "e + a / {0}^alpha", "power": "a / {0}^alpha", "joint": "e + a / {0}^alpha + b / {1}^beta"}
MAX_GROUPS = 1000
# A loss with negative values is measured from a point this many times its range below the lowest.
_ROOM_BELOW = 3
# Below this, a term hardly changes over any range that was measured.
_LEAST_EXPONENT = 1e-3


@dataclass(frozen=True)
class _Fitted:
    """A law with its way back from errors to scores, and the seeds' uncertainty about the level of the whole curve.

    `params` are those to quote, and `zero` is the loss that errors are measured from.
    """

    law: Law
    params: dict[str, float]
    rising: bool
    zero: float
    seed_variance: float

    def in_own_terms(self, params: dict[str, float]) -> dict[str, float]:
        return params | {"e": params["e"] + self.zero} if self.zero else params

    def log_error(self, x: np.ndarray) -> Estimate:
        estimate = self.law.predict(x)
        return Estimate(estimate.value, estimate.variance + self.seed_variance, estimate.degrees_of_freedom)

    def score(self, log_error: float) -> float:
        error = np.exp(min(log_error, 700))
        return float(np.maximum(0, 1 - error) if self.rising else error + self.zero)

    def prediction(self, x: Sequence[float]) -> Prediction:
        estimate = self.log_error(np.array([x]))
        ends = [known(self.score(end[0])) for end in estimate.interval()]
        low, high = ends[::-1] if self.rising else ends
        y = self.score(estimate.value[0])
        return Prediction(x[0] if len(x) == 1 else list(x), y, low, high, not self.law.covers(np.array(x)))

    def requirement(self, y: float) -> Requirement:
        if not (0 < y < 1 if self.rising else np.isfinite(y)):
            raise InputError(
                f"the target {y:g} is out of the metric's range. Give an accuracy as a fraction, like 0.9."
            )
        error, params = 1 - y if self.rising else y - self.zero, self.law.params
        if error <= params.get("e", 0) or params["alpha"] < 1e-6:
            return Requirement(y, None, None, None, True)
        log_x = np.log(params["a"] / (error - params.get("e", 0))) / params["alpha"]
        if abs(log_x) > 300:
            return Requirement(y, None, None, None, True)
        # The interval is the stretch of x over which the prediction's own interval holds the target.
        grid = np.exp(log_x + np.linspace(-20, 20, 8001))
        low, high = self.log_error(grid[:, None]).interval()
        too_little, enough = grid[:4000][low[:4000] > np.log(error)], grid[4000:][high[4000:] < np.log(error)]
        ends = [float(side[place]) if len(side) else None for side, place in ((too_little, -1), (enough, 0))]
        return Requirement(y, float(grid[4000]), ends[0], ends[1], not self.law.covers(grid[4000]))


def _compute_optimal(fitted: _Fitted, points: pd.DataFrame, joint: Joint, budgets: Sequence[float]) -> ComputeOptimal:
    """Minimise the law at fixed cost, over the model's size N and the data D that it sees."""
    gamma, log_k, assumption = joint.cost_of_an_example(points)
    a, alpha, b, beta = (fitted.params[name] for name in ("a", "alpha", "b", "beta"))
    if not joint.size_first:
        a, alpha, b, beta = b, beta, a, alpha
    exponent = beta / (alpha + beta * gamma)
    coefficient = np.exp(np.log(alpha * a / (beta * gamma * b)) / (alpha + beta * gamma) - exponent * log_k)
    optima = []
    for flops in budgets:
        params = coefficient * flops**exponent
        seen = flops / np.exp(log_k) / params**gamma
        best = fitted.prediction([params, seen] if joint.size_first else [seen, params])
        optima.append(Optimum(flops, float(params), float(seen), best.y, best.extrapolated))
    return ComputeOptimal(float(coefficient), float(exponent), optima, joint.data_unit, assumption)


def _choose(candidates: Candidates, x: list[str], amount: str | None, say: Callable[[str], None]) -> pd.DataFrame:
    """Return one candidate for each x: the best on validation data, where several settings were tried.

    `amount` is the x that says how much data a run had, if one does.
    """
    alike = candidates.on_every_subset(x[0]) if x == [amount] else candidates
    alike = alike if amount else alike.with_most_data()
    if dropped := len(candidates.points) - len(alike.points):
        why = "were not run on every subset" if amount else "were also run on a larger subset"
        say(f"Left out {dropped} settings that {why}.")
    points = alike.points
    tolerance = SAME_BUDGET if points["config_id"].nunique() > 1 else 0
    places = (budget_indices(points[column].to_numpy(), tolerance * (column in COSTS.values())) for column in x)
    best = alike.best(*(pd.Series(place, index=points.index) for place in places))
    if dropped := len(points) - len(best):
        say(f"Left out {dropped} settings that another beat at the same x, on {candidates.metric.chosen_on}.")
    return best


def _fit_points(
    table: Table, candidates: Candidates, points: pd.DataFrame, x: list[str], form: str, say: Callable
) -> _Fitted:
    metric, values = candidates.metric, points["value"]
    trend = np.log(points[x]).sum(axis=1).cov(values) if len(points) > 1 else 0
    rising = metric.sign > 0
    if metric.kind == "score" and not values.between(0, 1).all():
        raise InputError(
            f"{metric.name} rises with no known ceiling, so it has no error to fit. Fit its distance from one."
        )
    if (trend < 0) if rising else (trend > 0):
        raise InputError(f"{metric.name} does not improve with {' and '.join(x)}, so no falling power law fits it.")
    zero = 0.0
    if not rising and values.min() < 0:
        if form == "power":
            raise InputError(f"{metric.name} has negative values, which a pure power law never has. Drop --form power.")
        zero = float(values.min() - _ROOM_BELOW * np.ptp(values))
        say(f"{metric.name} has negative values, so its error is measured from {zero:.4g}.")
    errors = 1 - values if rising else values - zero
    if dropped := int((errors <= 0).sum()):
        say(f"Left out {dropped} points with no error left, which has no logarithm.")
    points, errors = points[errors > 0], errors[errors > 0]
    curve = points[x].to_numpy(float), errors.to_numpy(), form != "power"
    spread = pd.DataFrame(candidates.scores[points.index]).sem(axis=1).to_numpy() / errors.to_numpy()
    seed_variance = float(np.nanmean(spread**2)) if np.isfinite(spread).any() else 0.0
    left = np.zeros(len(points))
    if len(x) == 1 and x[0] in COSTS.values() and len(points):
        left = tuning_left(table, metric, x[0], curve[0][:, 0])
    law = fit_law(*curve, doubts=Doubts(spread**2, left))
    return _Fitted(law, fit_parameters(*curve), rising, zero, seed_variance)


def _is_a_search(table: Table) -> bool:
    return "sweep" in table and bool((table.rows["sweep"] == SEARCH_LABEL).all())


def _chooses_resolution(table: Table) -> bool:
    """A search and a family's recipe both choose the resolution for the budget."""
    from_recipes = "model" in table and "config_id" in table and table.rows["model"].isin(our_families()).all()
    return bool(from_recipes) or _is_a_search(table)


@dataclass(frozen=True)
class _Question:
    y: str
    maximize: bool | None
    x: list[str]
    form: str
    predict: list[list[float]]
    targets: Sequence[float]
    budgets: Sequence[float]
    joint: Joint | None

    def _metric(self, table: Table) -> Metric:
        """A law is of something that improves, so where its name does not say which way is better, its trend does."""
        maximize = self.maximize
        if maximize is None and self.form != "isoflop" and not Metric.has_direction(table, self.y):
            size = np.log(pd.concat([table.numbers(column) for column in self.x], axis=1).where(lambda x: x > 0))
            maximize = bool(len(size) > 1 and size.sum(axis=1).cov(table.numbers(self.y)) > 0)
        metric = Metric.of(table, self.y, maximize)
        if self.form == "isoflop" and _is_a_search(table):
            # It tests only its picks.
            return Metric.of(table, metric.chosen_on, metric.choice_sign > 0)
        return metric

    def answer(self, group: dict[str, Any], table: Table) -> Fit:
        try:
            candidates = find_candidates(table, self._metric(table), self.x)
            notes = [*table.notes, *candidates.notes]
            notes += [
                f"The numbers are {origin}."
                for origin in {"published", "synthetic"} & set(table.rows.get("origin", ()))
            ]
            reading = how_it_was_read(table, candidates, self.x)
            if self.form == "isoflop":
                return replace(self._isoflop(group, candidates.with_most_data(), notes), reading=reading)
            amounts = [*AMOUNTS, *map(table.sources.get, AMOUNTS)]
            points = _choose(candidates, self.x, next((x for x in self.x if x in amounts), None), notes.append)
            terms = self.joint.terms if self.joint else self.x
            points = self.joint.with_data(points) if self.joint else points
            fitted = _fit_points(table, candidates, points, terms, self.form, notes.append)
        except InputError as error:
            return Fit(group, self.form, problem=str(error))
        params = fitted.in_own_terms(fitted.params)
        optimal = None
        if self.joint and min(params["alpha"], params["beta"]) > _LEAST_EXPONENT:
            optimal = _compute_optimal(fitted, points, self.joint, self.budgets)
        elif self.joint:
            notes.append("The score does not improve with both the size and the data, so no size is best.")
        return Fit(
            group,
            self.form,
            formula=f"{'1 - ' if fitted.rising else ''}{self.y} = {FORMS[self.form].format(*terms)}",
            params=params,
            points=len(points),
            backtest=fitted.law.backtest,
            predictions=[self._prediction(fitted, x) for x in self.predict],
            requirements=[fitted.requirement(y) for y in self.targets],
            compute_optimal=optimal,
            left_out=notes,
            prediction_params=fitted.in_own_terms(fitted.law.params),
            reading=reading,
        )

    def _prediction(self, fitted: _Fitted, x: list[float]) -> Prediction:
        if not self.joint:
            return fitted.prediction(x)
        point = self.joint.with_data(pd.DataFrame([x], columns=self.x))
        return replace(fitted.prediction(point[self.joint.terms].iloc[0].tolist()), x=x)

    def _isoflop(self, group: dict[str, Any], candidates: Candidates, notes: list[str]) -> Fit:
        curves = isoflop_curves(candidates)
        if not curves:
            raise InputError("no budget was run with more than one model size. Sweep model at fixed FLOP budgets.")
        peaks = sum(curve.status == PEAK for curve in curves)
        params, interval = {}, None
        if trend := size_trend(curves):
            (exponent,) = exponents_of({"": trend}, falling=False).families
            params = {"a": float(np.exp(trend.at(np.zeros(1)).value[0])), "alpha": exponent.value}
            interval = exponent.low, exponent.high
        if peaks < len(curves):
            notes.append(f"Left out {len(curves) - peaks} budgets with {NO_PEAK}.")
        if candidates.metric.name != self.y:
            notes.append(f"The scores are {candidates.metric.name}, since a search tests only its picks.")
        formula = "best params = a * train_flops^alpha"
        return Fit(group, self.form, formula, params, peaks, isoflop=curves, left_out=notes, alpha_interval=interval)


def _listing(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) or np.isscalar(value) else list(value)


def _as_numbers(table: Table, column: str) -> str:
    """Return ours in place of a column that has a unit in its header, or text such as `25%` in its cells."""
    if column in table.factors or not pd.api.types.is_numeric_dtype(table.rows[column]):
        column = next((ours for ours, source in table.sources.items() if source == column), column)
    table.numbers(column)
    return column


def fit_laws(
    table: AnyTable,
    x: str | Sequence[str],
    y: str,
    by: str | Sequence[str] = (),
    *,
    form: str | None = None,
    predict: Sequence[float | Sequence[float]] = (),
    targets: Sequence[float] = (),
    budgets: Sequence[float] = (),
    where: Where = None,
    maximize: bool | None = None,
) -> Fits:
    """Fit a law to each group of a table: by default each family, and always each data set, stage and resolution.

    `form` is `saturating` or `power` for one x, and `joint` for two. `isoflop` takes x = params and train_flops.
    """
    table = select(as_table(table), where)
    axes, metric = [table.column(name) for name in _listing(x)], Metric.column_in(table, y)
    form = form or ("joint" if len(axes) == 2 else "saturating")
    if form not in (*FORMS, "isoflop"):
        raise InputError(f"unknown form {shown(form)}. {suggestion(form, [*FORMS, 'isoflop'])}")
    if form == "isoflop":
        axes = [table.column("params"), table.column("train_flops")]
    elif len(set(axes)) != len(axes) or len(axes) != 1 + (form == "joint") or metric in axes:
        raise InputError(f"the {form} law takes {'two different --x' if form == 'joint' else 'one --x'}, other than y.")
    at = [[float(value) for value in _listing(point)] for point in predict]
    if any(len(point) != len(axes) or not all(0 < value < np.inf for value in point) for point in at):
        raise InputError("--predict takes one positive number for each --x, as in 1e21, or 86M,300M for two.")
    if targets and len(axes) > 1:
        raise InputError("--target needs a law with one --x. For a joint law, use --budget.")
    if budgets and form != "joint":
        raise InputError("--budget needs a joint law: --x params --x images_seen. For one --x, use --predict.")
    axes = [_as_numbers(table, column) for column in axes]
    joint = None
    if form == "joint":
        table, axes, joint = joint_axes(table, axes)
        if budgets and not joint:
            raise InputError(
                "--budget needs --x params, and a second --x that gives a run's FLOPs: train_flops, tokens, or "
                "images_seen in a table with train_flops or inference_flops. Name them as in --column params=COLUMN."
            )
    for column in axes if form == "isoflop" else ():
        refuse_doubtful_unit(table, column)

    # A law is of one resolution, unless it is told otherwise.
    is_a_setting = "image_size" in table.roles or _chooses_resolution(table)
    resolution = [] if is_a_setting else varying(table.rows, ["image_size"])
    for name in _listing(by):
        table = with_argument(table, name)
    names = {table.column(name): name for name in _listing(by) or (["family"] if "family" in table else [])}
    names |= {column: column for column in (*varying_conditions(table), *resolution) if column not in {*names, *axes}}
    groups = table.rows.groupby(list(names), dropna=False) if names else [((), table.rows)]
    if len(groups) > MAX_GROUPS:
        raise InputError(f"--by gives {len(groups):,} groups, and the limit is {MAX_GROUPS:,}. Group by fewer columns.")
    question = _Question(metric, maximize, axes, form, at, targets, budgets, joint)
    fits = Fits()
    for values, rows in groups:
        plain = (None if pd.isna(value) else value.item() if hasattr(value, "item") else value for value in values)
        fits.append(question.answer(dict(zip(names.values(), plain, strict=True)), table.with_rows(rows)))
    if all(fit.problem for fit in fits):
        raise InputError(next((fit.problem for fit in fits), None) or "the table has no rows. Run the sweep first.")
    return fits
