"""The points of the figures that judge a study: its tuning, its laws, its winners, its best sizes and its classes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.printing import one_line
from scaling.report.points import compute_points, isoflop_points, tidy
from scaling.report.views import budgets_of, budgets_with_runs, on_each_subset
from scaling.stats.candidates import DIALS, Candidates, find_candidates, without_patch
from scaling.stats.comparison import Comparison, Standing
from scaling.stats.contest import Contest
from scaling.stats.fit import fit_laws
from scaling.stats.growth import EXTRAPOLATED_BY
from scaling.stats.isoflop import isoflop_curves
from scaling.stats.question import at_their_time_budgets, cost_named, default_cost, has_time_budgets
from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.columns import ALL_COSTS, COSTS, varying
from scaling.tables.metric import Metric
from scaling.tables.read import AnyTable, as_table
from scaling.tables.roles import SETTINGS
from scaling.tables.table import Table

# These columns are not tuned settings: they name a model, follow from it, or say how it was scored.
_NOT_SEARCHED = {
    "family", "model", "params", "inference_flops", "code_id", "config_id", "heads", "mlp_size", "name", "run_id",
    "width", "depth", "eval_every", "max_val_images", "max_test_images",
}  # fmt: skip
# The captions in `study_exhibits.py` state these two.
_MOST_BUDGETS = 5
_MOST_CLASSES = 20
# A law is drawn through this many points within the runs' range, and this many beyond it.
_FITTED_POINTS = 20
_EXTRAPOLATED_POINTS = 8


def tuned_candidates(table: Table, metric: Metric) -> Candidates:
    """Return the candidates, scored on the metric that they are chosen on, each with its `budget_index`."""
    cost = COSTS.get(default_cost(table) or "")
    if cost == "train_seconds":
        # Measured times differ from run to run, so only times that were set as budgets can group runs.
        if not has_time_budgets(table):
            cost = None
        table = at_their_time_budgets(table)
    chosen_on = Metric.of(table, metric.chosen_on, metric.choice_sign > 0)
    candidates = find_candidates(table, chosen_on, [cost] if cost else []).with_most_data()
    points = candidates.points
    points["cost"] = cost or ""
    if cost:
        points["budget_index"] = budget_indices(points[cost].to_numpy(float), SAME_BUDGET)
        points["budget_cost"] = points[cost].groupby(points["budget_index"]).transform("max")
    else:
        # With no cost to go by, all runs count as one budget.
        points["budget_index"] = 0
        points["budget_cost"] = np.nan
    return candidates


def searched_settings(candidates: Candidates) -> list[str]:
    """Return the settings that were tried at several values for one model and budget, the learning rate first."""
    points = candidates.points
    keys = []
    for key in varying(points, dict.fromkeys(["lr", *candidates.grouping.settings, *SETTINGS])):
        if key in _NOT_SEARCHED:
            continue
        # A label holds the patch size and the other `DIALS`, so with them each value would count as a model of its own.
        models = without_patch(points["label"]) if key in DIALS else points["label"]
        if points.groupby(["family", models, "budget_index"])[key].nunique().max() > 1:
            keys.append(key)
    return keys


def points_of_setting(candidates: Candidates, key: str) -> pd.DataFrame:
    """Return each family's best candidate at each value of `key`. A curve is one family's points at one budget."""
    points = candidates.points.dropna(subset=key)
    curve = ["family", "budget_index"]
    best = points.loc[points.groupby([*curve, key])["choice"].idxmax()]
    # A curve of one value is dropped, unless the family has no longer one. The family is then shown as untuned.
    values_tried = best.groupby(curve)[key].transform("size")
    is_untuned_family = values_tried.groupby(best["family"]).transform("max") == 1
    best = best[(values_tried > 1) | is_untuned_family]
    rank_from_largest = best.groupby("family")["budget_index"].rank(method="dense", ascending=False)
    best = best[rank_from_largest <= _MOST_BUDGETS]

    is_best = best.index.isin(best.groupby(curve)["choice"].idxmax())
    values = best.groupby(curve)[key]
    if pd.api.types.is_numeric_dtype(best[key]) and not pd.api.types.is_bool_dtype(best[key]):
        # No value below 0 could be tried, so 0 does not count as an edge.
        is_lowest = (best[key] == values.transform("min")) & (best[key] != 0)
        is_highest = best[key] == values.transform("max")
        at_edge = is_best & (is_lowest | is_highest)
    else:
        # A value that ran alone at its budget has beaten no other.
        is_best &= (values.transform("size") > 1).to_numpy()
        at_edge = False
    best = best.assign(setting=key, setting_value=best[key], best=is_best, at_edge=at_edge)
    return tidy(best, candidates, "cost", "budget_cost", "setting", "setting_value", "best", "at_edge")


def setting_points(
    table: AnyTable, key: str = "lr", metric: str | Metric | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return each family's best validation score at each value of a setting, for its largest budgets.

    Each curve's `best` is marked, and is `at_edge` if no value beyond it was tried.
    """
    table = as_table(table)
    candidates = tuned_candidates(table, Metric.of(table, metric, maximize))
    column = table.column(key)
    if column not in candidates.points:
        raise InputError(
            f"{key} is not a setting that varies in this table. Choose another, or say --role {key}=setting."
        )
    return points_of_setting(candidates, column)


def law_points(
    table: AnyTable, metric: str | Metric | None = None, cost: str = "train_flops", *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return each family's best score at each cost, and its law up to ten times as far, with the law's 90% interval.

    `kind` is `measured`, `fitted` or `extrapolated`. A family that has no law is left out.
    """
    table = as_table(table)
    metric = Metric.of(table, metric, maximize)
    cost = ALL_COSTS.get(cost, cost)
    if cost == "train_seconds":
        table = at_their_time_budgets(table)
    # The resolution counts as a setting here, so that a family's frontier takes the best of its resolutions.
    table = table.with_roles({"image_size": "setting"} if "image_size" in table else {})
    parts = []
    for family, family_points in compute_points(table, metric, cost).groupby("family"):
        family_table = table.keeping(table.rows["family"] == family)
        candidates = find_candidates(family_table, metric, [cost]).with_most_data()
        budget_index = pd.Series(budget_indices(candidates.points[cost].to_numpy(float)), candidates.points.index)
        best = tidy(candidates.best(budget_index), candidates, cost)
        low, high = family_points[cost].agg(["min", "max"])
        within = np.geomspace(low, high, _FITTED_POINTS)
        beyond = np.geomspace(high, EXTRAPOLATED_BY * high, _EXTRAPOLATED_POINTS)
        try:
            (fit,) = fit_laws(family_table, cost, metric.name, predict=[*within, *beyond], maximize=metric.sign > 0)
        except InputError:
            continue
        predictions = [(point.x, point.y, point.low, point.high) for point in fit.predictions]
        law = pd.DataFrame(predictions, columns=[cost, "value", "lowest", "highest"]).astype(float)
        kinds = ["fitted"] * len(within) + ["extrapolated"] * len(beyond)
        parts.append(best.assign(kind="measured"))
        parts.append(law.assign(family=family, metric=metric.name, kind=kinds, origin=best["origin"].iloc[0]))
    return pd.concat(parts, ignore_index=True).assign(cost=cost) if parts else pd.DataFrame()


def _map_cell(comparison: Comparison, subset: int | None) -> dict[str, Any]:
    leader = comparison.ranking[0]
    margin = comparison.margin
    contenders = [standing.family for standing in comparison.ranking if standing.family not in comparison.ruled_out]
    return {
        "origin": comparison.scope.get("origin", "measured"),
        "metric": comparison.metric,
        "cost": comparison.cost,
        "budget": comparison.budget,
        "subset_size": subset or comparison.scope.get("subset_size"),
        "verdict": comparison.verdict,
        "winner": comparison.winner,
        "leader": one_line(leader.family),
        "value": leader.value,
        "lead": margin.value if margin else None,
        "in_points": comparison.in_points,
        "lead_low": margin.low if margin else None,
        "lead_high": margin.high if margin else None,
        "contenders": "\n".join(map(one_line, contenders)),
        "run_ids": "; ".join(run_id for standing in comparison.ranking for run_id in standing.run_ids),
    }


def cells_of(comparisons: Mapping[int | None, Iterable[Comparison]], families: int) -> pd.DataFrame:
    """Return the winner map's cells, from the comparisons on each subset that have all the `families`."""
    if families < 2:
        return pd.DataFrame()
    return pd.DataFrame(
        _map_cell(comparison, subset)
        for subset, subset_comparisons in comparisons.items()
        for comparison in subset_comparisons
        if not comparison.extrapolated and len(comparison.ranking) == families
    )


def winner_points(
    table: AnyTable, metric: str | Metric | None = None, cost: str | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return what `compare` says at each budget on each subset, wherever every family has been run."""
    table = as_table(table)
    metric = Metric.of(table, metric, maximize)
    unit = cost_named(cost or default_cost(table) or "flops")
    budgets = budgets_of(Contest(table, metric, unit))
    comparisons = {}
    for subset, subset_table in (on_each_subset(table) or {None: table}).items():
        contest = Contest(subset_table, metric, unit)
        comparisons[subset] = [contest.at(budget, grid=False) for budget in budgets_with_runs(contest, budgets)]
    return cells_of(comparisons, table.rows["family"].nunique())


def best_size_points(
    table: AnyTable, metric: str | Metric | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return `isoflop_points`, of the `kind` `measured`, and each curve's `optimum` with its `status`."""
    table = as_table(table)
    metric = Metric.of(table, metric, maximize)
    measured = isoflop_points(table, metric).assign(kind="measured")
    families = find_candidates(table, metric, ["params", "train_flops"]).with_most_data().by_family()
    optima = []
    for name, family in families.items():
        for curve in isoflop_curves(family):
            low, high = curve.interval()
            optima.append(
                {
                    "family": name,
                    "budget_flops": curve.train_flops,
                    "params": curve.best_params,
                    "status": curve.status,
                    "params_low": low,
                    "params_high": high,
                    "value": curve.best_value,
                    "lowest": curve.best_value,
                    "highest": curve.best_value,
                    "kind": "optimum",
                    "metric": metric.name,
                    "origin": measured["origin"].iloc[0],
                }
            )
    return pd.concat([measured, pd.DataFrame(optima)], ignore_index=True)


def class_points(table: Table, standings: Sequence[Standing]) -> pd.DataFrame:
    """Return some models' accuracies on the classes that they find hardest."""
    columns = [column for column in table.rows if column.startswith(CLASS_ACCURACY)]
    if not columns or not standings or "run_id" not in table:
        return pd.DataFrame()
    parts = []
    for standing in standings:
        runs = table.rows[table.rows["run_id"].isin(standing.run_ids)]
        scores = runs[columns].astype(float).agg(["mean", "min", "max"]).T
        scores.columns = ["value", "lowest", "highest"]
        classes = scores.index.str.removeprefix(CLASS_ACCURACY)
        scores = scores.assign(
            group=classes,
            test_images=runs.reindex(columns=CLASS_IMAGES + classes).max().to_numpy(),
            family=standing.family,
            label=standing.model,
            run_ids="; ".join(standing.run_ids),
        )
        parts.append(scores.dropna(subset="value"))
    points = pd.concat(parts, ignore_index=True)
    if points.empty:
        return pd.DataFrame()
    hardest = points.groupby("group")["value"].mean().nsmallest(_MOST_CLASSES)
    ranks = hardest.rank(method="first")
    points = points[points["group"].isin(ranks.index)]
    points = points.sort_values("group", key=lambda names: names.map(ranks), kind="stable")
    origin = table.rows["origin"].iloc[0] if "origin" in table else "measured"
    return points.assign(metric="test/accuracy", origin=origin).reset_index(drop=True)
