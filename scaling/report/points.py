"""From a results table to the points of each figure. Every point names its runs, and is saved as the figure's CSV.

A point is a candidate: one choice of settings, over its seeds. `stats.candidates.Candidates` describes its columns.
"""

import os
from collections.abc import Sequence

import pandas as pd

from scaling.errors import InputError
from scaling.stats.candidates import Candidates, find_candidates, without_patch
from scaling.stats.frontier import Frontier
from scaling.stats.isoflop import isoflop_points as family_isoflop_points
from scaling.stats.question import at_their_usual_latency
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import ALL_COSTS
from scaling.tables.metric import Metric
from scaling.tables.paper import DATA_NAMES, DATA_SIZES, published
from scaling.tables.read import AnyTable, TableSource, as_table
from scaling.tables.study_input import study_histories

_SETTING_COLUMNS = ("family", "label", "patch_size", "params", "lr", "subset_size", "images_seen", "train_flops")
_SCORE_COLUMNS = ("value", "lowest", "highest", "seeds", "run_ids")


def _candidates(table: AnyTable, metric: str | Metric | None, maximize: bool | None, *axes: str) -> Candidates:
    table = as_table(table)
    return find_candidates(table, Metric.of(table, metric, maximize), axes)


def tidy(points: pd.DataFrame, candidates: Candidates, *extra: str) -> pd.DataFrame:
    """Keep the columns that a figure and its CSV need."""
    points = points.assign(metric=candidates.metric.name, origin=points.get("origin", "measured"))
    columns = dict.fromkeys(["origin", *_SETTING_COLUMNS, *extra, "metric", *_SCORE_COLUMNS])
    return points[[column for column in columns if column in points]].reset_index(drop=True)


def compute_points(
    table: AnyTable, metric: str | Metric | None = None, cost: str = "train_flops", *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return each model at each budget, with its best settings, marking those on their family's `frontier`."""
    table = at_their_usual_latency(as_table(table))
    cost = ALL_COSTS.get(cost, cost)
    candidates = _candidates(table, metric, maximize, cost).with_most_data()
    parts = []
    for family in candidates.by_family().values():
        frontier = Frontier(family, cost)
        best = family.best("label", pd.Series(frontier.budget_index, index=family.points.index))
        parts.append(best.assign(frontier=best.index.isin(frontier.points.index)).sort_values(cost))
    return tidy(pd.concat(parts), candidates, cost, "frontier")


def data_points(table: AnyTable, metric: str | Metric | None = None, *, maximize: bool | None = None) -> pd.DataFrame:
    """Return each model on each subset, with its best settings, marking each family's `best` on that subset."""
    candidates = _candidates(table, metric, maximize, "subset_size").on_every_subset()
    models = candidates.best("family", "label", "subset_size")
    best = models.index.isin(candidates.best("family", "subset_size").index)
    return tidy(models.assign(best=best), candidates, "best")


def patch_points(table: AnyTable, metric: str | Metric | None = None, *, maximize: bool | None = None) -> pd.DataFrame:
    """Return each model at each patch size, at the largest budget that all its patch sizes reach."""
    candidates = _candidates(table, metric, maximize, "patch_size", "train_flops").with_most_data()
    points = candidates.points.assign(label=without_patch(candidates.points["label"]))
    flops = points.groupby(["label", "patch_size"])["train_flops"]
    # For each point, the range of FLOPs that all of its model's patch sizes cover.
    shared_start = points["label"].map(flops.min().groupby("label").max())
    shared_stop = points["label"].map(flops.max().groupby("label").min()) * (1 + SAME_BUDGET)
    # Patch sizes that were trained for equal steps may share no budget. Each is then shown at its best.
    shares_no_budget = shared_start > shared_stop
    points = points[(points["train_flops"] <= shared_stop) | shares_no_budget]
    best = points.loc[points.groupby(["family", "label", "patch_size"])["choice"].idxmax()]
    has_several_sizes = best.groupby("label")["patch_size"].transform("size") > 1
    return tidy(best[has_several_sizes], candidates)


def isoflop_points(
    table: AnyTable, metric: str | Metric | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return each size of model at each budget that was run with several."""
    candidates = _candidates(table, metric, maximize, "params", "train_flops").with_most_data()
    parts = [family_isoflop_points(family) for family in candidates.by_family().values()]
    return tidy(pd.concat(parts), candidates, "budget_flops")


def frontier_histories(compute: pd.DataFrame, studies: Sequence[TableSource]) -> pd.DataFrame:
    if not studies:
        raise InputError("learning curves need the runs' histories, which only a study has. Give its folder.")
    ids = {run for runs in compute["run_ids"][compute["frontier"]] for run in runs.split("; ")}
    return pd.concat([study_histories(study, ids) for study in studies]).drop_duplicates(["run_id", "step"])


def curve_points(compute: AnyTable, histories: pd.DataFrame | TableSource | None = None) -> pd.DataFrame:
    """Return the validation curves of the frontier's runs, averaged over seeds.

    Give a study folder, or what `compute_points` and `study_histories` return.
    """
    studies: Sequence[TableSource] = ()
    if not (isinstance(compute, pd.DataFrame) and "frontier" in compute):
        # This is a study or a table of runs, and not yet the result of `compute_points`.
        table = as_table(compute)
        compute = compute_points(table)
        studies = table.studies
    if isinstance(histories, str | os.PathLike):
        studies = [str(histories)]
        histories = None
    logged = frontier_histories(compute, studies) if histories is None else histories
    frontier = compute[compute["frontier"]].rename(columns={"train_flops": "budget_flops"})
    curve_keys = ["origin", "family", "label", "budget_flops", "run_ids"]
    runs = frontier[curve_keys].assign(run_id=frontier["run_ids"].str.split("; ")).explode("run_id")
    rows = runs.merge(logged.dropna(subset="val/accuracy"), on="run_id")
    over_seeds = rows.groupby([*curve_keys, "train_flops"])["val/accuracy"]
    curves = over_seeds.agg(value="mean", lowest="min", highest="max", seeds="size")
    return curves.reset_index().assign(metric="val/accuracy")


def paper_data_points(metric: str = "imagenet") -> pd.DataFrame:
    """Return the paper's Table 5, behind its Figure 3, in the form of `data_points`."""
    rows = published("table5_pretrain_datasets").query("eval_dataset == @metric")
    data = rows["pretrain_dataset"]
    value = rows["accuracy"] / 100
    points = {
        "origin": "published",
        "family": "vit",
        "label": rows["model"],
        "data": data.map(DATA_NAMES),
        "subset_size": data.map(DATA_SIZES),
        "metric": metric,
        "value": value,
        "lowest": value,
        "highest": value,
        "best": value == value.groupby(data).transform("max"),
        "run_ids": "Table 5: " + rows["model"] + ", " + data,
    }
    return pd.DataFrame(points).reset_index(drop=True)


def paper_vtab_points() -> pd.DataFrame:
    """Return the paper's Table 9, behind its Figure 2, as means over all tasks and over each group."""
    rows = published("table9_vtab")
    rows = rows.assign(label=rows["model"] + " (" + rows["pretrain_dataset"].map(DATA_NAMES) + ")")
    rows = pd.concat([rows.assign(group="all"), rows])
    means = rows.groupby(["label", "group"], sort=False)["accuracy"].agg(value="mean", tasks="size").reset_index()
    value = means["value"] / 100
    return means.assign(
        value=value,
        lowest=value,
        highest=value,
        origin="published",
        family="vit",
        metric="vtab/mean",
        group=means["group"].str.capitalize() + "\n(" + means["tasks"].astype(str) + ")",
        run_ids="Table 9: " + means["label"],
    )
