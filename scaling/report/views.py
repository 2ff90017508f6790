"""What the page can switch between: a chart and its rankings, for each metric, cost and subset.

All numbers and sentences are made here, so that the page only shows them.
"""

from collections.abc import Sequence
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
from scaling.report.style import family_looks, metric_name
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

_MOST_BUDGETS, _MOST_METRICS, _MOST_SUBSETS = 8, 6, 8
# A view takes about as long as so many rows do on top, and a page may take as long as so many rows in all.
_ROWS_A_VIEW, _ROWS_A_PAGE = 5000, 400_000
# A metric, a cost, and a subset or None for the most data.
Key = tuple[str, str, int | None]


def budgets_of(contest: Contest) -> list[float]:
    """Return up to eight budgets that all families were run at, or else that lie within the range of all."""
    points, is_limit = contest.everything.points, contest.unit in INFERENCE_COSTS
    costs, families = points[contest.axis].astype(float), points["family"]
    budgets = costs.groupby(index := budget_indices(costs.to_numpy(), SAME_BUDGET)).max()
    start, stop = costs.groupby(families).min().max(), costs.groupby(families).max().min()
    shared = budgets[families.groupby(index).nunique() == families.nunique()]
    if is_limit or len(shared) < 2:
        shared = budgets[(budgets >= start) & (is_limit | (budgets <= stop * (1 + SAME_BUDGET)))]
    chosen = shared.iloc[evenly(len(shared), _MOST_BUDGETS)]
    return [float(top) if is_limit else nominal_budget(top) for top in chosen] or [float(start)]


def on_each_subset(table: Table) -> dict[int | None, Table]:
    """Return the runs on each of the largest subsets, or nothing if there is only one."""
    sizes = sorted(table.numbers("subset_size").dropna().unique()) if varying(table.rows, ["subset_size"]) else []
    return {int(size): table.keeping(table.numbers("subset_size") == size) for size in sizes[-_MOST_SUBSETS:]}


def _metrics(table: Table, metric: Metric) -> list[str]:
    rows = table.rows
    scores = [c for c in rows if metric_kind(c) and pd.api.types.is_numeric_dtype(rows[c]) and rows[c].notna().any()]
    scores = [c for c in scores if not c.startswith(CLASS_ACCURACY) and split_of(c) not in ("train", "val")]
    scores = [c for c in scores if not c.endswith("shot") or c.endswith("/10shot")]
    scores.sort(key=lambda column: ("top5" in column or "calibration" in column, not column.startswith(SCORE_PREFIXES)))
    return list(dict.fromkeys([metric.name, metric.chosen_on, *scores]))[:_MOST_METRICS]


def _costs(table: Table, unit: str) -> list[str]:
    numeric = (name for name, c in ALL_COSTS.items() if c in table and pd.api.types.is_numeric_dtype(table.rows[c]))
    return list(dict.fromkeys([unit, *(name for name in numeric if (table.rows[ALL_COSTS[name]] > 0).any())]))


def ranking_of(comparison: Comparison, runs: RunIndex) -> dict[str, Any]:
    """Return a comparison as the page shows it. A caution about one family stands in that family's row.

    `leads` says how far each family is ahead of each below it, for when some are switched off.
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
        "cautions": [str(each) for each in comparison.cautions if not each.family and each.kind != "shorter crossings"],
        "rows": list(map(row, comparison.ranking)),
    }


@dataclass
class Views:
    """The `choices` of each axis, as values with their names, and the `views` that there was time to make."""

    choices: dict[str, list[tuple[Any, str]]] = field(default_factory=dict)
    views: list[dict[str, Any]] = field(default_factory=list)
    comparisons: dict[Key, list[Comparison]] = field(default_factory=dict)

    def add(self, key: Key, contest: Contest, comparisons: Sequence[Comparison], looks: Any, runs: RunIndex) -> None:
        self.comparisons[key] = list(comparisons)
        rankings = [ranking_of(comparison, runs) for comparison in comparisons]
        self.views.append({"key": key, "rankings": rankings} | chart_of(contest, comparisons, looks, runs))
        names = metric_name(key[0]), axis_name(contest.axis), format_count(key[2]) if key[2] else "The most data"
        for axis, choice in zip(("metric", "cost", "subset"), zip(key, names, strict=True), strict=True):
            if choice not in self.choices.setdefault(axis, []):
                self.choices[axis].append(choice)


def _as_ask_gave_it(comparison: Comparison, verdicts: Sequence[Comparison]) -> Comparison:
    for asked in verdicts:
        here, there = ((each.metric, each.cost, each.scope.get("subset_size")) for each in (comparison, asked))
        if here == there and abs(asked.budget / comparison.budget - 1) <= SAME_BUDGET:
            return asked
    return replace(comparison, cautions=[Caution("chosen by ask"), *comparison.cautions]) if verdicts else comparison


def views_of(table: Table, metric: Metric, answer: Comparison, runs: RunIndex, share: float = 1.0) -> Views:
    """Return the views of a table, within a `share` of a page's work. Those nearest to the answer's are made first."""
    tables, looks, found = {None: table} | on_each_subset(table), family_looks(table.rows["family"].dropna()), Views()
    unit = answer.cost
    searched = verdicts_of_ask(table)
    first: Key = metric.name, unit, None
    keys = list(product(_metrics(table, metric), _costs(table, unit), tables))
    keys.sort(
        key=lambda key: (sum(mine != usual for mine, usual in zip(key, first, strict=True)), key[:2] != first[:2])
    )
    work, budgets = share * _ROWS_A_PAGE, dict[tuple[str, str], list[float]]()
    for key in keys:
        (name, cost, subset), is_main = key, key[:2] == first[:2]
        if (work := work - _ROWS_A_VIEW - len(tables[subset].rows)) < 0 and not is_main:
            break
        try:
            own = metric if name == metric.name else Metric.of(tables[subset], name)
            contest = Contest(tables[subset], own, cost)
            cheapest = contest.candidates.points[contest.axis].min()
            # The same on every subset, so that they make a map.
            if (name, cost) not in budgets:
                budgets[name, cost] = budgets_of(contest)
            if key == first and unit != NO_COST:
                apart = (each for each in budgets[name, cost] if abs(each / answer.budget - 1) > SAME_BUDGET)
                budgets[name, cost] = sorted([answer.budget, *apart])
            amounts = [b for b in budgets[name, cost] if contest.limit(b) >= cheapest]
            rankings = [contest.at(each, grid=is_main) for each in amounts or [cheapest]]
            found.add(key, contest, [_as_ask_gave_it(each, searched) for each in rankings], looks, runs)
        except InputError:
            # Such as a score that none of a subset's runs has.
            if key == first:
                raise
    return found
