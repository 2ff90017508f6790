"""The points of the figures that judge a study: its tuning, its laws, its winners, its best sizes and its classes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.printing import one_line
from scaling.report.points import compute_points, isoflop_points, tidy
from scaling.report.views import budgets_of, on_each_subset
from scaling.stats.candidates import DIALS, Candidates, find_candidates, without_patch
from scaling.stats.comparison import Comparison, Standing
from scaling.stats.contest import Contest
from scaling.stats.fit import fit_laws
from scaling.stats.growth import EXTRAPOLATED_BY
from scaling.stats.isoflop import isoflop_curves
from scaling.stats.question import at_their_time_budgets, default_cost, has_time_budgets
from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.columns import COSTS, varying
from scaling.tables.metric import Metric
from scaling.tables.read import AnyTable, as_table
from scaling.tables.roles import SETTINGS
from scaling.tables.table import Table

# These name a model or follow from it, or only say how it was scored.
_NOT_SEARCHED = {
    *("family", "model", "params", "inference_flops", "code_id", "config_id", "heads", "mlp_size", "name", "run_id"),
    *("width", "depth", "eval_every", "max_val_images", "max_test_images"),
}
_MOST_BUDGETS, _MOST_CLASSES = 5, 20


def tuned_candidates(table: Table, metric: Metric) -> Candidates:
    """Return the candidates with their scores on the data that they are chosen on, and with their `budget_index`."""
    cost = COSTS.get(default_cost(table) or "")
    if cost == "train_seconds":
        # A time that was only measured tells no budgets apart.
        cost, table = cost if has_time_budgets(table) else None, at_their_time_budgets(table)
    chosen_on = Metric.of(table, metric.chosen_on, metric.choice_sign > 0)
    found = find_candidates(table, chosen_on, [cost] if cost else []).with_most_data()
    points = found.points
    index = budget_indices(points[cost].to_numpy(float), SAME_BUDGET) if cost else 0
    points["budget_index"], points["cost"] = index, cost or ""
    points["budget_cost"] = points[cost].groupby(points["budget_index"]).transform("max") if cost else np.nan
    return found


def searched_settings(candidates: Candidates) -> list[str]:
    """Return the settings that one model was given several values of, the rate first."""
    points, found = candidates.points, []
    for key in varying(points, dict.fromkeys(["lr", *candidates.grouping.settings, *SETTINGS])):
        models = without_patch(points["label"]) if key in DIALS else points["label"]
        if key not in _NOT_SEARCHED and points.groupby(["family", models, "budget_index"])[key].nunique().max() > 1:
            found.append(key)
    return found


def points_of_setting(candidates: Candidates, key: str) -> pd.DataFrame:
    points = candidates.points.dropna(subset=key)
    curve = ["family", "budget_index"]
    best = points.loc[points.groupby([*curve, key])["choice"].idxmax()]
    # Where a family has curves, its lone points are left out. One that has none is shown as untuned.
    tried = best.groupby(curve)[key].transform("size")
    best = best[(tried > 1) | (tried.groupby(best["family"]).transform("max") == 1)]
    best = best[best.groupby("family")["budget_index"].rank(method="dense", ascending=False) <= _MOST_BUDGETS]
    is_best, values = best.index.isin(best.groupby(curve)["choice"].idxmax()), best.groupby(curve)[key]
    is_ordered = pd.api.types.is_numeric_dtype(best[key]) and not pd.api.types.is_bool_dtype(best[key])
    # A choice that ran alone at its budget was not shown to be the best of any.
    is_best &= is_ordered or (values.transform("size") > 1).to_numpy()
    at_edge = is_ordered and (
        ((best[key] == values.transform("min")) & (best[key] != 0)) | (best[key] == values.transform("max"))
    )
    best = best.assign(setting=key, setting_value=best[key], best=is_best, at_edge=is_best & at_edge)
    return tidy(best, candidates, "cost", "budget_cost", "setting", "setting_value", "best", "at_edge")


def setting_points(
    table: AnyTable, key: str = "lr", metric: str | Metric | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return each family's best validation score at each value of a setting, for its largest budgets.

    Each curve's `best` is marked, and is `at_edge` if no value beyond it was tried.
    """
    table = as_table(table)
    candidates = tuned_candidates(table, Metric.of(table, metric, maximize))
    if (column := table.column(key)) not in candidates.points:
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
    scored = Metric.of(table, metric, maximize)
    table = at_their_time_budgets(table) if cost == "train_seconds" else table
    # A family's frontier is over its resolutions too.
    table = table.with_roles({"image_size": "setting"} if "image_size" in table else {})
    measured, parts = compute_points(table, scored, cost), []
    for family, own in measured.groupby("family"):
        candidates = find_candidates(rows := table.keeping(table.rows["family"] == family), scored, [cost])
        index = pd.Series(
            budget_indices((most := candidates.with_most_data()).points[cost].to_numpy(float)), most.points.index
        )
        best, (low, high) = tidy(most.best(index), most, cost), own[cost].agg(["min", "max"])
        along = [*np.geomspace(low, high, 20), *np.geomspace(high, EXTRAPOLATED_BY * high, 8)]
        try:
            (fit,) = fit_laws(rows, cost, scored.name, predict=along, maximize=scored.sign > 0)
        except InputError:
            continue
        law = pd.DataFrame(
            [(p.x, p.y, p.low, p.high) for p in fit.predictions], columns=[cost, "value", "lowest", "highest"]
        )
        kinds = {"kind": ["fitted"] * 20 + ["extrapolated"] * 8, "origin": best["origin"].iloc[0]}
        parts += [best.assign(kind="measured"), law.astype(float).assign(family=family, metric=scored.name, **kinds)]
    return pd.concat(parts, ignore_index=True).assign(cost=cost) if parts else pd.DataFrame()


def _contenders(comparison: Comparison) -> str:
    """Return the families that are not ruled out, one on each line."""
    return "\n".join(one_line(each.family) for each in comparison.ranking if each.family not in comparison.ruled_out)


def cells_of(comparisons: Mapping[int | None, Iterable[Comparison]], families: int) -> pd.DataFrame:
    """Return the winner map's cells, from the comparisons on each subset that have all the `families`."""
    return pd.DataFrame(
        {"origin": each.scope.get("origin", "measured"), "metric": each.metric, "cost": each.cost}
        | {"budget": each.budget, "subset_size": subset or each.scope.get("subset_size"), "verdict": each.verdict}
        | {"winner": each.winner, "leader": one_line(each.ranking[0].family), "value": each.ranking[0].value}
        | {"lead": each.margin and each.margin.value, "in_points": each.in_points}
        | {"lead_low": each.margin and each.margin.low, "lead_high": each.margin and each.margin.high}
        | {"contenders": _contenders(each)}
        | {"run_ids": "; ".join(run for own in each.ranking for run in own.run_ids)}
        for subset, on_it in comparisons.items()
        for each in on_it
        if not each.extrapolated and len(each.ranking) == families > 1
    )


def winner_points(
    table: AnyTable, metric: str | Metric | None = None, cost: str | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return what `compare` says at each budget on each subset, wherever every family has been run."""
    table = as_table(table)
    scored, unit = Metric.of(table, metric, maximize), cost or default_cost(table) or "flops"
    budgets, found = budgets_of(Contest(table, scored, unit)), {}
    for subset, own in (on_each_subset(table) or {None: table}).items():
        contest = Contest(own, scored, unit)
        cheapest = contest.candidates.points[contest.axis].min()
        fitting = [budget for budget in budgets if contest.limit(budget) >= cheapest]
        found[subset] = [contest.at(budget, grid=False) for budget in fitting]
    return cells_of(found, table.rows["family"].nunique())


def best_size_points(
    table: AnyTable, metric: str | Metric | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return `isoflop_points`, of the `kind` `measured`, and each curve's `optimum` with its `status`."""
    table = as_table(table)
    scored = Metric.of(table, metric, maximize)
    measured = isoflop_points(table, scored).assign(kind="measured")
    families = find_candidates(table, scored, ["params", "train_flops"]).with_most_data().by_family()
    optima = pd.DataFrame(
        {"family": name, "budget_flops": curve.train_flops, "params": curve.best_params, "status": curve.status}
        | dict(zip(["params_low", "params_high"], curve.interval(), strict=True))
        | dict.fromkeys(["value", "lowest", "highest"], curve.best_value)
        | {"kind": "optimum", "metric": scored.name, "origin": measured["origin"].iloc[0]}
        for name, family in families.items()
        for curve in isoflop_curves(family)
    )
    return pd.concat([measured, optima], ignore_index=True)


def class_points(table: Table, standings: Sequence[Standing]) -> pd.DataFrame:
    """Return some models' accuracies on the classes that they find hardest."""
    columns = [column for column in table.rows if column.startswith(CLASS_ACCURACY)]
    parts = []
    for standing in standings if columns and "run_id" in table else ():
        runs = table.rows[table.rows["run_id"].isin(standing.run_ids)]
        scores = (
            runs[columns].astype(float).agg(["mean", "min", "max"]).T.set_axis(["value", "lowest", "highest"], axis=1)
        )
        names = scores.index.str.removeprefix(CLASS_ACCURACY)
        images = runs.reindex(columns=CLASS_IMAGES + names).max().to_numpy()
        about = {"family": standing.family, "label": standing.model, "run_ids": "; ".join(standing.run_ids)}
        parts.append(scores.assign(group=names, test_images=images, **about).dropna(subset="value"))
    if not parts or (points := pd.concat(parts, ignore_index=True)).empty:
        return pd.DataFrame()
    hardest = points.groupby("group")["value"].mean().nsmallest(_MOST_CLASSES).rank(method="first")
    points = (
        points.assign(place=points["group"].map(hardest)).dropna(subset="place").sort_values("place", kind="stable")
    )
    origin = table.rows["origin"].iloc[0] if "origin" in table else "measured"
    return points.drop(columns="place").assign(metric="test/accuracy", origin=origin).reset_index(drop=True)
