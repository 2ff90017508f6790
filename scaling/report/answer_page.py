"""The report of `scaling ask`: its answer, and the runs behind it."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from scaling.families import family_name
from scaling.laws.contest import Contest
from scaling.laws.question import at_their_time_budgets
from scaling.report import figures, points
from scaling.report.exhibit import SPREAD, Exhibit, Section
from scaling.report.page import write_page
from scaling.report.runs import RunIndex
from scaling.report.study_exhibits import class_exhibits, explorer_of, setting_exhibits, spend_exhibit, winner_exhibit
from scaling.report.style import family_looks
from scaling.report.views import Views, budgets_of, ranking_of
from scaling.search.answer import Answer, Finding
from scaling.study.units import format_count
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import COSTS
from scaling.tables.metric import Metric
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


def bears_on(warning: str, budget: str, subset: int) -> bool:
    """Tell whether a warning is about the largest budget and subset. One that names any places names the largest."""
    return not re.match(r"At .* images, ", warning) or f" {budget} and {format_count(subset)} images" in warning


def _opening(finding: Finding, answer: Answer, runs: RunIndex) -> dict[str, Any]:
    ranking = ranking_of(finding.comparison, runs)
    warnings = [warning for warning in answer.warnings if bears_on(warning, finding.budget, finding.subset)]
    for row, standing in zip(ranking["rows"], finding.comparison.ranking, strict=True):
        row |= {"model": "", "settings": finding.brief_settings(standing.family, answer.varied)}
        row["cautions"] += [
            warning for warning in warnings if re.search(rf"(^|, ){re.escape(row['family'])} (may|is best) ", warning)
        ]
    placed = {caution for row in ranking["rows"] for caution in row["cautions"]}
    return ranking | {
        "verdict": finding.lines(answer.varied)[: len(ranking["verdict"])],
        "cautions": [*filter(None, [finding.obstacle]), *(each for each in warnings if each not in placed)],
    }


def _views(answer: Answer, tested: Table, searched: Table, runs: RunIndex) -> Views:
    """On test data, the rankings are the answer's own. On validation data they are those of the search's runs."""
    views, looks, unit = Views(), family_looks(searched.rows["family"]), answer.answers[0].comparison.cost
    for table, metric in ((tested, "test/accuracy"), (searched, "val/accuracy")):
        for subset in sorted({finding.subset for finding in answer.answers}, reverse=True):
            own = table.keeping(table.rows["subset_size"] == subset)
            contest = Contest(own, Metric.of(own, metric), unit)
            found = [finding.comparison for finding in answer.answers if finding.subset == subset]
            rankings = found if table is tested else [contest.at(budget) for budget in budgets_of(contest)]
            views.add((metric, unit, subset), contest, rankings, looks, runs)
    return views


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
    runs, metric = RunIndex(searched), Metric.of(searched, "test/accuracy")
    views = _views(answer, tested, searched, runs)
    verdicts = {subset: own for (name, _, subset), own in views.comparisons.items() if name == metric.name}
    exhibits = [winner_exhibit(verdicts, len(answer.families), "ask"), spend_exhibit(answer.families), *exhibits]
    exhibits += [
        *setting_exhibits(timed[1], metric, with_choices=True),
        *class_exhibits(tested, last.comparison.ranking),
    ]
    heading, *_ = sections = answer.sections()
    sections["Warnings"] = [each for each in answer.warnings if not bears_on(each, last.budget, last.subset)]
    section = Section(
        answer.data,
        f"{answer.runs:,} runs.",
        answers={name: lines for name, lines in sections.items() if lines and name != heading},
        exhibits=[exhibit for exhibit in exhibits if len(exhibit.rows)],
        opening={heading: _opening(last, answer, runs)},
        explorer=explorer_of(searched, views, runs, metric),
    )
    return write_page([("", section)], searched, out)
