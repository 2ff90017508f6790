"""The report's interactive chart. A family's line joins the same scores that the rankings show.

A mark is one point of the chart: its `x` and `y`, the `lines` of text that describe it, and the rows of its `runs`.
"""

import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import counted
from scaling.families import family_name
from scaling.report.canvas import axis_name, tick_steps
from scaling.report.runs import RunIndex
from scaling.report.style import PLOTLY_SYMBOLS, Look, metric_name
from scaling.stats.comparison import Comparison, Standing
from scaling.stats.contest import Contest
from scaling.stats.question import NO_COST
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import INFERENCE_COSTS, with_unit, written

# The limit is for each family. Every mark adds its text and its runs' curves to the page.
_MOST_OTHER_MODELS = 60
# A log axis that spans more decades than a key has ticks at these multiples of each power of ten.
_COST_TICKS = {2.5: (1,), 1.2: (1, 3), 0: (1, 2, 5)}
Mark = dict[str, Any]


def interval_words(standing: Standing, write: Callable[[float], str]) -> str:
    return "" if standing.low is None or standing.high is None else f"{write(standing.low)} to {write(standing.high)}"


def _plotted(score: float, contest: Contest) -> float:
    if contest.metric.in_points:
        score *= 100
    # Seven digits are kept, or Plotly would stretch a difference of rounding over the whole axis.
    return float(f"{score:.7g}")


def _title(model: str, cost: float, contest: Contest) -> str:
    return model if contest.unit == NO_COST else f"{model} at {with_unit(cost, contest.axis)}"


def _ranked_mark(standing: Standing, budget: float, contest: Contest, runs: RunIndex) -> Mark:
    write = contest.metric.write
    score = f"{write(standing.value)}, {counted(standing.seeds, 'seed')}"
    if interval := interval_words(standing, write):
        score += f"; 90% interval {interval}"
    title = _title(standing.model, budget, contest)
    remark = ""
    is_under_the_limit = contest.unit in INFERENCE_COSTS and standing.model_cost < budget
    if standing.basis != "measured" or is_under_the_limit:
        title = _title(family_name(standing.family), budget, contest)
        model = _title(standing.model, standing.model_cost, contest)
        remark = f"{standing.basis.capitalize()}. Its best model within the budget is {model}"
    elif write(standing.model_value) != write(standing.value):
        remark = f"{write(standing.model_value)} before allowing for luck"
    lines = [score, remark, runs.settings(standing.run_ids[0], standing.model)]
    y = _plotted(standing.value, contest)
    low = y if standing.low is None else _plotted(standing.low, contest)
    high = y if standing.high is None else _plotted(standing.high, contest)
    return {
        "x": budget,
        "y": y,
        "above": round(high - y, 4),
        "below": round(y - low, 4),
        "is_measured": standing.basis == "measured",
        "lines": [title, *filter(None, lines)],
        "runs": runs.rows_of(standing.run_ids),
    }


def _frontier_marks(contest: Contest, family: str, comparisons: Sequence[Comparison], runs: RunIndex) -> list[Mark]:
    """Return a mark at each budget that is ranked, and at the other corners of a family's frontier."""
    standings = {
        comparison.budget: standing
        for comparison in comparisons
        for standing in comparison.ranking
        if standing.family == family
    }
    ranked_budgets = np.array(list(standings))
    for cost in contest.frontiers[family].points[contest.axis].astype(float):
        is_ranked = (np.abs(cost / ranked_budgets - 1) <= SAME_BUDGET).any()
        if not is_ranked:
            standings[cost] = contest.standing(family, cost)
    return [_ranked_mark(standings[budget], budget, contest, runs) for budget in sorted(standings)]


def _other_models(contest: Contest, family: str, runs: RunIndex) -> Iterator[Mark]:
    """Yield the models that are not on a family's frontier, at their best settings."""
    frontier = contest.frontiers[family]
    budget_index = pd.Series(frontier.budget_index, frontier.family.points.index)
    others = frontier.family.best("label", budget_index).drop(frontier.points.index, errors="ignore")
    columns = ["label", "value", "seeds", "run_ids", contest.axis]
    for label, value, seeds, run_ids, cost in others.nlargest(_MOST_OTHER_MODELS, "choice")[columns].to_numpy():
        ids = run_ids.split("; ")
        score = f"{contest.metric.write(value)}, {counted(seeds, 'seed')}, as measured"
        lines = [_title(label, cost, contest), score, runs.settings(ids[0], label)]
        yield {
            "x": float(cost),
            "y": _plotted(value, contest),
            "lines": list(filter(None, lines)),
            "runs": runs.rows_of(ids),
        }


def _cost_axis(column: str, low: float, high: float) -> dict[str, Any]:
    # The margin is a factor: 5% of the axis's length, at least 1.25, and up to 2 where the costs are nearly equal.
    # Runs stop a step short of their budget, and on a narrow axis that would look like a difference in cost.
    margin = max(1.25, 2 / (high / low), (high / low) ** 0.05)
    low /= margin
    high *= margin
    steps = tick_steps(np.log10(high / low), _COST_TICKS)
    powers = range(int(np.floor(np.log10(low))) - 1, int(np.log10(high)) + 2)
    ticks = [step * 10.0**power for power in powers for step in steps]
    return {
        "type": "log",
        "title": {"text": axis_name(column)},
        "tickvals": ticks,
        "ticktext": [written(tick, column) for tick in ticks],
        "range": np.log10([low, high]).tolist(),
    }


def chart_of(
    contest: Contest, comparisons: Sequence[Comparison], looks: Mapping[str, Look], runs: RunIndex
) -> dict[str, Any]:
    """Return Plotly's `data` and `layout`, and the `marks` that its points stand for. Plotly reads its text as HTML."""
    has_cost = contest.unit != NO_COST
    traces = []
    marks: list[Mark] = []

    def trace(family: str, trace_marks: list[Mark]) -> dict[str, Any]:
        name = html.escape(family_name(family), quote=False)
        first = len(marks)
        marks.extend({"family": family, "lines": mark["lines"], "runs": mark["runs"]} for mark in trace_marks)
        return {
            "type": "scatter",
            "name": name,
            "meta": family,
            "x": [mark["x"] if has_cost else name for mark in trace_marks],
            "y": [mark["y"] for mark in trace_marks],
            "customdata": list(range(first, len(marks))),
        }

    for family, (colour, marker) in looks.items():
        if family not in contest.frontiers:
            continue
        symbol = PLOTLY_SYMBOLS[marker]
        line = _frontier_marks(contest, family, comparisons, runs)
        symbols = [symbol if mark["is_measured"] else f"{symbol}-open" for mark in line]
        bars = {"array": [mark["above"] for mark in line], "arrayminus": [mark["below"] for mark in line]}
        joined = trace(family, line) | {
            "mode": "lines+markers",
            # Under a limit on inference, a family's score stays until it can afford a better model.
            "line": {"shape": "hv" if contest.unit in INFERENCE_COSTS else "linear"},
            "marker": {"color": colour, "symbol": symbols, "size": 10},
            "error_y": {"width": 0, "thickness": 1} | bars,
        }
        faint = trace(family, list(_other_models(contest, family, runs))) | {
            "mode": "markers",
            "marker": {"color": colour, "symbol": symbol, "size": 6},
            "opacity": 0.35,
            "showlegend": False,
        }
        traces += [faint, joined]

    costs = [*contest.candidates.points[contest.axis], *(comparison.budget for comparison in comparisons)]
    title = html.escape(metric_name(contest.metric.name), quote=False)
    layout = {
        "xaxis": _cost_axis(contest.axis, min(costs), max(costs)) if has_cost else {"type": "category"},
        "yaxis": {"title": {"text": f"{title} (%)" if contest.metric.in_points else title}},
    }
    return {"data": traces, "layout": layout, "marks": marks}
