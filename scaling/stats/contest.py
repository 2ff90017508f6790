"""The families of a table on one metric and one cost, ready to be ranked at any budget."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.stats.candidates import all_from_search, find_candidates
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
from scaling.stats.estimate import LEVEL, Estimate
from scaling.stats.frontier import Frontier
from scaling.stats.law import PointErrors, fit_law
from scaling.stats.leads import Entry, Leads
from scaling.stats.noise import Noise
from scaling.stats.question import NO_COST, reasons_for_no_score, with_cost
from scaling.stats.sampling_error import SamplingError
from scaling.stats.tuning_gain import tuning_gain
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import INFERENCE_COSTS, varying, with_unit
from scaling.tables.metric import Metric
from scaling.tables.table import Table

# Every pair of families gets a margin, a multiplier and crossings, and 12 families make 66 pairs.
MAX_FAMILIES = 12
# A saturating law has three parameters, and takes one more point to show its scatter.
_POINTS_TO_EXTRAPOLATE = 4
# The column that holds every run's cost under `--cost none`.
_NO_COST_COLUMN = "no cost"


def in_metric_units(tolerance: float, metric: Metric) -> float:
    """Convert a tolerance as a user gives it, which is in points for an accuracy."""
    return tolerance / 100 if metric.in_points else float(tolerance)


def _shared_budget(frontiers: dict[str, Frontier]) -> tuple[float, list[Caution]]:
    """Return the largest budget that every family reaches, and a warning if some go over twice as far."""
    reach = {name: frontier.highest for name, frontier in frontiers.items()}
    shortest = min(reach, key=lambda name: reach[name])
    axis = frontiers[shortest].axis
    # Families that end within a few percent of the shortest end at the same budget, so the highest of those counts.
    budget = max(highest for highest in reach.values() if highest <= reach[shortest] * (1 + SAME_BUDGET))
    reason = f"is where {shortest} ends"
    if axis in INFERENCE_COSTS.values():
        cheapest_models = [float(frontier.x.min()) for frontier in frontiers.values()]
        budget = max(budget, *cheapest_models)
        if budget > reach[shortest]:
            reason = "admits a model of every family"
    furthest = max(reach.values())
    if budget >= furthest / 2:
        return budget, []
    return budget, [Caution("lower budget", {"reason": reason, "furthest": with_unit(furthest, axis)})]


def _scope(points: pd.DataFrame) -> dict[str, Any]:
    """Return what the runs were trained on."""
    scope: dict[str, Any] = {}
    for column in ("origin", "data", "stage"):
        if column in points and points[column].notna().any():
            scope[column] = str(points[column].iloc[0])
    for column in ("image_size", "subset_size"):
        if column in points and points[column].notna().any():
            scope[column] = int(points[column].max())
    return scope


def _with_cost_column(table: Table, unit: str) -> tuple[Table, str]:
    if unit == NO_COST:
        return table.with_rows(table.rows.assign(**{_NO_COST_COLUMN: 1.0})), _NO_COST_COLUMN
    return with_cost(table, unit)


class Contest:
    """The seed noise and the frontiers of a table's families, fitted once. `at` ranks them at any budget.

    `everything` has all the table's candidates, and `candidates` leaves out those that also ran on more data.
    """

    def __init__(self, table: Table, metric: Metric, unit: str, by: str = "family") -> None:
        self.metric = metric
        self.unit = unit
        self.by = by
        self.table, self.axis = _with_cost_column(table, unit)
        self.everything = find_candidates(self.table, metric, [self.axis])
        self.candidates = self.everything.with_most_data()
        count = self.candidates.points["family"].nunique()
        if count > MAX_FAMILIES:
            raise InputError(
                f"the table has {count} values of {by}, and the limit is {MAX_FAMILIES}. Choose some, as in "
                f"--where {by}=A,B, or pass --by with another column."
            )
        self.noise = Noise(self.everything, self.axis)
        self.sampling = SamplingError(self.table, metric)
        self.frontiers = {name: Frontier(family, self.axis) for name, family in self.candidates.by_family().items()}
        self.curves = {name: frontier.curve(self.noise) for name, frontier in self.frontiers.items()}
        self._trivial_score = trivial_score(self.table, metric)
        self._scope = _scope(self.candidates.points)
        reasons = reasons_for_no_score(self.table)
        self._absent = {name: reason for name, reason in reasons.items() if name not in self.frontiers}
        # A search tests only what it has chosen, so its table does not show how much each family was tuned.
        self._is_grid = not all_from_search(table.rows)

    def limit(self, budget: float) -> float:
        """Return the highest cost that fits a budget. Training may overshoot a little, and inference may not."""
        return float(budget) if self.unit in INFERENCE_COSTS else budget * (1 + SAME_BUDGET)

    @cached_property
    def _about_the_study(self) -> list[Caution]:
        return list(cautions_about_study(self.candidates, self.by))

    def _about_the_ranking(self, ranking: list[Standing], entries: dict[str, Entry]) -> Iterator[Caution]:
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

    def tuning_gain(self, family: str, costs: np.ndarray) -> np.ndarray:
        runs = self.table.keeping(self.table.rows["family"].astype(str) == family)
        return tuning_gain(runs, self.metric, self.axis, costs)

    def _extrapolate(self, family: str, last: Estimate, budget: float) -> Estimate:
        """Follow a law through a frontier. With too few points for one, keep the best score and give no interval."""
        curve = self.curves[family]
        errors = curve.scale.error(curve.scores)
        if len(errors) < _POINTS_TO_EXTRAPOLATE or errors.min() <= 0:
            return Estimate(last.value, np.nan, np.nan)
        costs = np.exp(curve.log_x)
        point_errors = PointErrors(curve.covariance.diagonal() / errors**2, self.tuning_gain(family, costs))
        log_error = fit_law(costs[:, None], errors, point_errors=point_errors).predict(np.array([[budget]]))
        error = float(np.exp(log_error.value[0]))
        score = curve.scale.score(error)
        on_the_law = Estimate(score, error**2 * log_error.variance[0], log_error.degrees_of_freedom[0])
        return on_the_law.widened(last.variance, last.degrees_of_freedom)

    def _entry(self, family: str, budget: float) -> Entry:
        frontier = self.frontiers[family]
        limit = self.limit(budget)
        best, estimate = frontier.best_within(limit, self.noise)
        has_run_at_budget = frontier.x[frontier.x <= limit].max() >= budget * (1 - SAME_BUDGET)
        # An inference limit has to be met by a real model, so its score is never interpolated.
        if has_run_at_budget or self.unit in INFERENCE_COSTS:
            return Entry(frontier, best, "measured", estimate)
        if budget > frontier.highest:
            return Entry(frontier, best, "extrapolated", self._extrapolate(family, estimate, budget))
        between = self.curves[family].at(np.array([budget]))
        estimate = Estimate(between.value[0], between.variance[0], between.degrees_of_freedom[0])
        return Entry(frontier, best, "interpolated", estimate)

    def standing(self, family: str, budget: float) -> Standing:
        """Return what a ranking at a budget would say of one family, which must have a run within it."""
        return self._entry(family, budget).standing(self.sampling)

    def _entries(self, budget: float) -> dict[str, Entry]:
        limit = self.limit(budget)
        within_budget = [name for name, frontier in self.frontiers.items() if frontier.x.min() <= limit]
        if not within_budget:
            cheapest = with_unit(self.candidates.points[self.axis].min(), self.axis)
            raise InputError(
                f"no run fits a budget of {with_unit(budget, self.axis)}: the cheapest takes {cheapest}. Raise it."
            )
        return {name: self._entry(name, budget) for name in within_budget}

    def _unscored(self, entries: dict[str, Entry]) -> dict[str, str]:
        """Return the families that have no entry, each with the cause."""
        causes = dict(self._absent)
        for name, frontier in self.frontiers.items():
            if name not in entries:
                causes[name] = f"its cheapest run takes {with_unit(frontier.x.min(), self.axis)}"
        return causes

    def at(
        self,
        budget: float | None,
        tolerance: float | None = None,
        searched: Searched | None = None,
        *,
        grid: bool = True,
    ) -> Comparison:
        """Rank the families, by default at the largest budget that all reach. There are no multipliers or crossings.

        `grid=False` skips the warnings about how the families were tuned, which are the slowest to compute.
        """
        metric = self.metric
        about_budget: list[Caution] = []
        if budget is None:
            budget, about_budget = _shared_budget(self.frontiers)
        if tolerance:
            tolerance = in_metric_units(tolerance, metric)
        entries = self._entries(budget)
        unscored = self._unscored(entries)
        ranked = sorted(entries, key=lambda name: -metric.sign * entries[name].estimate.value)
        ranking = [entries[name].standing(self.sampling) for name in ranked]

        # Runs of one seed that differ in a setting share their order of images, and often their first weights, so
        # they can be paired. Runs of different families or models cannot.
        leads = Leads(entries, self.sampling, metric.sign, pair_seeds=self.by not in ("family", "model"))
        margins: dict[str, dict[str, Margin]] = {}
        for name, over in combinations(ranked, 2):
            margins.setdefault(name, {})[over] = leads.margin(name, over)

        trivial = [standing.family for standing in ranking if self._is_trivial(standing)]
        if len(trivial) == len(ranking):
            decision = Decision(NOTHING_LEARNT, [], None)
        elif searched:
            lead = partial(leads.lead, searched=searched)
            decision = searched.decide(ranked, lead, tolerance, complete=not unscored)
        else:
            decision = decide(ranked, leads.lead, tolerance, complete=not unscored)

        checks_grid = grid and self._is_grid
        cautions = list(cautions_about_score(self.table, metric, trivial))
        cautions += [Caution("unscored", {"name": name, "cause": cause}) for name, cause in unscored.items()]
        cautions += from_notes([*self.table.notes, *self.candidates.notes])
        if checks_grid:
            cautions += self._about_the_study
        cautions += about_budget
        cautions += self._about_the_ranking(ranking, entries)
        if checks_grid:
            for entry in entries.values():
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
            cautions=sorted(cautions, key=lambda caution: caution.kind != "damage"),  # Damage comes first.
            ruled_out=decision.ruled_out,
            max_regret=decision.max_regret,
            tolerance=tolerance,
            unscored=unscored,
            by=self.by,
            in_points=metric.in_points,
            test_images=self.sampling.images,
            test_groups=self.sampling.groups,
        )
