"""The exhibits that judge a study, each with a caption that states its method."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from scaling.families import family_name
from scaling.laws.comparison import Comparison, Standing
from scaling.laws.decision import WITHIN_TOLERANCE
from scaling.report import study_figures as figures, study_points as points
from scaling.report.ablations import CHOICES
from scaling.report.canvas import axis_name
from scaling.report.exhibit import SPREAD, Exhibit
from scaling.report.runs import RunIndex
from scaling.report.style import family_looks, file_name
from scaling.report.views import Views
from scaling.study.damage import CONFUSIONS, read_record
from scaling.study.tasks import CLASS_IMAGES
from scaling.study.units import format_flops
from scaling.tables.metric import Metric
from scaling.tables.table import Table

_MOST_SETTINGS, _MOST_VALUES, _MOST_CONFUSIONS = 6, 12, 5


def setting_exhibits(table: Table, metric: Metric, with_choices: bool = False) -> Iterator[Exhibit]:
    """The design choices have a figure of their own in a grid's report."""
    candidates = points.tuned_candidates(table, metric)
    keys = [key for key in points.searched_settings(candidates) if with_choices or key not in CHOICES]
    for key in keys[:_MOST_SETTINGS]:
        rows = points.points_of_setting(candidates, key)
        if pd.api.types.is_numeric_dtype(rows["setting_value"]) or rows["setting_value"].nunique() <= _MOST_VALUES:
            caption = (
                f"Each family's best {metric.chosen_on} at each value of {key}, over its other settings, at up to five "
                f"budgets. A square marks a best value with none tried beyond it, where a better may lie. {SPREAD}"
            )
            name = "rates" if key == "lr" else f"setting-{file_name(key)}"
            title = f"Tuning: {axis_name(key).partition(' (')[0].lower() if axis_name(key) != key else key}"
            yield Exhibit(name, title, caption, rows, figures.setting_figure)


def law_exhibit(table: Table, metric: Metric, cost: str) -> Exhibit:
    caption = (
        f"Each family's best score at each budget, chosen on {metric.chosen_on}, and the saturating power law of its "
        "error that scaling fit gives. The band is the law's 90% interval for a new point. On grey, the law is "
        f"extrapolated {points.EXTRAPOLATED_BY} times beyond the runs. Too few budgets give no panel. {SPREAD}"
    )
    return Exhibit("laws", "Scaling laws", caption, points.law_points(table, metric, cost), figures.law_figure)


def winner_exhibit(
    comparisons: Mapping[int | None, Iterable[Comparison]], families: int, judge: str = "compare"
) -> Exhibit:
    cells = points.cells_of(comparisons, families)
    has_tolerance = len(cells) > 0 and bool((cells["verdict"] == WITHIN_TOLERANCE).any())
    caption = (
        f"The verdict of scaling {judge} at each budget, on the runs with each amount of data. A coloured cell has a "
        "winner, clear of every other family at 98% over seeds and test images, and gives its lead over the next, in "
        "points for an accuracy. A hatched cell is undecided, and shows from the leader down those not ruled out. An "
        "empty cell was not run for every family. No allowance is made for the number of cells."
    ) + " In a pale cell, with its lead in brackets, the leader is within the tolerance of the best." * has_tolerance
    return Exhibit(
        "winner-map", "Who wins where", caption, cells[: len(cells) * (len(cells) > 1)], figures.winner_figure
    )


def size_exhibits(table: Table, metric: Metric) -> Iterator[Exhibit]:
    rows = points.best_size_points(table, metric)
    method = (
        f"A filled mark is the peak of a parabola in log size through {metric.chosen_on}, where the error is least. A "
        "hollow one is only the best size that was tried, since there is no peak between the sizes."
    )
    caption = f"Each size at its best settings. A line holds one budget. {method} {SPREAD}"
    yield Exhibit("isoflop-panels", "IsoFLOP curves by family", caption, rows, figures.isoflop_panels_figure)
    if len(rows) and rows[rows["kind"] == "optimum"].groupby("family").size().max() > 1:
        optima = rows[rows["kind"] == "optimum"].dropna(axis=1, how="all")
        caption = f"The optimum of each IsoFLOP curve. {method}"
        yield Exhibit("best-size", "The best size against compute", caption, optima, figures.best_size_figure)


def _confusions(table: Table, standing: Standing) -> Iterator[dict[str, Any]]:
    folders = (Path(study) / "runs" / run for study in table.studies for run in standing.run_ids if run.isalnum())
    records = list(filter(None, (read_record(folder / CONFUSIONS, mistakes=list) for folder in folders)))
    counts = Counter[tuple[str, str]]()
    for true, given, count in (mistake for record in records for mistake in record["mistakes"]):
        counts[true, given] += count
    runs = table.rows[table.rows["run_id"].isin(standing.run_ids)] if counts else table.rows
    for (true, given), count in counts.most_common(_MOST_CONFUSIONS):
        images = runs[CLASS_IMAGES + true].max() if CLASS_IMAGES + true in runs else None
        row = {"Family": family_name(standing.family), "Model": standing.model, "True class": true, "Taken for": given}
        share = f"{count / len(records) / images:.1%}" if images else ""
        yield row | {"Images": f"{count / len(records):.4g}", "Share of the class": share}


def class_exhibits(table: Table, ranking: Sequence[Standing]) -> Iterator[Exhibit]:
    caption = f"Test accuracy of each family's best model, on up to 20 classes with the lowest mean. {SPREAD}"
    yield Exhibit("classes", "Class by class", caption, points.class_points(table, ranking), figures.class_figure)
    rows = pd.DataFrame(row for standing in ranking for row in _confusions(table, standing))
    caption = "The commonest mistakes of each family's best model on the test images, as means over its seeds."
    yield Exhibit("confusions", "What is taken for what", caption, rows)


def spend_exhibit(families: Sequence[Mapping[str, Any]]) -> Exhibit:
    """`families` are as an answer has them."""
    whole = sum(own["search_flops"] + own["seed_flops"] for own in families) or 1
    rows = pd.DataFrame(
        {
            "Family": family_name(own["family"]),
            "Share of the spend": f"{(own['search_flops'] + own['seed_flops']) / whole:.0%}",
        }
        | {"Search": f"{own['search_runs']} runs, {format_flops(own['search_flops'])} FLOPs"}
        | {
            "Fresh seeds": f"{own['seed_runs']} runs, {format_flops(own['seed_flops'])} FLOPs",
            "Outcome": own["outcome"],
        }
        for own in families
    )
    return Exhibit("spend", "Where the spend went", "The FLOPs that the search trained.", rows)


def explorer_of(table: Table, views: Views, runs: RunIndex, metric: Metric) -> dict[str, Any]:
    looks = family_looks(table.rows["family"].dropna())
    return {
        "families": [{"key": family, "name": family_name(family)} for family in looks],
        "choices": views.choices,
        "views": views.views,
        "runs": runs.to_dict([metric.name, metric.chosen_on]),
    }
