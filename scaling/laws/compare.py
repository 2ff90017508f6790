"""Which family wins at a budget, what the others need to match it, and where they cross."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, shown, suggestion
from scaling.laws.candidates import SAME_BUDGET, Candidates, find_candidates
from scaling.laws.cautions import cautions_about_choice, cautions_about_study, cautions_about_test_split
from scaling.laws.estimate import LEVEL, Estimate
from scaling.laws.frontier import Frontier
from scaling.laws.law import fit_law
from scaling.laws.pairs import NO_INTERVAL, TOO_CLOSE, Crossover, Multiplier, crossovers, known, multiplier
from scaling.printing import Printable, under_headings
from scaling.study.units import parse_budget, parse_count
from scaling.tables.columns import COSTS, varying, with_unit
from scaling.tables.metric import Metric
from scaling.tables.read import AnyTable, as_table
from scaling.tables.where import select

# At 90%, two equal families would get a winner one time in ten.
WINNER_LEVEL = 0.95
MAX_FAMILIES = 12
_POINTS_TO_EXTRAPOLATE = 4


@dataclass(frozen=True)
class Standing:
    """A family at the budget. `basis` is `measured`, `interpolated` or `extrapolated`.

    `model` is its best candidate within the budget, which scored `model_value` at `model_cost`.
    """

    family: str
    value: float
    low: float | None
    high: float | None
    basis: str
    model: str
    model_value: float
    model_cost: float
    lr: float | None
    seeds: int
    run_ids: list[str]


@dataclass(frozen=True)
class Margin:
    """The leader's lead over the runner-up."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """The answers of `compare_families`. `verdict` is `winner`, `too close to call`, `no interval` or `alone`."""

    metric: str
    chosen_on: str
    cost: str
    budget: float
    level: float
    scope: dict[str, Any]
    ranking: list[Standing]
    verdict: str
    winner: str | None
    margin: Margin | None
    extrapolated: bool
    multipliers: list[Multiplier]
    crossovers: list[Crossover]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self) -> str:
        from scaling.laws.summaries import comparison_sections

        return under_headings(comparison_sections(self))


def _budget(budget: str | float | None, cost: str | None) -> tuple[float | None, str]:
    if cost is not None and cost not in COSTS:
        raise InputError(f"unknown cost {shown(cost)}. {suggestion(cost, COSTS)}")
    if budget is None:
        return None, cost or "flops"
    try:
        amount, unit = parse_count(budget), cost or "flops"
    except InputError:
        parsed = parse_budget(str(budget))
        amount, unit = parsed.amount, parsed.unit
    if unit not in COSTS:
        raise InputError(f"{unit} cost each model a different amount. Give the budget in flops, seconds or images.")
    if cost not in (None, unit):
        raise InputError(f"the budget is in {unit}, but --cost is {cost}. Drop --cost, or change the budget's unit.")
    return float(amount), unit


def _extrapolate(frontier: Frontier, budget: float) -> Estimate:
    """Follow a law through the frontier. With too few points for one, keep the best score and give no interval."""
    points, metric, last = frontier.points, frontier.metric, frontier.within(budget)
    if len(points) < _POINTS_TO_EXTRAPOLATE or metric.kind == "score":
        return Estimate(last.value, np.nan, np.nan)
    errors = np.exp(metric.to_log_error(points["value"]))
    log_error = fit_law(points[[frontier.axis]].to_numpy(float), errors).predict(np.array([[budget]]))
    error = float(np.exp(log_error.value[0]))
    variance = error**2 * log_error.variance[0] + last.variance
    return Estimate(
        float(metric.from_log_error(np.log(error))),
        variance,
        min(log_error.degrees_of_freedom[0], last.degrees_of_freedom),
    )


def _standing(frontier: Frontier, budget: float, limit: float) -> tuple[Standing, Estimate, pd.Series]:
    points, cost = frontier.points, frontier.axis
    best = points[points[cost] <= limit].iloc[-1] if (points[cost] <= limit).any() else points.iloc[0]
    if frontier.x[frontier.x <= limit].max() >= budget * (1 - SAME_BUDGET):
        basis, estimate = "measured", frontier.within(limit)
    elif budget < frontier.highest:
        basis, estimate = "interpolated", frontier.at(budget)
    else:
        basis, estimate = "extrapolated", _extrapolate(frontier, budget)
    low, high = np.clip(estimate.interval(), 0, 1) if frontier.metric.kind == "accuracy" else estimate.interval()
    standing = Standing(
        family=str(best["family"]),
        value=float(estimate.value),
        low=known(low),
        high=known(high),
        basis=basis,
        model=best["label"],
        model_value=float(best["value"]),
        model_cost=float(best[cost]),
        lr=float(best["lr"]) if pd.notna(best.get("lr")) else None,
        seeds=int(best["seeds"]),
        run_ids=best["run_ids"].split("; "),
    )
    return standing, estimate, best


def _verdict(estimates: list[Estimate], sign: int) -> tuple[str, Margin | None]:
    """Judge the first of some ranked estimates: it wins if it is clearly ahead of every other."""
    leader, *others = estimates
    if not others:
        return "alone", None
    leads = [leader - other if sign > 0 else other - leader for other in others]
    margin = Margin(float(leads[0].value), *map(known, leads[0].interval()))
    floors = np.array([lead.interval(WINNER_LEVEL)[0] for lead in leads])
    return TOO_CLOSE if (floors <= 0).any() else NO_INTERVAL if np.isnan(floors).any() else "winner", margin


def _crossovers(frontiers: dict[str, Frontier]) -> list[Crossover]:
    return [found for pair in combinations(frontiers, 2) for found in crossovers(frontiers, *pair)]


def _against_data(candidates: Candidates) -> dict[str, Frontier]:
    """Return each family's best score on each subset, or nothing if there is only one."""
    families = candidates.on_every_subset().by_family() if varying(candidates.points, ["subset_size"]) else {}
    return {name: Frontier(family, "subset_size", pareto=False) for name, family in families.items()}


def _scope(points: pd.DataFrame) -> dict[str, Any]:
    present = points.dropna(axis=1, how="all")
    scope = {column: str(present[column].iloc[0]) for column in ("origin", "data", "stage") if column in present}
    return scope | {column: int(present[column].max()) for column in ("image_size", "subset_size") if column in present}


def compare_families(
    table: AnyTable,
    metric: str | None = None,
    budget: str | float | None = None,
    cost: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> Comparison:
    """Compare the families of a results table, by default at the largest budget that all of them reach.

    `cost` is `flops`, `seconds` or `images`, and follows from a budget with a unit. `where` keeps matching rows only.
    """
    amount, unit = _budget(budget, cost)
    table = select(as_table(table), where or {})
    axis, _ = table.column(COSTS[unit]), table.column("family")
    scored, written = Metric.of(table, metric), partial(with_unit, column=COSTS[unit])
    everything = find_candidates(table, scored, [axis])
    candidates = everything.with_most_data()
    if (count := candidates.points["family"].nunique()) > MAX_FAMILIES:
        raise InputError(f"the table has {count} families, and the limit is {MAX_FAMILIES}. Check its family column.")
    frontiers = {name: Frontier(family, axis) for name, family in candidates.by_family().items()}
    warnings = [*table.notes, *candidates.notes, *cautions_about_study(candidates)]
    if amount is None:
        reach = [frontier.highest for frontier in frontiers.values()]
        amount = max(highest for highest in reach if highest <= min(reach) * (1 + SAME_BUDGET))
        if amount < max(reach) / 2:
            shortest = min(frontiers, key=lambda name: frontiers[name].highest)
            warnings.append(f"This budget is where {shortest} ends. Others reach {written(max(reach))}: see --budget.")
    # Clocks vary from run to run, so a time may be a little over.
    limit = amount * (1 + (SAME_BUDGET if unit == "seconds" else 1e-9))

    ranked = []
    for name, frontier in frontiers.items():
        if frontier.x.min() > limit:
            warnings.append(f"{name} is not ranked: its cheapest run takes {written(frontier.x.min())}.")
            continue
        standing, estimate, best = _standing(frontier, amount, limit)
        warnings += cautions_about_choice(frontier.family, best, axis)
        ranked.append((standing, estimate))
    if not ranked:
        cheapest = written(candidates.points[axis].min())
        raise InputError(f"no run fits a budget of {written(amount)}: the cheapest takes {cheapest}. Raise it.")
    ranked.sort(key=lambda pair: -scored.sign * pair[0].value)
    ranking = [standing for standing, _ in ranked]
    verdict, margin = _verdict([estimate for _, estimate in ranked], scored.sign)
    warnings += cautions_about_test_split(table, scored, ranking[0].value)
    best_run = max(ranking, key=lambda standing: scored.sign * standing.model_value)
    if best_run is not ranking[0]:
        warnings.append(f"Among runs that were measured within the budget, {best_run.family} is best. Add some at it.")
    if unit == "seconds" and varying(table.rows, ["hardware"]):
        warnings.append("The runs were timed on different hardware. Pass --where hardware=NAME to hold it fixed.")
    against_data = _against_data(everything.where(everything.points[axis] <= limit))
    spent = max((frontier.family.points[axis].max() for frontier in against_data.values()), default=amount)
    if len(against_data) > 1 and spent < amount * (1 - SAME_BUDGET):
        warnings.append(
            f"The crossings in data are for runs of up to {written(spent)}: within the budget, no longer ones were "
            "trained on every subset."
        )

    return Comparison(
        metric=scored.name,
        chosen_on=scored.chosen_on,
        cost=unit,
        budget=amount,
        level=LEVEL,
        scope=_scope(candidates.points),
        ranking=ranking,
        verdict=verdict,
        winner=ranking[0].family if verdict == "winner" else None,
        margin=margin,
        extrapolated=any(standing.basis == "extrapolated" for standing in ranking),
        multipliers=[multiplier(frontiers, *pair) for pair in combinations(frontiers, 2)],
        crossovers=_crossovers(frontiers) + _crossovers(against_data),
        warnings=warnings,
    )
