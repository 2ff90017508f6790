"""Scaling laws for the groups of a results table, and what follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, shown, suggestion
from scaling.families import our_families
from scaling.stats.candidates import Candidates, all_from_search, find_candidates
from scaling.stats.exponents import exponents_of
from scaling.stats.fit_results import Prediction
from scaling.stats.fit_summary import Fit, Fits
from scaling.stats.isoflop import NO_PEAK, PEAK, isoflop_curves, size_trend
from scaling.stats.joint import Joint, joint_axes
from scaling.stats.reading import how_it_was_read
from scaling.stats.score_law import ScoreLaw, compute_optimal, fit_scores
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
# Each group takes several fits, and so many usually mean that --by names a column of ids.
MAX_GROUPS = 1000
# With a smaller exponent, a term hardly changes over any range that was measured.
_MIN_EXPONENT = 1e-3


def _best_at_each_x(candidates: Candidates, x: list[str], data_axis: str | None, notes: list[str]) -> pd.DataFrame:
    """Return one candidate for each x: the best on validation data, where several settings were tried.

    `data_axis` is the x that says how much data a run had, if one does. What is left out is added to the `notes`.
    """
    if not data_axis:
        comparable = candidates.with_most_data()
    elif x == [data_axis]:
        comparable = candidates.on_every_subset(data_axis)
    else:
        comparable = candidates
    points = comparable.points
    if dropped := len(candidates.points) - len(points):
        why = "were not run on every subset" if data_axis else "were also run on a larger subset"
        notes.append(f"Left out {dropped} settings that {why}.")

    # Configurations overshoot one budget by different amounts. A single configuration's costs are all distinct points.
    has_rivals = points["config_id"].nunique() > 1
    positions = []
    for column in x:
        tolerance = SAME_BUDGET if has_rivals and column in COSTS.values() else 0
        positions.append(pd.Series(budget_indices(points[column].to_numpy(), tolerance), index=points.index))
    best = comparable.best(*positions)
    if dropped := len(points) - len(best):
        notes.append(
            f"Left out {dropped} settings that were not the best at their x, by {candidates.metric.chosen_on}."
        )
    return best


def _chooses_resolution(table: Table) -> bool:
    """Tell whether the runs' image size was chosen to suit each budget, as a search and a family's recipe do."""
    from_recipes = "model" in table and "config_id" in table and table.rows["model"].isin(our_families()).all()
    return bool(from_recipes) or all_from_search(table.rows)


@dataclass(frozen=True)
class _Question:
    """What `fit_laws` asks of each group."""

    y: str
    maximize: bool | None
    x: list[str]
    form: str
    predict: list[list[float]]
    targets: Sequence[float]
    budgets: Sequence[float]
    joint: Joint | None

    def _metric(self, table: Table) -> Metric:
        """Return the metric to fit. If its name does not say which way is better, assume that it improves with x."""
        maximize = self.maximize
        if maximize is None and self.form != "isoflop" and not Metric.has_direction(table, self.y):
            x = pd.concat([table.numbers(column) for column in self.x], axis=1)
            log_size = np.log(x.where(x > 0)).sum(axis=1)
            maximize = bool(len(x) > 1 and log_size.cov(table.numbers(self.y)) > 0)
        metric = Metric.of(table, self.y, maximize)
        if self.form == "isoflop" and all_from_search(table.rows):
            # A search has test scores only for its picks.
            return Metric.of(table, metric.chosen_on, metric.choice_sign > 0)
        return metric

    def answer(self, group: dict[str, Any], table: Table) -> Fit:
        try:
            candidates = find_candidates(table, self._metric(table), self.x)
            notes = [*table.notes, *candidates.notes]
            origins = set(table.rows.get("origin", ()))
            notes += [f"The numbers are {origin}." for origin in ("published", "synthetic") if origin in origins]
            reading = how_it_was_read(table, candidates, self.x)
            if self.form == "isoflop":
                return replace(self._isoflop(group, candidates.with_most_data(), notes), reading=reading)
            data_columns = [*AMOUNTS, *map(table.sources.get, AMOUNTS)]
            data_axis = next((column for column in self.x if column in data_columns), None)
            points = _best_at_each_x(candidates, self.x, data_axis, notes)
            terms = self.x
            if self.joint:
                terms = self.joint.terms
                points = self.joint.with_data(points)
            fitted = fit_scores(table, candidates, points, terms, self.form, notes)
        except InputError as error:
            return Fit(group, self.form, problem=str(error))
        params = fitted.in_metric_terms(fitted.params)
        optimal = None
        if self.joint and min(params["alpha"], params["beta"]) > _MIN_EXPONENT:
            optimal = compute_optimal(fitted, points, self.joint, self.budgets)
        elif self.joint:
            notes.append("The score does not improve with both the size and the data, so no size is best.")
        error_name = f"1 - {self.y}" if fitted.rising else self.y
        return Fit(
            group,
            self.form,
            formula=f"{error_name} = {FORMS[self.form].format(*terms)}",
            params=params,
            points=len(points),
            backtest=fitted.law.backtest,
            predictions=[self._prediction(fitted, x) for x in self.predict],
            requirements=[fitted.requirement(y) for y in self.targets],
            compute_optimal=optimal,
            left_out=notes,
            prediction_params=fitted.in_metric_terms(fitted.law.params),
            reading=reading,
        )

    def _prediction(self, fitted: ScoreLaw, x: list[float]) -> Prediction:
        if not self.joint:
            return fitted.prediction(x)
        point = self.joint.with_data(pd.DataFrame([x], columns=self.x))
        return replace(fitted.prediction(point[self.joint.terms].iloc[0].tolist()), x=x)

    def _isoflop(self, group: dict[str, Any], candidates: Candidates, notes: list[str]) -> Fit:
        curves = isoflop_curves(candidates)
        if not curves:
            raise InputError("no budget was run with more than one model size. Sweep model at fixed FLOP budgets.")
        peaks = sum(curve.status == PEAK for curve in curves)
        params = {}
        interval = None
        if trend := size_trend(curves):
            (exponent,) = exponents_of({"": trend}, falling=False).families
            intercept = trend.at(log_x=np.zeros(1)).value[0]
            params = {"a": float(np.exp(intercept)), "alpha": exponent.value}
            interval = exponent.low, exponent.high
        if peaks < len(curves):
            notes.append(f"Left out {len(curves) - peaks} budgets with {NO_PEAK}.")
        if candidates.metric.name != self.y:
            notes.append(f"The scores are {candidates.metric.name}, since a search tests only its picks.")
        formula = "best params = a * train_flops^alpha"
        return Fit(group, self.form, formula, params, peaks, isoflop=curves, left_out=notes, alpha_interval=interval)


def _as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) or np.isscalar(value) else list(value)


def _as_numbers(table: Table, column: str) -> str:
    """Return our numeric copy of a column that has a unit in its header, or text such as `25%` in its cells."""
    if column in table.factors or not pd.api.types.is_numeric_dtype(table.rows[column]):
        column = next((ours for ours, source in table.sources.items() if source == column), column)
    table.numbers(column)  # Refuses a column that holds no numbers.
    return column


def _axes_of(table: Table, form: str, axes: list[str], metric: str) -> list[str]:
    """Check that some columns suit a form, and return those that it is fitted on."""
    if form == "isoflop":
        return [table.column("params"), table.column("train_flops")]
    if form not in FORMS:
        raise InputError(f"unknown form {shown(form)}. {suggestion(form, [*FORMS, 'isoflop'])}")
    needed = 2 if form == "joint" else 1
    if len(axes) != needed or len(set(axes)) != needed or metric in axes:
        raise InputError(f"the {form} law takes {'two different --x' if form == 'joint' else 'one --x'}, other than y.")
    return axes


def _python_value(cell: Any) -> Any:
    if pd.isna(cell):
        return None
    return cell.item() if isinstance(cell, np.generic) else cell


def _groups(table: Table, by: list[str], axes: list[str]) -> list[tuple[dict[str, Any], Table]]:
    """Split a table into the parts that get a law each, and return each with the values that name it."""
    # Runs at different resolutions get separate laws, unless the resolution was tuned like any other setting.
    resolution_was_tuned = "image_size" in table.roles or _chooses_resolution(table)
    resolution = [] if resolution_was_tuned else varying(table.rows, ["image_size"])
    for name in by:
        table = with_argument(table, name)
    if not by and "family" in table:
        by = ["family"]
    name_of_column = {table.column(name): name for name in by}
    for column in (*varying_conditions(table), *resolution):
        if column not in axes:
            name_of_column.setdefault(column, column)
    if not name_of_column:
        return [({}, table)]
    groups = table.rows.groupby(list(name_of_column), dropna=False)
    if len(groups) > MAX_GROUPS:
        raise InputError(f"--by gives {len(groups):,} groups, and the limit is {MAX_GROUPS:,}. Group by fewer columns.")
    return [
        (dict(zip(name_of_column.values(), map(_python_value, values), strict=True)), table.with_rows(rows))
        for values, rows in groups
    ]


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
    axes = [table.column(name) for name in _as_list(x)]
    metric = Metric.column_in(table, y)
    form = form or ("joint" if len(axes) == 2 else "saturating")
    axes = _axes_of(table, form, axes, metric)
    predict_at = [[float(value) for value in _as_list(point)] for point in predict]
    if any(len(point) != len(axes) or not all(0 < value < np.inf for value in point) for point in predict_at):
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
    if form == "isoflop":
        for column in axes:
            refuse_doubtful_unit(table, column)

    question = _Question(metric, maximize, axes, form, predict_at, targets, budgets, joint)
    fits = Fits(question.answer(group, runs) for group, runs in _groups(table, _as_list(by), axes))
    if not fits:
        raise InputError("the table has no rows. Run the sweep first.")
    if all(fit.problem for fit in fits):
        raise InputError(str(fits[0].problem))
    return fits
