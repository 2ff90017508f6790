"""Which family wins at a budget, what the others need to match it, and where they cross."""

from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, shown
from scaling.laws.candidates import Candidates, find_candidates
from scaling.laws.cautions import (
    cautions_about_choice,
    cautions_about_score,
    cautions_about_study,
    cautions_about_test_split,
    cautions_about_use,
)
from scaling.laws.decision import WINNER, Searched, decide
from scaling.laws.estimate import LEVEL, Estimate, known
from scaling.laws.frontier import Curve, Frontier
from scaling.laws.law import fit_law
from scaling.laws.noise import Noise
from scaling.laws.pairs import Crossover, Multiplier, crossovers, multiplier
from scaling.laws.question import NO_COST, budget_and_cost, compared_by, entrants, with_cost
from scaling.laws.reading import how_it_was_read
from scaling.laws.sampling_error import SamplingError
from scaling.printing import Printable, under_headings
from scaling.study.damage import DAMAGED
from scaling.study.run import SEARCH_LABEL
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import INFERENCE_COSTS, varying, with_unit
from scaling.tables.metric import Metric
from scaling.tables.read import AnyTable, as_table
from scaling.tables.table import Table
from scaling.tables.where import Where, select

MAX_FAMILIES = 12
ABOUT_CROSSINGS = "The crossings in data"
_POINTS_TO_EXTRAPOLATE = 4
_SCOPE = ("origin", "data", "stage", "image_size", "subset_size")
# The cost of every run under `--cost none`.
_NOTHING = "no cost"


@dataclass(frozen=True)
class Standing:
    """A family at the budget. `basis` is `measured`, `interpolated` or `extrapolated`.

    `model` is its best candidate within the budget, which scored `model_value` at `model_cost`. Where that beat close
    rivals, `value` is lower by the luck that went into beating them.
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
    diverged_seeds: int = 0


@dataclass(frozen=True)
class Margin:
    """The leader's lead over the runner-up, with its standard errors from the seeds and from the test images."""

    value: float
    low: float | None
    high: float | None
    seed_error: float | None = None
    test_error: float | None = None


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """The answers of `compare_families`. Under `by`, a "family" is a value of that column.

    `verdict` is `winner`, `within tolerance`, `too close to call`, `no interval`, `alone`, or `incomplete` while some
    family is `unscored`. `ruled_out` are clearly behind another, and the leader is at most `max_regret` behind any.
    That and `tolerance` are in the metric's own units.
    """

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
    ruled_out: list[str] = field(default_factory=list)
    max_regret: float | None = None
    tolerance: float | None = None
    unscored: dict[str, str] = field(default_factory=dict)
    by: str = "family"
    in_points: bool = True
    test_images: int | None = None
    reading: str = ""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self, details: bool = False) -> str:
        """Return the answer in a few lines. The `details` add multipliers, crossings, all warnings and the method."""
        from scaling.laws.summaries import comparison_sections

        return under_headings(comparison_sections(self, details))


@dataclass(frozen=True)
class _Entry:
    """A family at the budget: its best candidate within it, and its score there with the seeds' error alone."""

    frontier: Frontier
    best: pd.Series
    basis: str
    estimate: Estimate

    def standing(self, sampling: SamplingError) -> Standing:
        best, ends = self.best, self.estimate.widened(sampling.variance(self.estimate.value)).interval()
        low, high = np.clip(ends, 0, 1) if self.frontier.metric.in_points else ends
        return Standing(
            family=str(best["family"]),
            value=float(self.estimate.value),
            low=known(low),
            high=known(high),
            basis=self.basis,
            model=best["label"],
            model_value=float(best["value"]),
            model_cost=float(best[self.frontier.axis]),
            lr=float(best["lr"]) if pd.api.types.is_number(best.get("lr")) and pd.notna(best["lr"]) else None,
            seeds=int(best["seeds"]),
            run_ids=best["run_ids"].split("; "),
            diverged_seeds=int(best["diverged_seeds"]),
        )


def _extrapolate(curve: Curve, last: Estimate, budget: float) -> Estimate:
    """Follow a law through the frontier. With too few points for one, keep the best score and give no interval."""
    errors = curve.scale.error(curve.scores)
    if len(errors) < _POINTS_TO_EXTRAPOLATE or errors.min() <= 0:
        return Estimate(last.value, np.nan, np.nan)
    log_error = fit_law(np.exp(curve.log_x)[:, None], errors).predict(np.array([[budget]]))
    error, metric = float(np.exp(log_error.value[0])), curve.frontier.metric
    degrees_of_freedom = min(log_error.degrees_of_freedom[0], last.degrees_of_freedom)
    variance = error**2 * log_error.variance[0] + last.variance
    return Estimate(1 - error if metric.kind == "accuracy" else error, variance, degrees_of_freedom)


def _enter(curve: Curve, noise: Noise, budget: float, limit: float) -> _Entry:
    frontier = curve.frontier
    best, estimate = frontier.best_within(limit, noise)
    # A limit on a model in use is met by one that exists.
    if frontier.axis in INFERENCE_COSTS.values() or frontier.x[frontier.x <= limit].max() >= budget * (1 - SAME_BUDGET):
        return _Entry(frontier, best, "measured", estimate)
    if budget > frontier.highest:
        return _Entry(frontier, best, "extrapolated", _extrapolate(curve, estimate, budget))
    between = curve.at(np.array([budget]))
    return _Entry(
        frontier, best, "interpolated", Estimate(between.value[0], between.variance[0], between.degrees_of_freedom[0])
    )


def _shared_budget(frontiers: dict[str, Frontier], warnings: list[str]) -> float:
    """Return the largest budget that every family reaches."""
    reach = {name: frontier.highest for name, frontier in frontiers.items()}
    shortest, farthest = min(reach, key=reach.__getitem__), max(reach.values())
    amount = max(highest for highest in reach.values() if highest <= reach[shortest] * (1 + SAME_BUDGET))
    if is_in_use := frontiers[shortest].axis in INFERENCE_COSTS.values():
        amount = max(amount, *(float(frontier.x.min()) for frontier in frontiers.values()))
    if amount < farthest / 2:
        where = (
            "admits a model of every family" if is_in_use and amount > reach[shortest] else f"is where {shortest} ends"
        )
        warnings.append(
            f"This budget {where}. Others reach {with_unit(farthest, frontiers[shortest].axis)}: see --budget."
        )
    return amount


def _crossovers(curves: dict[str, Curve], sampling: SamplingError) -> list[Crossover]:
    return [found for pair in combinations(curves, 2) for found in crossovers(curves, *pair, sampling)]


def _against_data(candidates: Candidates, noise: Noise) -> dict[str, Curve]:
    """Return each family's best score on each subset, or nothing if there is only one."""
    families = candidates.on_every_subset().by_family() if varying(candidates.points, ["subset_size"]) else {}
    return {name: Frontier(family, "subset_size", pareto=False).curve(noise) for name, family in families.items()}


def _scope(points: pd.DataFrame) -> dict[str, Any]:
    present = [column for column in points.columns.intersection(_SCOPE) if points[column].notna().any()]
    scope = {column: str(points[column].iloc[0]) for column in _SCOPE[:3] if column in present}
    return scope | {column: int(points[column].max()) for column in _SCOPE[3:] if column in present}


def _prepared(table: Table, unit: str) -> tuple[Table, str]:
    """Return a table with the column of its cost."""
    if unit == NO_COST:
        return table.with_rows(table.rows.assign(**{_NOTHING: 1.0})), _NOTHING
    return with_cost(table, unit)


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
    searched: Searched | None = None,
) -> Comparison:
    """Compare the families of a results table, by default at the largest budget that all of them reach.

    `cost` is `flops`, `seconds` or `images` of training, `params`, `inference_flops` or `latency` in use, or `none`. It
    follows from a budget with a unit. `where` keeps matching rows only.
    `by` names another column to compare. `tolerance` is how far behind the leader may be, in points for an
    accuracy and else in the metric's units. `maximize` says which way is better, where the metric's name does not.
    `ask` passes `searched`, so that the verdict allows for its repeated looks and for what it may have missed.
    """
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise InputError(f"the tolerance cannot be {shown(tolerance)}. Give a number from 0 up, such as 0.5 points.")
    table, by = compared_by(select(as_table(table), where), by)
    scored = Metric.of(table, metric, maximize)
    amount, unit = budget_and_cost(table, budget, cost)
    table, axis = _prepared(table, unit)
    everything = find_candidates(table, scored, [axis])
    candidates, written = everything.with_most_data(), partial(with_unit, column=axis)
    if (count := candidates.points["family"].nunique()) > MAX_FAMILIES:
        raise InputError(
            f"the table has {count} values of {by}, and the limit is {MAX_FAMILIES}. Choose some, as in "
            f"--where {by}=A,B, or pass --by with another column."
        )

    noise, sampling = Noise(everything, axis), SamplingError(table, scored)
    frontiers = {name: Frontier(family, axis) for name, family in candidates.by_family().items()}
    curves = {name: frontier.curve(noise) for name, frontier in frontiers.items()}
    # A search tests only what it has chosen, so its table does not show how much each family was tuned.
    is_grid = "sweep" not in table or bool((table.rows["sweep"] != SEARCH_LABEL).any())
    warnings = [*table.notes, *candidates.notes, *(cautions_about_study(candidates, by) if is_grid else ())]
    amount = _shared_budget(frontiers, warnings) if amount is None else amount
    limit = amount * (1 + SAME_BUDGET * (unit not in INFERENCE_COSTS))
    entries = {name: _enter(curves[name], noise, amount, limit) for name in curves if frontiers[name].x.min() <= limit}
    if not entries:
        cheapest = written(candidates.points[axis].min())
        raise InputError(f"no run fits a budget of {written(amount)}: the cheapest takes {cheapest}. Raise it.")
    unscored = {name: why for name, why in entrants(table).items() if name not in frontiers}
    unscored |= {
        name: f"its cheapest run takes {written(each.x.min())}"
        for name, each in frontiers.items()
        if name not in entries
    }

    @cache
    def test_variance(name: str, over: str) -> float:
        one, other = entries[name], entries[over]
        errors = sampling.variance(one.estimate.value) + sampling.variance(other.estimate.value)
        return sampling.paired_share(one.best, other.best) * errors

    def lead(name: str, over: str, searched: Searched | None = searched) -> Estimate:
        gap = entries[name].estimate - entries[over].estimate
        images = test_variance(name, over)
        gap = searched.allowing(gap, images, over) if searched else gap.widened(images)
        return replace(gap, value=scored.sign * gap.value)

    def margin(name: str, over: str) -> Margin:
        gap, seeds = lead(name, over, None), entries[name].estimate - entries[over].estimate
        errors = np.sqrt([seeds.variance, test_variance(name, over)])
        return Margin(float(gap.value), *map(known, (*gap.interval(), *errors)))

    ranked = sorted(entries, key=lambda name: -scored.sign * entries[name].estimate.value)
    tolerance = tolerance and tolerance / (100 if scored.in_points else 1)
    decision = decide(ranked, lead, tolerance, complete=not unscored)
    ranking = [entries[name].standing(sampling) for name in ranked]

    warnings[:0] = [f"{name} has no score, and is not ranked: {why}." for name, why in unscored.items()]
    lows = {standing.family: standing.value if standing.low is None else standing.low for standing in ranking}
    warnings[:0] = cautions_about_score(table, scored, lows)
    warnings += cautions_about_test_split(sampling, ranking[0].value)
    best_run = max(ranking, key=lambda standing: scored.sign * standing.model_value)
    if best_run is not ranking[0] and any(standing.basis != "measured" for standing in ranking):
        warnings.append(f"Among runs that were measured within the budget, {best_run.family} is best. Add some at it.")
    if unit in ("seconds", "latency") and varying(table.rows, ["hardware"]):
        warnings.append("The runs were timed on different hardware. Pass --where hardware=NAME to hold it fixed.")
    warnings += cautions_about_use([entry.best for entry in entries.values()], axis)
    for entry in entries.values() if is_grid else ():
        warnings += cautions_about_choice(entry.frontier.family, entry.best, axis)
    against_data = _against_data(everything.where(everything.points[axis] <= limit), noise)
    spent = max((curve.frontier.family.points[axis].max() for curve in against_data.values()), default=amount)
    if len(against_data) > 1 and unit not in INFERENCE_COSTS and spent < amount * (1 - SAME_BUDGET):
        warnings.append(
            f"{ABOUT_CROSSINGS} are for runs of up to {written(spent)}: within the budget, no longer ones were "
            "trained on every subset."
        )
    warnings.sort(key=lambda warning: not warning.startswith(DAMAGED))
    against_cost = {} if unit == NO_COST else curves

    return Comparison(
        metric=scored.name,
        chosen_on=scored.chosen_on,
        cost=unit,
        budget=amount,
        level=LEVEL,
        scope=_scope(candidates.points),
        ranking=ranking,
        verdict=decision.verdict,
        winner=ranked[0] if decision.verdict == WINNER else None,
        margin=margin(*ranked[:2]) if ranked[1:] else None,
        extrapolated=any(standing.basis == "extrapolated" for standing in ranking),
        multipliers=[multiplier(curves, *pair, sampling) for pair in combinations(against_cost, 2)],
        crossovers=_crossovers(against_cost, sampling) + _crossovers(against_data, sampling),
        warnings=warnings,
        ruled_out=decision.ruled_out,
        max_regret=decision.max_regret,
        tolerance=tolerance,
        unscored=unscored,
        by=by,
        in_points=scored.in_points,
        test_images=sampling.images,
        reading=how_it_was_read(table, everything, [] if unit == NO_COST else [axis], by),
    )
