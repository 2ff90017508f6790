"""What the page can switch between: a chart and its rankings, for each metric, cost and subset.

All numbers and sentences are made here, so that the page only shows them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import pandas as pd

from scaling.errors import InputError
from scaling.families import family_name
from scaling.printing import evenly
from scaling.report.canvas import axis_name
from scaling.report.chart import chart_of, interval_words
from scaling.report.runs import RunIndex
from scaling.report.style import Look, family_looks, metric_name
from scaling.stats.answered import verdicts_of_ask
from scaling.stats.caution import Caution
from scaling.stats.comparison import Comparison, Standing
from scaling.stats.contest import Contest
from scaling.stats.question import NO_COST
from scaling.stats.summaries import decision_lines, lead_among, score_format, verdict
from scaling.study.tasks import CLASS_ACCURACY, SCORE_PREFIXES
from scaling.study.units import format_count
from scaling.tables.budgets import SAME_BUDGET, budget_indices, nominal_budget
from scaling.tables.columns import ALL_COSTS, INFERENCE_COSTS, varying, with_unit
from scaling.tables.metric import Metric, metric_kind, split_of
from scaling.tables.table import Table

# The lengths of the page's menus. Every combination of their entries is computed beforehand.
_MOST_BUDGETS = 8
_MOST_METRICS = 6
_MOST_SUBSETS = 8
# These bound the work of making a page, counted in table rows. Each view uses up its table's rows plus the overhead,
# and views are added until the allowance is gone.
_VIEW_OVERHEAD_ROWS = 5000
_PAGE_ALLOWANCE_ROWS = 400_000
# A metric, a cost, and a subset or None for the most data.
Key = tuple[str, str, int | None]


def budgets_of(contest: Contest) -> list[float]:
    """Return up to eight budgets that every family was run at, or failing that, within every family's range."""
    points = contest.everything.points
    costs = points[contest.axis].astype(float)
    families = points["family"]
    index = budget_indices(costs.to_numpy(), SAME_BUDGET)
    budgets = costs.groupby(index).max()
    # Every family has runs on both sides of a cost between these two.
    start = costs.groupby(families).min().max()
    stop = costs.groupby(families).max().min()
    # A budget for inference is a limit, which any cheaper model meets too.
    is_limit = contest.unit in INFERENCE_COSTS
    if is_limit:
        shared = budgets[budgets >= start]
    else:
        has_every_family = families.groupby(index).nunique() == families.nunique()
        shared = budgets[has_every_family]
        if len(shared) < 2:
            shared = budgets[budgets.between(start, stop * (1 + SAME_BUDGET))]
    if shared.empty:
        return [float(start)]
    shared = shared.iloc[evenly(len(shared), _MOST_BUDGETS)]
    return [float(budget) if is_limit else nominal_budget(budget) for budget in shared]


def _least_cost(contest: Contest) -> float:
    return contest.candidates.points[contest.axis].min()


def budgets_with_runs(contest: Contest, budgets: list[float]) -> list[float]:
    """Return those of some budgets that at least one run fits within."""
    return [budget for budget in budgets if contest.limit(budget) >= _least_cost(contest)]


def on_each_subset(table: Table) -> dict[int | None, Table]:
    """Return the runs on each of the largest subsets, or nothing if there is only one."""
    if not varying(table.rows, ["subset_size"]):
        return {}
    sizes = table.numbers("subset_size")
    largest = sorted(sizes.dropna().unique())[-_MOST_SUBSETS:]
    return {int(size): table.keeping(sizes == size) for size in largest}


def is_extra_fewshot(column: str) -> bool:
    """Tell whether a column is a few-shot score that menus and tables leave out. They show only that for 10 shots."""
    return column.endswith("shot") and not column.endswith("/10shot")


def _is_offered(column: str, values: pd.Series) -> bool:
    """Tell whether a column is a score for the page's menu."""
    if not metric_kind(column) or not pd.api.types.is_numeric_dtype(values) or values.isna().all():
        return False
    if column.startswith(CLASS_ACCURACY) or split_of(column) in ("train", "val"):
        return False
    return not is_extra_fewshot(column)


def _menu_order(column: str) -> tuple[bool, bool]:
    """Sort top-5 and calibration scores last, and otherwise transfer scores first."""
    is_minor = "top5" in column or "calibration" in column
    return is_minor, not column.startswith(SCORE_PREFIXES)


def _metrics(table: Table, metric: Metric) -> list[str]:
    scores = [column for column in table.rows if _is_offered(column, table.rows[column])]
    scores.sort(key=_menu_order)
    return list(dict.fromkeys([metric.name, metric.chosen_on, *scores]))[:_MOST_METRICS]


def _costs(table: Table, unit: str) -> list[str]:
    units = [unit]
    for name, column in ALL_COSTS.items():
        is_numeric = column in table and pd.api.types.is_numeric_dtype(table.rows[column])
        if name != unit and is_numeric and (table.rows[column] > 0).any():
            units.append(name)
    return units


def ranking_of(comparison: Comparison, runs: RunIndex) -> dict[str, Any]:
    """Return a comparison as the page shows it. A caution about one family stands in that family's row.

    `leads` holds each family's lead over those below it, which the page shows when families are hidden.
    """
    write = score_format(comparison)
    column = ALL_COSTS.get(comparison.cost)

    def row(standing: Standing) -> dict[str, Any]:
        cautions = [caution.sentence for caution in comparison.cautions if caution.family == standing.family]
        if standing.basis != "measured":
            cautions.append(f"{standing.basis}. Its best model within the budget has {write(standing.model_value)}.")
        return {
            "key": standing.family,
            "family": family_name(standing.family),
            "value": standing.value,
            "score": write(standing.value),
            "interval": interval_words(standing, write),
            "seeds": standing.seeds,
            "settings": f"{standing.model} {runs.settings(standing.run_ids[0], standing.model)}",
            "cautions": [text[0].upper() + text[1:] for text in cautions],
            "leads": {
                over: lead_among(comparison, standing.family, over)
                for over in comparison.margins.get(standing.family, ())
            },
        }

    name = with_unit(comparison.budget, column) if column else "any cost"
    subset = comparison.scope.get("subset_size")
    return {
        "budget": comparison.budget,
        "name": name,
        "place": f"{name}, with up to {with_unit(subset, 'subset_size')}" if subset else name,
        "verdict": [verdict(comparison), *decision_lines(comparison)],
        # Cautions about crossings stand with the crossings, further down the page.
        "cautions": [
            str(caution)
            for caution in comparison.cautions
            if not caution.family and caution.kind != "shorter crossings"
        ],
        "rows": list(map(row, comparison.ranking)),
    }


@dataclass
class Views:
    """The page's menus (`choices`), and a chart with rankings (`views`) for each combination that was computed."""

    choices: dict[str, list[tuple[Any, str]]] = field(default_factory=dict)
    views: list[dict[str, Any]] = field(default_factory=list)
    comparisons: dict[Key, list[Comparison]] = field(default_factory=dict)

    def add(
        self, key: Key, contest: Contest, comparisons: Sequence[Comparison], looks: Mapping[str, Look], runs: RunIndex
    ) -> None:
        self.comparisons[key] = list(comparisons)
        rankings = [ranking_of(comparison, runs) for comparison in comparisons]
        self.views.append({"key": key, "rankings": rankings} | chart_of(contest, comparisons, looks, runs))
        metric, cost, subset = key
        choices: dict[str, tuple[Any, str]] = {
            "metric": (metric, metric_name(metric)),
            "cost": (cost, axis_name(contest.axis)),
            "subset": (subset, format_count(subset) if subset else "The most data"),
        }
        for axis, choice in choices.items():
            if choice not in self.choices.setdefault(axis, []):
                self.choices[axis].append(choice)


def _key_of(comparison: Comparison) -> Key:
    return comparison.metric, comparison.cost, comparison.scope.get("subset_size")


def _as_ask_gave_it(comparison: Comparison, verdicts: Sequence[Comparison]) -> Comparison:
    """Return `ask`'s own verdict where it gave one. Elsewhere, warn that a search chose the runs."""
    if not verdicts:
        return comparison
    for asked in verdicts:
        if _key_of(asked) == _key_of(comparison) and abs(asked.budget / comparison.budget - 1) <= SAME_BUDGET:
            return asked
    return replace(comparison, cautions=[Caution("chosen by ask"), *comparison.cautions])


def views_of(table: Table, metric: Metric, answer: Comparison, runs: RunIndex, share: float = 1.0) -> Views:
    """Return a table's views, until they use up a `share` of the page's allowance.

    The first is that of the `answer`, and the others follow by how few menus must change to reach them. The main
    views, which have the answer's metric and cost, come before all others and are always made.
    """
    tables = {None: table} | on_each_subset(table)
    looks = family_looks(table.rows["family"].dropna())
    verdicts = verdicts_of_ask(table)
    first: Key = (metric.name, answer.cost, None)

    def distance_from_first(key: Key) -> tuple[int, bool]:
        changes = sum(part != first_part for part, first_part in zip(key, first, strict=True))
        # Among equals, a change of subset comes before a change of metric or cost.
        return changes, key[:2] != first[:2]

    views = Views()
    # For one metric and cost, all subsets are ranked at the same budgets, which are the columns of the winner map.
    budgets: dict[tuple[str, str], list[float]] = {}
    rows_left = share * _PAGE_ALLOWANCE_ROWS
    keys = product(_metrics(table, metric), _costs(table, answer.cost), tables)
    for key in sorted(keys, key=distance_from_first):
        name, cost, subset = key
        is_main = (name, cost) == (metric.name, answer.cost)
        rows_left -= _VIEW_OVERHEAD_ROWS + len(tables[subset].rows)
        if rows_left < 0 and not is_main:
            break
        try:
            view_metric = metric if name == metric.name else Metric.of(tables[subset], name)
            contest = Contest(tables[subset], view_metric, cost)
            if (name, cost) not in budgets:
                budgets[name, cost] = budgets_of(contest)
            if key == first and cost != NO_COST:
                others = [budget for budget in budgets[name, cost] if abs(budget / answer.budget - 1) > SAME_BUDGET]
                budgets[name, cost] = sorted([answer.budget, *others])
            reached = budgets_with_runs(contest, budgets[name, cost]) or [_least_cost(contest)]
            rankings = [_as_ask_gave_it(contest.at(budget, grid=is_main), verdicts) for budget in reached]
            views.add(key, contest, rankings, looks, runs)
        except InputError:
            # Any other view may be impossible, such as that of a score that none of a subset's runs has.
            if key == first:
                raise
    return views
