"""The report of `scaling ask`: its answer, and the runs behind it."""

from functools import partial
from pathlib import Path

import pandas as pd

from scaling.laws.question import at_their_time_budgets
from scaling.report import figures, points
from scaling.report.page import write_page
from scaling.report.sections import SPREAD, Exhibit, Section
from scaling.search.answer import Answer
from scaling.study.families import family_name
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import COSTS
from scaling.tables.table import Table


def _settings(answer: Answer) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Budget": finding.budget,
            "Training images": finding.subset,
            "Family": family_name(standing.family),
            "Test accuracy": f"{standing.value:.1%}" + " (extrapolated)" * (standing.basis == "extrapolated"),
            "90% interval": "" if standing.low is None else f"{standing.low:.1%} to {standing.high:.1%}",
            "Settings": finding.brief_settings(standing.family, answer.varied),
        }
        for finding in answer.answers
        for standing in finding.comparison.ranking
    )


def write_answer_page(answer: Answer, tested: Table, searched: Table, out: Path) -> Path:
    """Write the page. `tested` has the fresh seeds of the chosen settings, and `searched` every run."""
    last, exhibits = answer.answers[-1], []
    cost = COSTS[last.comparison.cost]
    by_cost = partial(figures.compute_figure, cost=cost)
    timed = [at_their_time_budgets(table) if cost == "train_seconds" else table for table in (tested, searched)]
    on_most_data = timed[0].keeping(timed[0].rows["subset_size"] == last.subset)
    dearest = timed[0].keeping(timed[0].rows[cost] >= timed[0].rows[cost].max() * (1 - SAME_BUDGET))
    if dearest.rows["subset_size"].nunique() > 1:
        caption = f"Each family's chosen settings on each subset, at the largest budget that was trained. {SPREAD}"
        exhibits.append(
            Exhibit("data", "Against the amount of data", caption, points.data_points(dearest), figures.data_figure)
        )
    if len(dearest.rows) < len(tested.rows):
        caption = f"Each family's chosen settings at each budget, on the largest subset. {SPREAD}"
        exhibits.append(
            Exhibit("compute", "Against compute", caption, points.compute_points(on_most_data, cost=cost), by_cost)
        )
    caption = "The models that were tried, each at its best settings and subset. Lines join a family's best."
    exhibits.append(
        Exhibit("search", "The search", caption, points.compute_points(timed[1], "val/accuracy", cost), by_cost)
    )
    exhibits.append(Exhibit("settings", "Best settings", "Other settings are in answer.yaml.", _settings(answer)))
    sections, first = answer.sections(), len(answer.answers)
    section = Section(answer.data, f"{answer.runs:,} runs.", sections, exhibits, leading=first)
    return write_page([("", section)], searched, out)
