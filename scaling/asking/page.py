"""The report of `scaling ask`: its answer, and the runs behind it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from scaling.asking.answer import Answer, Finding
from scaling.report import figures, points
from scaling.report.evidence import Evidence, evidence_exhibits, scores_exhibit
from scaling.report.exhibit import SPREAD, Exhibit, Section
from scaling.report.page import write_page
from scaling.report.runs import RunIndex
from scaling.report.study_exhibits import (
    class_exhibits,
    explorer_of,
    exponent_exhibits,
    law_exhibit,
    size_exhibits,
    spend_exhibit,
    winner_exhibit,
)
from scaling.report.style import family_looks
from scaling.report.views import Views, budgets_of, ranking_of
from scaling.stats.caution import Caution
from scaling.stats.comparison import Comparison
from scaling.stats.contest import Contest
from scaling.stats.question import at_their_time_budgets
from scaling.stats.summaries import score_format
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import COSTS
from scaling.tables.metric import Metric
from scaling.tables.table import Table


def _bears_on(caution: Caution, finding: Finding) -> bool:
    return caution.place in (None, (finding.comparison.budget, finding.subset))


def _opening(finding: Finding, answer: Answer, runs: RunIndex) -> dict[str, Any]:
    """Return the ranking that the page opens with, and its verdict and warnings."""
    cautions = [caution for caution in answer.cautions if _bears_on(caution, finding)]
    ranking = ranking_of(replace(finding.comparison, cautions=cautions), runs)
    for row, standing in zip(ranking["rows"], finding.comparison.ranking, strict=True):
        row["settings"] = finding.picks[standing.family].words
    obstacle = [finding.obstacle] if finding.obstacle else []
    return ranking | {"verdict": finding.verdict_lines(), "cautions": [*obstacle, *ranking["cautions"]]}


def _section(answer: Answer, exhibits: list[Exhibit], runs: RunIndex) -> Section:
    last = answer.answers[-1]
    sections = answer.sections(growth={})
    heading = answer.heading(last)
    # The opening has the last finding and its warnings, so the sections below it leave those out.
    sections["Warnings"] = answer.in_words([caution for caution in answer.cautions if not _bears_on(caution, last)])
    return Section(
        answer.data,
        f"{answer.runs:,} runs.",
        answers={name: lines for name, lines in sections.items() if lines and name != heading},
        exhibits=[exhibit for exhibit in exhibits if len(exhibit.rows)],
        opening={heading: _opening(last, answer, runs)},
        methods=answer.methods,
    )


def _on_validation(contest: Contest, budget: float) -> Comparison:
    comparison = contest.at(budget)
    return replace(comparison, cautions=[Caution("chosen by ask"), *comparison.cautions])


def _views(answer: Answer, tested: Table, searched: Table, runs: RunIndex) -> Views:
    """Return the explorer's rankings: the answer's own on test data, and the search's runs' on validation data."""
    views = Views()
    looks = family_looks(searched.rows["family"])
    first = answer.answers[0].comparison
    cost = first.cost
    for table, metric in ((tested, first.metric), (searched, first.chosen_on)):
        for subset in sorted({finding.subset for finding in answer.answers}, reverse=True):
            on_subset = table.keeping(table.rows["subset_size"] == subset)
            contest = Contest(on_subset, Metric.of(on_subset, metric), cost)
            if table is tested:
                rankings = [finding.comparison for finding in answer.answers if finding.subset == subset]
            else:
                rankings = [_on_validation(contest, budget) for budget in budgets_of(contest)]
            views.add((metric, cost, subset), contest, rankings, looks, runs)
    return views


def _against_data_and_compute(tested: Table, last: Finding) -> Iterator[Exhibit]:
    cost = COSTS[last.comparison.cost]
    metric = last.comparison.metric
    at_top_budget = tested.keeping(tested.rows[cost] >= tested.rows[cost].max() * (1 - SAME_BUDGET))
    if at_top_budget.rows["subset_size"].nunique() > 1:
        caption = f"Each family's chosen settings on each subset, at the largest budget that was trained. {SPREAD}"
        rows = points.data_points(at_top_budget, metric)
        yield Exhibit("data", "Against the amount of data", caption, rows, figures.data_figure)
    if len(at_top_budget.rows) < len(tested.rows):
        caption = f"Each family's chosen settings at each budget, on the largest subset. {SPREAD}"
        rows = points.compute_points(tested.keeping(tested.rows["subset_size"] == last.subset), metric, cost)
        yield Exhibit("compute", "Against compute", caption, rows, partial(figures.compute_figure, cost=cost))


def write_answer_page(answer: Answer, tested: Table, searched: Table, out: Path) -> Path:
    """Write the page. `tested` has the fresh seeds of the chosen settings, and `searched` the search's runs too."""
    last = answer.answers[-1]
    cost = COSTS[last.comparison.cost]
    runs = RunIndex(searched)
    metric = Metric.of(searched, last.comparison.metric)
    views = _views(answer, tested, searched, runs)
    verdicts = {subset: ranked for (name, _, subset), ranked in views.comparisons.items() if name == metric.name}
    on_most_data = searched.keeping(searched.rows["subset_size"] == last.subset)
    exhibits = [
        winner_exhibit(verdicts, len(answer.families), "ask"),
        *_against_data_and_compute(at_their_time_budgets(tested) if cost == "train_seconds" else tested, last),
        *([law_exhibit(on_most_data, metric, cost)] if last.comparison.growth else []),
        *(size_exhibits(on_most_data, metric) if cost == "train_flops" else []),
        *exponent_exhibits(last.comparison),
        *evidence_exhibits(Evidence.model_validate(answer.to_dict())),
        spend_exhibit(answer.families),
        *class_exhibits(tested, last.comparison.ranking),
    ]
    section = replace(_section(answer, exhibits, runs), explorer=explorer_of(searched, views, runs, metric))
    return write_page([("", section)], searched, out)


def _tried(table: Table, comparison: Comparison) -> pd.DataFrame:
    write = score_format(comparison)
    columns = {"Validation": comparison.chosen_on, "Test": comparison.chosen_on.replace("val/", "test/", 1)}
    rows = []
    for run in table.rows.to_dict("records"):
        row = {
            "Backbone": run["model"],
            "Pixels": run["image_size"],
            "Training images": run["subset_size"],
            "Training": "linear probe" if run["objective"] == "probe" else f"{run['steps']} steps at {run['lr']:g}",
        }
        rows.append(row | {name: write(run[key]) if pd.notna(run.get(key)) else "" for name, key in columns.items()})
    return pd.DataFrame(rows)


def write_pretrained_page(answer: Answer, tested: Table, tried: Table, out: Path) -> Path:
    """Write the page of pretrained backbones, which have no budgets to explore."""
    last = answer.answers[-1]
    caption = "A cross-validated probe's validation score is over the training and the validation images."
    exhibits = [
        scores_exhibit(Evidence.model_validate(answer.to_dict())),
        Exhibit("tried", "What was tried", caption, _tried(tried, last.comparison)),
        *class_exhibits(tested, last.comparison.ranking),
    ]
    return write_page([("", _section(answer, exhibits, RunIndex(tried)))], tried, out)
