"""The exhibits that judge a study, each with a caption that states its method."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from scaling.families import family_name
from scaling.report import study_figures as figures, study_points as points
from scaling.report.ablations import CHOICES
from scaling.report.canvas import axis_name
from scaling.report.exhibit import SPREAD, Exhibit, file_name
from scaling.report.runs import RunIndex
from scaling.report.style import family_looks
from scaling.report.views import Views
from scaling.stats.answered import is_searched
from scaling.stats.comparison import Comparison, Standing
from scaling.stats.decision import WITHIN_TOLERANCE
from scaling.stats.growth_words import crossing_words, p_words, with_interval
from scaling.stats.summaries import score_format
from scaling.study.damage import CONFUSIONS, read_record
from scaling.study.tasks import CLASS_IMAGES
from scaling.study.units import format_flops
from scaling.tables.columns import ALL_COSTS, with_unit
from scaling.tables.metric import Metric
from scaling.tables.table import Table

# Each setting gets a figure of its own.
_MOST_SETTINGS = 6
# A setting whose values are names needs a tick label for each.
_MOST_NAMED_VALUES = 12
_CONFUSIONS_PER_FAMILY = 5
_OPTIMUM_COLUMNS = [
    "origin",
    "family",
    "kind",
    "budget_flops",
    "status",
    "params",
    "params_low",
    "params_high",
    "metric",
    "value",
]


def setting_exhibits(table: Table, metric: Metric) -> Iterator[Exhibit]:
    """Yield the score against each tuned setting. In a grid's report, the design choices have their own figures."""
    candidates = points.tuned_candidates(table, metric)
    keys = [key for key in points.searched_settings(candidates) if is_searched(table) or key not in CHOICES]
    for key in keys[:_MOST_SETTINGS]:
        rows = points.points_of_setting(candidates, key)
        values = rows["setting_value"]
        if not pd.api.types.is_numeric_dtype(values) and values.nunique() > _MOST_NAMED_VALUES:
            continue
        caption = (
            f"Each family's best {metric.chosen_on} at each value of {key}, over its other settings, at up to five "
            f"budgets. A square marks a best value with none tried beyond it, where a better may lie. {SPREAD}"
        )
        name = "rates" if key == "lr" else f"setting-{file_name(key)}"
        # An axis's name, such as "Patch size (pixels)", loses its unit here.
        words = key if axis_name(key) == key else axis_name(key).partition(" (")[0].lower()
        yield Exhibit(name, f"Tuning: {words}", caption, rows, figures.setting_figure)


def law_exhibit(table: Table, metric: Metric, cost: str) -> Exhibit:
    caption = (
        f"Each family's best score at each budget, chosen on {metric.chosen_on}, and the saturating power law of its "
        "error that scaling fit gives. The band is the law's 90% interval for a new point. On grey, the law is "
        f"extrapolated {points.EXTRAPOLATED_BY} times beyond the runs. Too few budgets give no panel. {SPREAD}"
    )
    return Exhibit("laws", "Scaling laws", caption, points.law_points(table, metric, cost), figures.law_figure)


def exponent_exhibits(comparison: Comparison) -> Iterator[Exhibit]:
    growth = comparison.growth
    if not growth:
        return
    column = ALL_COSTS[comparison.cost]
    write = score_format(comparison)
    sizes = {exponent.family: with_interval(exponent) for exponent in growth.size.families}
    rows = []
    for exponent in growth.error.families:
        row = {"Family": family_name(exponent.family), "Budgets": exponent.budgets, "Error": with_interval(exponent)}
        if growth.isoflop:
            row["Best size"] = sizes.get(exponent.family, "too few peaks in range")
        if prediction := growth.predictions.get(exponent.family):
            extrapolated = f"Extrapolated to {with_unit(prediction.x, column)}"  # type: ignore[arg-type]
            row[extrapolated] = f"{write(prediction.y)} ({write(prediction.low)} to {write(prediction.high)})"  # type: ignore[arg-type]
        rows.append(row)
    start, stop = (with_unit(cost, column) for cost in growth.measured_range)
    caption = (
        f"Slopes in log-log space from {start} to {stop}, with no floor, and their 90% intervals. The best size needs "
        "a peak at three budgets. The extrapolation follows the scaling law, which has a floor."
    )
    yield Exhibit("exponents", "Exponents", caption, pd.DataFrame(rows))

    tests = [
        {
            "Exponent of": name,
            "Steeper": family_name(gap.family),
            "Than": family_name(gap.reference),
            "By": with_interval(gap),
            "p": p_words(gap).removeprefix("p ").removeprefix("= "),
            "Differ": "yes" if gap.differ else "not clearly",
            "The lines cross": crossing_words(gap.crossing, column) if gap.differ and exponents is growth.error else "",
        }
        for name, exponents in (("the error", growth.error), ("the best size", growth.size))
        for gap in exponents.gaps
    ]
    caption = "Two-sided t-tests, with 90% intervals. Two differ where p is under 0.04 divided by the number of pairs."
    table = pd.DataFrame(tests)
    is_filled = (table != "").any()
    yield Exhibit("exponent-tests", "Do the exponents differ?", caption, table.loc[:, is_filled])


def winner_exhibit(
    comparisons: Mapping[int | None, Iterable[Comparison]], families: int, judge: str = "compare"
) -> Exhibit:
    cells = points.cells_of(comparisons, families)
    caption = (
        f"The verdict of scaling {judge} at each budget and amount of data. A coloured cell has a winner, ahead of "
        "every other family with at least 98% confidence over seeds and test images. Its number is the lead over the "
        "runner-up, in points for an accuracy. A hatched cell is undecided, and shows the families that are not ruled "
        "out, leader first. An empty cell was not run for every family. No allowance is made for the number of cells."
    )
    if len(cells) and (cells["verdict"] == WITHIN_TOLERANCE).any():
        caption += " In a pale cell, with its lead in brackets, the leader is within the tolerance of the best."
    if len(cells) == 1:
        # One cell is no map, and an exhibit without rows is left out.
        cells = cells.head(0)
    return Exhibit("winner-map", "Who wins where", caption, cells, figures.winner_figure)


def size_exhibits(table: Table, metric: Metric) -> Iterator[Exhibit]:
    if is_searched(table):
        # A search scores only its picks on test data, so the curves are of validation scores.
        metric = Metric.of(table, metric.chosen_on, metric.choice_sign > 0)
    rows = points.best_size_points(table, metric)
    method = (
        f"A filled mark is the peak of a parabola in log size through {metric.chosen_on}, where the error is least. A "
        "hollow one is only the best size that was tried: that curve has no peak in range."
    )
    settings = (
        "Runs of the search that differ only in size." if is_searched(table) else "Each size at its best settings."
    )
    caption = f"{settings} A line holds one budget. {method} {SPREAD}"
    yield Exhibit("isoflop-panels", "IsoFLOP curves by family", caption, rows, figures.isoflop_panels_figure)
    if rows.empty:
        return
    optima = rows[rows["kind"] == "optimum"]
    if optima.groupby("family").size().max() > 1:
        optima = optima[_OPTIMUM_COLUMNS]
        caption = f"The optimum of each IsoFLOP curve, with its 90% interval where seeds were repeated. {method}"
        yield Exhibit("best-size", "The best size against compute", caption, optima, figures.best_size_figure)


def _confusions(table: Table, standing: Standing) -> Iterator[dict[str, Any]]:
    # An id comes from a table, so it is used in a path only if it is all letters and digits.
    folders = [Path(study) / "runs" / run for study in table.studies for run in standing.run_ids if run.isalnum()]
    records = [record for folder in folders if (record := read_record(folder / CONFUSIONS, mistakes=list))]
    counts: Counter[tuple[str, str]] = Counter()
    for record in records:
        for label, predicted, count in record["mistakes"]:
            counts[label, predicted] += count
    if not counts:
        return
    runs = table.rows[table.rows["run_id"].isin(standing.run_ids)]
    for (label, predicted), count in counts.most_common(_CONFUSIONS_PER_FAMILY):
        mean_count = count / len(records)
        class_images = runs[CLASS_IMAGES + label].max() if CLASS_IMAGES + label in runs else None
        yield {
            "Family": family_name(standing.family),
            "True class": label,
            "Taken for": predicted,
            "Images": f"{mean_count:.4g}",
            "Share of the class": f"{mean_count / class_images:.1%}" if class_images else "",
        }


def class_exhibits(table: Table, ranking: Sequence[Standing]) -> Iterator[Exhibit]:
    caption = f"Test accuracy of each family's best model, on up to 20 classes with the lowest mean. {SPREAD}"
    yield Exhibit("classes", "Class by class", caption, points.class_points(table, ranking), figures.class_figure)
    rows = pd.DataFrame(row for standing in ranking for row in _confusions(table, standing))
    caption = "The commonest mistakes of each family's best model on the test images, as means over its seeds."
    yield Exhibit("confusions", "Commonest confusions", caption, rows)


def spend_exhibit(families: Sequence[Mapping[str, Any]]) -> Exhibit:
    """Return the table of what a search spent on each of its answer's `families`."""
    total_flops = sum(family["search_flops"] + family["seed_flops"] for family in families) or 1
    rows = pd.DataFrame(
        {
            "Family": family_name(family["family"]),
            "Share of the spend": f"{(family['search_flops'] + family['seed_flops']) / total_flops:.0%}",
            "Search": f"{family['search_runs']} runs, {format_flops(family['search_flops'])} FLOPs",
            "Fresh seeds": f"{family['seed_runs']} runs, {format_flops(family['seed_flops'])} FLOPs",
            "Outcome": family["outcome"],
        }
        for family in families
    )
    return Exhibit("spend", "Where the spend went", "The training FLOPs that the search spent on each family.", rows)


def explorer_of(table: Table, views: Views, runs: RunIndex, metric: Metric) -> dict[str, Any]:
    looks = family_looks(table.rows["family"].dropna())
    return {
        "families": [{"key": family, "name": family_name(family)} for family in looks],
        "choices": views.choices,
        "views": views.views,
        "runs": runs.to_dict([metric.name, metric.chosen_on]),
    }
