"""The families of a table on one metric and one cost, ready to be ranked at any budget."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.stats.candidates import find_candidates
from scaling.stats.caution import Caution
from scaling.stats.cautions import (
    cautions_about_choice,
    cautions_about_score,
    cautions_about_study,
    cautions_about_test_split,
    cautions_about_use,
    from_notes,
    trivial_score,
)
from scaling.stats.comparison import Comparison, Margin, Standing
from scaling.stats.decision import NOTHING_LEARNT, WINNER, Decision, Searched, decide
from scaling.stats.estimate import LEVEL, Estimate, known
from scaling.stats.frontier import Frontier
from scaling.stats.law import Doubts, fit_law
from scaling.stats.noise import Noise
from scaling.stats.question import NO_COST, entrants, with_cost
from scaling.stats.sampling_error import SamplingError
from scaling.stats.tuning_left import tuning_left
from scaling.study.run import SEARCH_LABEL
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import INFERENCE_COSTS, varying, with_unit
from scaling.tables.metric import Metric
from scaling.tables.table import Table

MAX_FAMILIES = 12
_POINTS_TO_EXTRAPOLATE = 4
# Two pairs leave one degree of freedom, and could never decide.
_FEWEST_PAIRS = 3
_SCOPE = ("origin", "data", "stage", "image_size", "subset_size")
# The cost of every run under `--cost none`.
_NOTHING = "no cost"


@dataclass(frozen=True)
class _Entry:
    """A family at the budget: its best candidate within it, and its score there with the seeds' error alone."""

    frontier: Frontier
    best: pd.Series
    basis: str
    estimate: Estimate

    def standing(self, sampling: SamplingError) -> Standing:
        best, ends = self.best, sampling.added_to(self.estimate, self.best).interval()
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


def _paired_gap(one: _Entry, other: _Entry) -> Estimate | None:
    """Return a gap whose error is that of the differences between runs of one seed, if both have the same seeds."""
    if any(entry.basis != "measured" or entry.best["diverged_seeds"] for entry in (one, other)):
        return None
    ours, theirs = (entry.frontier.family.scores_by_seed(entry.best.name) for entry in (one, other))
    differences = ours - theirs
    if len(differences) < _FEWEST_PAIRS or differences.isna().any():
        return None
    gap = one.estimate.value - other.estimate.value
    # What was taken off for the luck of the chosen settings is itself uncertain.
    luck = gap - differences.mean()
    return Estimate(gap, differences.var() / len(differences) + luck**2, len(differences) - 1)


def _shared_budget(frontiers: dict[str, Frontier], cautions: list[Caution]) -> float:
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
        furthest = with_unit(farthest, frontiers[shortest].axis)
        cautions.append(Caution("lower budget", {"reason": where, "furthest": furthest}))
    return amount


def _scope(points: pd.DataFrame) -> dict[str, Any]:
    present = [column for column in points.columns.intersection(_SCOPE) if points[column].notna().any()]
    scope = {column: str(points[column].iloc[0]) for column in _SCOPE[:3] if column in present}
    return scope | {column: int(points[column].max()) for column in _SCOPE[3:] if column in present}


def _prepared(table: Table, unit: str) -> tuple[Table, str]:
    """Return a table with the column of its cost."""
    if unit == NO_COST:
        return table.with_rows(table.rows.assign(**{_NOTHING: 1.0})), _NOTHING
    return with_cost(table, unit)


class Contest:
    """`everything` has all the table's candidates, and `candidates` leaves out those that also ran on more data."""

    def __init__(self, table: Table, metric: Metric, unit: str, by: str = "family") -> None:
        self.metric, self.unit, self.by = metric, unit, by
        self.table, self.axis = _prepared(table, unit)
        self.everything = find_candidates(self.table, metric, [self.axis])
        self.candidates = self.everything.with_most_data()
        if (count := self.candidates.points["family"].nunique()) > MAX_FAMILIES:
            raise InputError(
                f"the table has {count} values of {by}, and the limit is {MAX_FAMILIES}. Choose some, as in "
                f"--where {by}=A,B, or pass --by with another column."
            )
        self.noise, self.sampling = Noise(self.everything, self.axis), SamplingError(self.table, metric)
        self.frontiers = {name: Frontier(family, self.axis) for name, family in self.candidates.by_family().items()}
        self.curves = {name: frontier.curve(self.noise) for name, frontier in self.frontiers.items()}
        self._trivial_score = trivial_score(self.table, metric)
        self._scope = _scope(self.candidates.points)
        self._absent = {name: why for name, why in entrants(self.table).items() if name not in self.frontiers}
        # A search tests only what it has chosen, so its table does not show how much each family was tuned.
        self._is_grid = "sweep" not in table or bool((table.rows["sweep"] != SEARCH_LABEL).any())

    def limit(self, budget: float) -> float:
        """Return the dearest cost that fits a budget."""
        return budget * (1 + SAME_BUDGET * (self.unit not in INFERENCE_COSTS))

    @cached_property
    def _about_the_study(self) -> list[Caution]:
        return list(cautions_about_study(self.candidates, self.by)) if self._is_grid else []

    def _about_the_ranking(self, ranking: list[Standing], entries: dict[str, _Entry]) -> Iterator[Caution]:
        yield from cautions_about_test_split(self.sampling, ranking[0].value, entries[ranking[0].family].best)
        best_run = max(ranking, key=lambda standing: self.metric.sign * standing.model_value)
        if best_run is not ranking[0] and any(standing.basis != "measured" for standing in ranking):
            yield Caution("not measured", {"leader": best_run.family})
        if self.unit in ("seconds", "latency") and varying(self.table.rows, ["hardware"]):
            yield Caution("unlike hardware")
        yield from cautions_about_use([entry.best for entry in entries.values()], self.axis)

    def _is_trivial(self, standing: Standing) -> bool:
        """Tell a score that is not clearly better than that of a model which ignores the images."""
        worst = standing.low if self.metric.sign > 0 else standing.high
        worst = standing.value if worst is None else worst
        return self.metric.sign * (worst - self._trivial_score) <= 1e-9

    def tuning_left(self, family: str, costs: np.ndarray) -> np.ndarray:
        runs = self.table.keeping(self.table.rows["family"].astype(str) == family)
        return tuning_left(runs, self.metric, self.axis, costs)

    def _extrapolate(self, family: str, last: Estimate, budget: float) -> Estimate:
        """Follow a law through a frontier. With too few points for one, keep the best score and give no interval."""
        curve = self.curves[family]
        errors = curve.scale.error(curve.scores)
        if len(errors) < _POINTS_TO_EXTRAPOLATE or errors.min() <= 0:
            return Estimate(last.value, np.nan, np.nan)
        costs = np.exp(curve.log_x)
        doubts = Doubts(curve.covariance.diagonal() / errors**2, self.tuning_left(family, costs))
        log_error = fit_law(costs[:, None], errors, doubts=doubts).predict(np.array([[budget]]))
        error = float(np.exp(log_error.value[0]))
        score = 1 - error if self.metric.kind == "accuracy" else error
        on_the_law = Estimate(score, error**2 * log_error.variance[0], log_error.degrees_of_freedom[0])
        return on_the_law.widened(last.variance, last.degrees_of_freedom)

    def _enter(self, family: str, budget: float) -> _Entry:
        frontier = self.frontiers[family]
        limit = self.limit(budget)
        best, estimate = frontier.best_within(limit, self.noise)
        # A limit on a model in use is met by one that exists.
        if self.unit in INFERENCE_COSTS or frontier.x[frontier.x <= limit].max() >= budget * (1 - SAME_BUDGET):
            return _Entry(frontier, best, "measured", estimate)
        if budget > frontier.highest:
            return _Entry(frontier, best, "extrapolated", self._extrapolate(family, estimate, budget))
        between = self.curves[family].at(np.array([budget]))
        estimate = Estimate(between.value[0], between.variance[0], between.degrees_of_freedom[0])
        return _Entry(frontier, best, "interpolated", estimate)

    def standing(self, family: str, budget: float) -> Standing:
        """Return what a ranking at a budget would say of one family, which must have a run within it."""
        return self._enter(family, budget).standing(self.sampling)

    def _entries(self, budget: float) -> dict[str, _Entry]:
        limit = self.limit(budget)
        fitting = [name for name, frontier in self.frontiers.items() if frontier.x.min() <= limit]
        if not fitting:
            given, cheapest = (with_unit(each, self.axis) for each in (budget, self.candidates.points[self.axis].min()))
            raise InputError(f"no run fits a budget of {given}: the cheapest takes {cheapest}. Raise it.")
        return {name: self._enter(name, budget) for name in fitting}

    def at(
        self, budget: float | None, tolerance: float | None = None, searched: Searched | None = None, grid: bool = True
    ) -> Comparison:
        """Rank the families, by default at the largest budget that all reach. There are no multipliers or crossings.

        Without `grid`, the warnings leave out those on how the families were tuned, which take longest.
        """
        metric, sampling, about_budget = self.metric, self.sampling, list[Caution]()
        budget = _shared_budget(self.frontiers, about_budget) if budget is None else budget
        entries = self._entries(budget)
        unscored = self._absent | {
            name: f"its cheapest run takes {with_unit(each.x.min(), self.axis)}"
            for name, each in self.frontiers.items()
            if name not in entries
        }

        @cache
        def test_variance(name: str, over: str) -> float:
            one, other = entries[name], entries[over]
            errors = sampling.variance(one.estimate.value) + sampling.variance(other.estimate.value)
            return sampling.paired_share(one.best, other.best) * errors

        @cache
        def paired_gap(name: str, over: str) -> Estimate | None:
            """The values of one setting share their order of images, and often their first weights. Families do not."""
            return None if self.by in ("family", "model") else _paired_gap(entries[name], entries[over])

        def seeds_gap(name: str, over: str) -> Estimate:
            return paired_gap(name, over) or entries[name].estimate - entries[over].estimate

        def lead(name: str, over: str, searched: Searched | None = searched) -> Estimate:
            gap = seeds_gap(name, over)
            images = test_variance(name, over)
            degrees = sampling.degrees_of_freedom
            gap = searched.allowing(gap, images, over, degrees) if searched else gap.widened(images, degrees)
            return replace(gap, value=metric.sign * gap.value)

        def margin(name: str, over: str) -> Margin:
            gap = lead(name, over, None)
            low, high = gap.interval()
            return Margin(
                value=float(gap.value),
                low=known(low),
                high=known(high),
                seed_error=known(np.sqrt(seeds_gap(name, over).variance)),
                test_error=known(np.sqrt(test_variance(name, over))),
                paired_seeds=int(entries[name].best["seeds"]) if paired_gap(name, over) else 0,
            )

        ranked = sorted(entries, key=lambda name: -metric.sign * entries[name].estimate.value)
        tolerance = tolerance and tolerance / (100 if metric.in_points else 1)
        decision = (searched.decide if searched else decide)(ranked, lead, tolerance, complete=not unscored)
        ranking = [entries[name].standing(sampling) for name in ranked]
        margins = {name: {over: margin(name, over) for over in ranked[at + 1 :]} for at, name in enumerate(ranked[:-1])}
        trivial = [standing.family for standing in ranking if self._is_trivial(standing)]
        if len(trivial) == len(ranking):
            decision = Decision(NOTHING_LEARNT, [], None)
        cautions = [
            *cautions_about_score(self.table, metric, trivial),
            *(Caution("unscored", {"name": name, "cause": cause}) for name, cause in unscored.items()),
            *from_notes([*self.table.notes, *self.candidates.notes]),
            *(self._about_the_study if grid else ()),
            *about_budget,
            *self._about_the_ranking(ranking, entries),
        ]
        for entry in entries.values() if self._is_grid and grid else ():
            cautions += cautions_about_choice(entry.frontier.family, entry.best, self.axis)
        return Comparison(
            metric=metric.name,
            chosen_on=metric.chosen_on,
            cost=self.unit,
            budget=budget,
            level=LEVEL,
            scope=self._scope,
            ranking=ranking,
            verdict=decision.verdict,
            winner=ranked[0] if decision.verdict == WINNER else None,
            margin=margins[ranked[0]][ranked[1]] if margins else None,
            margins=margins,
            extrapolated=any(standing.basis == "extrapolated" for standing in ranking),
            multipliers=[],
            crossovers=[],
            cautions=sorted(cautions, key=lambda caution: caution.kind != "damage"),
            ruled_out=decision.ruled_out,
            max_regret=decision.max_regret,
            tolerance=tolerance,
            unscored=unscored,
            by=self.by,
            in_points=metric.in_points,
            test_images=sampling.images,
            test_groups=sampling.groups,
        )
