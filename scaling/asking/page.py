"""The report of `scaling ask`: its answer, and the runs behind it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from scaling.asking.answer import Answer, Finding
from scaling.families import family_name
from scaling.laws.caution import Caution
from scaling.laws.comparison import Comparison
from scaling.laws.contest import Contest
from scaling.laws.question import at_their_time_budgets
from scaling.laws.summaries import score_format
from scaling.report import figures, points
from scaling.report.exhibit import SPREAD, Exhibit, Section
from scaling.report.page import write_page
from scaling.report.runs import RunIndex
from scaling.report.study_exhibits import class_exhibits, explorer_of, setting_exhibits, spend_exhibit, winner_exhibit
from scaling.report.style import family_looks, metric_name
from scaling.report.views import Views, budgets_of, ranking_of
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import COSTS
from scaling.tables.metric import Metric
from scaling.tables.table import Table


def _settings(answer: Answer) -> pd.DataFrame:
    rows = []
    for finding in answer.answers:
        write = score_format(finding.comparison)
        for standing in finding.comparison.ranking:
            pick = finding.picks[standing.family]
            has_interval = standing.low is not None and standing.high is not None
            rows.append(
                {
                    "Budget": finding.budget,
                    "Training images": finding.subset,
                    "Family": family_name(standing.family),
                    metric_name(finding.comparison.metric): write(standing.value),
                    "90% interval": f"{write(standing.low or 0)} to {write(standing.high or 0)}"
                    if has_interval
                    else "",
                    "Tuned": "yes" if pick.tuned else "no",
                    "Settings": pick.words,
                }
            )
    return pd.DataFrame(rows)


def _neighbours(answer: Answer) -> pd.DataFrame:
    rows = []
    for finding in answer.answers:
        write = score_format(finding.comparison)
        for family, pick in finding.picks.items():
            scores = {"its pick": pick.validation, "the recipe": pick.recipe_validation}
            scores |= {f"its pick with {each['key']}={each['value']}": each["validation"] for each in pick.neighbours}
            place = {"Budget": finding.budget, "Training images": finding.subset, "Family": family_name(family)}
            for name, score in scores.items() if pick.validation is not None else ():
                rows.append(place | {"Settings": name, "Validation": "diverged" if score is None else write(score)})
    return pd.DataFrame(rows)


def _bears_on(caution: Caution, finding: Finding) -> bool:
    return caution.place in (None, (finding.comparison.budget, finding.subset))


def _opening(finding: Finding, answer: Answer, runs: RunIndex) -> dict[str, Any]:
    cautions = [caution for caution in answer.cautions if _bears_on(caution, finding)]
    ranking = ranking_of(replace(finding.comparison, cautions=cautions), runs)
    for row, standing in zip(ranking["rows"], finding.comparison.ranking, strict=True):
        row |= {"model": "", "settings": finding.picks[standing.family].words}
    obstacle = [finding.obstacle] if finding.obstacle else []
    return ranking | {"verdict": finding.verdict_lines(), "cautions": [*obstacle, *ranking["cautions"]]}


def _section(answer: Answer, exhibits: list[Exhibit], runs: RunIndex) -> Section:
    last = answer.answers[-1]
    heading, *_ = sections = answer.sections()
    sections["Warnings"] = answer.in_words([caution for caution in answer.cautions if not _bears_on(caution, last)])
    return Section(
        answer.data,
        f"{answer.runs:,} runs.",
        answers={name: lines for name, lines in sections.items() if lines and name != heading},
        exhibits=[exhibit for exhibit in exhibits if len(exhibit.rows)],
        opening={heading: _opening(last, answer, runs)},
    )


def _views(answer: Answer, tested: Table, searched: Table, runs: RunIndex) -> Views:
    """On test data, the rankings are the answer's own. On validation data they are those of the search's runs."""
    views, looks, unit = Views(), family_looks(searched.rows["family"]), answer.answers[0].comparison.cost
    first = answer.answers[0].comparison
    for table, metric in ((tested, first.metric), (searched, first.chosen_on)):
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
            Exhibit(
                "data",
                "Against the amount of data",
                caption,
                points.data_points(dearest, last.comparison.metric),
                figures.data_figure,
            )
        )
    if len(dearest.rows) < len(tested.rows):
        caption = f"Each family's chosen settings at each budget, on the largest subset. {SPREAD}"
        exhibits.append(
            Exhibit(
                "compute",
                "Against compute",
                caption,
                points.compute_points(on_most_data, last.comparison.metric, cost),
                by_cost,
            )
        )
    caption = "The models that were tried, each at its best settings and subset. Lines join a family's best."
    exhibits.append(
        Exhibit(
            "search", "The search", caption, points.compute_points(timed[1], last.comparison.chosen_on, cost), by_cost
        )
    )
    exhibits.append(Exhibit("settings", "Best settings", "Other settings are in answer.yaml.", _settings(answer)))
    caption = (
        "One seed each, at the pick's own budget and subset. A tuned family's pick beats a neighbour on each side."
    )
    exhibits.append(Exhibit("neighbours", "Each pick against its neighbours", caption, _neighbours(answer)))
    runs, metric = RunIndex(searched), Metric.of(searched, last.comparison.metric)
    views = _views(answer, tested, searched, runs)
    verdicts = {subset: own for (name, _, subset), own in views.comparisons.items() if name == metric.name}
    exhibits = [winner_exhibit(verdicts, len(answer.families), "ask"), spend_exhibit(answer.families), *exhibits]
    exhibits += [
        *setting_exhibits(timed[1], metric, with_choices=True),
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
        Exhibit("settings", "Best settings", "Other settings are in answer.yaml.", _settings(answer)),
        Exhibit("tried", "What was tried", caption, _tried(tried, last.comparison)),
        *class_exhibits(tested, last.comparison.ranking),
    ]
    return write_page([("", _section(answer, exhibits, RunIndex(tried)))], tried, out)
