"""Which family wins at a budget, what the others need to match it, and where they cross."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from scaling.errors import InputError, shown
from scaling.stats.answered import is_searched, verdicts_of_ask
from scaling.stats.candidates import Candidates
from scaling.stats.caution import Caution
from scaling.stats.comparison import Comparison
from scaling.stats.contest import Contest, in_metric_units
from scaling.stats.decision import Searched
from scaling.stats.frontier import Curve, Frontier
from scaling.stats.growth import growth_of
from scaling.stats.held_out import HELD_OUT
from scaling.stats.noise import Noise
from scaling.stats.pairs import Crossover, crossovers, multiplier
from scaling.stats.question import NO_COST, budget_and_cost, compared_by
from scaling.stats.reading import how_it_was_read
from scaling.stats.sampling_error import SamplingError
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import INFERENCE_COSTS, varying, with_unit
from scaling.tables.metric import Metric
from scaling.tables.read import AnyTable, as_table
from scaling.tables.where import Where, select


def _crossovers(curves: dict[str, Curve], sampling: SamplingError) -> list[Crossover]:
    return [
        crossover
        for first, second in combinations(curves, 2)
        for crossover in crossovers(curves, first, second, sampling)
    ]


def _against_data(candidates: Candidates, noise: Noise) -> dict[str, Curve]:
    """Return each family's best score on each subset, or nothing if there is only one subset."""
    if not varying(candidates.points, ["subset_size"]):
        return {}
    families = candidates.on_every_subset().by_family()
    return {name: Frontier(family, "subset_size", pareto=False).curve(noise) for name, family in families.items()}


def _stored_verdict(
    verdicts: list[Comparison], metric: Metric, amount: float | None, unit: str, tolerance: float | None
) -> Comparison | None:
    """Return the latest verdict of `ask` that is for these options. An option that is None matches any verdict."""
    for verdict in reversed(verdicts):
        is_at_budget = amount is None or abs(verdict.budget / amount - 1) <= SAME_BUDGET
        has_tolerance = tolerance is None or np.isclose(in_metric_units(tolerance, metric), verdict.tolerance or 0)
        if is_at_budget and has_tolerance and verdict.cost == unit:
            return verdict
    return None


def compare_families(
    table: AnyTable,
    metric: str | None = None,
    budget: str | float | None = None,
    cost: str | None = None,
    where: Where = None,
    *,
    by: str | None = None,
    tolerance: float | None = None,
    maximize: bool | None = None,
) -> Comparison:
    """Compare the families of a results table, by default at the largest budget that all of them reach.

    `cost` is `flops`, `seconds` or `images` of training, `params`, `inference_flops` or `latency` in use, or `none`. It
    follows from a budget with a unit. `where` keeps matching rows only.
    `by` names another column to compare. `tolerance` is how far behind the leader may be, in points for an
    accuracy and else in the metric's units. `maximize` says which way is better, where the metric's name does not.
    For a study that `ask` made, the verdict that it stored is returned, if the options match that verdict's.
    """
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise InputError(f"the tolerance cannot be {shown(tolerance)}. Give a number from 0 up, such as 0.5 points.")
    table, by = compared_by(select(as_table(table), where), by)
    verdicts = verdicts_of_ask(table) if by == "family" else []
    if verdicts and all(option is None for option in (metric, budget, cost, tolerance, maximize)):
        return verdicts[-1]
    asked_metric = verdicts[-1].metric.replace(HELD_OUT, "test/") if verdicts else None
    resolved_metric = Metric.of(table, metric or asked_metric, maximize)
    amount, unit = budget_and_cost(table, budget, cost)
    # A pooled `held_out/` verdict is no answer to a user who names the test split.
    name = verdicts[-1].metric if verdicts and not metric else resolved_metric.name
    on_this_metric = [verdict for verdict in verdicts if verdict.metric == name]
    stored = _stored_verdict(on_this_metric, resolved_metric, amount, unit, tolerance)
    # `ask` ranks in the metric's natural direction, which `maximize` may reverse.
    if stored and resolved_metric.sign == Metric.of(table, resolved_metric.name).sign:
        return stored
    contest = Contest(table, resolved_metric, unit, by)
    comparison = replace(whole_comparison(contest, amount, tolerance), growth=growth_of(contest))
    if is_searched(table):
        comparison.cautions.append(Caution("chosen by ask"))
    return comparison


def whole_comparison(
    contest: Contest, amount: float | None, tolerance: float | None = None, searched: Searched | None = None
) -> Comparison:
    """Return the ranking at a budget, with the multipliers and the crossings."""
    comparison = contest.at(amount, tolerance, searched)
    candidates = contest.everything
    axis = contest.axis
    has_cost = contest.unit != NO_COST
    against_cost = contest.curves if has_cost else {}
    within_budget = candidates.where(candidates.points[axis] <= contest.limit(comparison.budget))
    against_data = _against_data(within_budget, contest.noise)
    if len(against_data) > 1 and contest.unit not in INFERENCE_COSTS:
        longest = max(curve.frontier.family.points[axis].max() for curve in against_data.values())
        if longest < comparison.budget * (1 - SAME_BUDGET):
            comparison.cautions.append(Caution("shorter crossings", {"cost": with_unit(longest, axis)}))
    pairs = combinations(against_cost, 2)
    return replace(
        comparison,
        multipliers=[multiplier(against_cost, first, second, contest.sampling) for first, second in pairs],
        crossovers=_crossovers(against_cost, contest.sampling) + _crossovers(against_data, contest.sampling),
        reading=how_it_was_read(contest.table, candidates, [axis] if has_cost else [], contest.by),
    )
