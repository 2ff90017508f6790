"""The most useful next runs for anyone's results table: `scaling next`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scaling.errors import InputError, shown
from scaling.families import family_name
from scaling.optimize.chooser import most_promising
from scaling.optimize.coordinates import coordinates, is_number
from scaling.optimize.surrogate import MOST_RUNS, Surrogate
from scaling.optimize.sweep_text import sweep_text
from scaling.optimize.table_keys import Keys, is_ours, plain
from scaling.optimize.table_space import config_names, free_settings, pool_of
from scaling.printing import Printable
from scaling.stats.candidates import Candidates, find_candidates
from scaling.stats.question import budget_and_cost, default_cost, with_cost
from scaling.stats.reading import how_it_was_read
from scaling.study.units import format_exactly
from scaling.tables.budgets import SAME_BUDGET, nominal_budget
from scaling.tables.columns import COSTS, varying
from scaling.tables.metric import Metric, split_of
from scaling.tables.read import AnyTable, as_table
from scaling.tables.roles import SETTINGS, named_roles
from scaling.tables.table import Table
from scaling.tables.where import Where, select

# The chooser shortlists a few more candidates than this.
MAX_RUNS = 200
# Each family takes a coordinate of the surrogate, which has this many for one setting.
MAX_FAMILIES = 24
# A contender's best settings get this many seeds, which is enough for an interval.
_SEEDS = 3
# Those seeds take at most this share of the runs, so that most still explore.
_MAX_SHARE_FOR_SEEDS = 1 / 3
# A family is a contender if its best forecast and the best of all overlap, within this many standard deviations each.
_CONTENDING_DEVIATIONS = 2
# A new learning rate is over this factor from the best. Less than about a doubling would be lost in the noise.
_MIN_RATE_FACTOR = 1.9
# A hundredfold in length or in data counts as much as the whole range of a setting.
_LOG_RANGE = np.log(100)
# The family of every run, in a table that names none.
_ONE_FAMILY = "all"
# These columns differ between runs without changing what is trained.
_NOT_SETTINGS = {"config_id", "eval_every", "max_val_images", "max_test_images"}


@dataclass(frozen=True, repr=False)
class NextRuns(Printable):
    """The settings of some `runs`, each with its reason. It prints as a sweep file."""

    runs: list[dict[str, Any]]
    reasons: list[str]
    notes: list[str]

    def summary(self) -> str:
        return sweep_text("next", self.notes, self.runs, self.reasons).rstrip()


def _length(table: Table, budget: str | float | None) -> tuple[Table, str | None, float | None]:
    """Return the table, its column of training lengths, and the length to propose, which is never a measured time."""
    if budget is not None or (is_ours(table) and default_cost(table) == "seconds"):
        amount, unit = budget_and_cost(table, budget, None)
        if unit not in COSTS:
            raise InputError("the budget is not an amount of training. Give it in flops, seconds or images.")
        table, axis = with_cost(table, unit)
        return table, axis, amount
    for column in ("train_flops", "epochs", "steps", "images_seen"):
        if column in table and (table.numbers(column) > 0).any():
            return table, column, None
    return table, None, None


class _Proposal(NamedTuple):
    """A row of the planner's frame, and why it is worth training."""

    row: int
    reason: str


class _FamilyBest(NamedTuple):
    """The row of a family's best tried settings, with their forecast. `pool` has all that family's rows."""

    row: int
    mean: float
    deviation: float
    pool: pd.DataFrame


def _with_cost_and_size(candidates: Candidates, rows: pd.DataFrame, axis: str | None) -> pd.DataFrame:
    """Return the candidates' points, with the `row` of each one's first run, its `cost` and its `size` of data."""
    _, first_runs = np.unique(candidates.grouping.candidate, return_index=True)
    points = candidates.points.assign(row=first_runs)
    points["cost"] = rows[axis].to_numpy(float)[points["row"]] if axis else 1.0
    # A run that does not state its subset is taken to have had the largest.
    sizes = pd.Series(points.get("subset_size", 1), points.index, float)
    points["size"] = sizes.fillna(sizes.max()).fillna(1).clip(lower=1)
    return points


class _Planner:
    """Chooses rows of `frame`, which has the table's settings, then those that diverged, and then the pool.

    The pool starts at row `pool_start`. It holds the runs that could be proposed, at the target `length` of training
    and `size` of data. `seeds` counts each configuration's runs at that target. `coordinates` has the surrogate's input
    for each row of `frame`.
    """

    def __init__(self, table: Table, candidates: Candidates, axis: str | None, length: float | None) -> None:
        self.rows = table.rows.reset_index(drop=True)
        points = _with_cost_and_size(candidates, self.rows, axis)
        self.length = length or float(points["cost"].max())
        self.size = float(points["size"].max())
        self.run_with_most_data = self.rows.loc[points["row"][points["size"].idxmax()]]
        # The families take turns, best first, so that each keeps its best runs where the surrogate cannot take all.
        rank = points.groupby("family")["choice"].rank(method="first", ascending=False)
        points = points.loc[rank.sort_values(kind="stable").index]

        self.settings = _settings(table, candidates)
        seen = self.rows.loc[points["row"]]
        diverged = _diverged(table, self.settings)
        self.free = free_settings(pd.concat([seen, diverged]), self.settings)
        pool = pool_of(seen[:MOST_RUNS], self.free, self.settings)
        frame = pd.concat([seen[self.settings].astype(object), diverged, pool], ignore_index=True)
        frame["config"] = config_names(frame, self.settings)
        self.pool_start = len(seen) + len(diverged)
        frame["tried"] = frame["config"].isin(frame["config"][: self.pool_start])
        frame["diverged"] = frame["config"].isin(frame["config"][len(seen) : self.pool_start])
        self.frame = frame
        at_target = ((points["cost"] / self.length - 1).abs() <= SAME_BUDGET) & (points["size"] == self.size)
        configs = frame["config"][: len(seen)].to_numpy()
        self.seeds = points["seeds"].where(at_target, 0).groupby(configs).sum().to_dict()

        # A shorter run, or one on less data, informs the surrogate from a distance along these two coordinates.
        shortfalls = np.zeros((len(frame), 2))
        shortfalls[: len(seen)] = np.log(points[["cost", "size"]] / [self.length, self.size]) / _LOG_RANGE
        self.coordinates = np.hstack([coordinates(frame[self.settings]), shortfalls[:, shortfalls.any(axis=0)]])
        scores = np.append(points["choice"], np.full(len(diverged), np.nan))
        self.surrogate = Surrogate(self.coordinates[: self.pool_start][:MOST_RUNS], scores[:MOST_RUNS])

    def _rates_past_the_edge(self, best: _FamilyBest) -> Iterator[_Proposal]:
        """Yield a step past the learning rates tried, if a family's best settings lie at an end of them."""
        pool = best.pool
        if "lr" not in self.free or not is_number(pool["lr"]) or pd.isna(pool["lr"][best.row]):
            return
        other_settings = config_names(pool, [column for column in self.settings if column != "lr"])
        differs_only_in_rate = other_settings == other_settings[best.row]
        rates = pool["lr"].astype(float)
        best_rate = rates[best.row]
        trained = self.frame[: self.pool_start]
        tried_rates = trained["lr"][trained["family"] == pool["family"][best.row]].astype(float)
        for side, sign in (("highest", 1), ("lowest", -1)):
            is_far = (rates / best_rate) ** sign > _MIN_RATE_FACTOR
            distances = sign * (rates - best_rate)[is_far & differs_only_in_rate]
            is_at_edge = (sign * (tried_rates - best_rate)).max() <= 0
            if is_at_edge and len(distances):
                yield _Proposal(int(distances.idxmin()), f"its best is at the {side} lr tried")

    def _family_bests(self, pool: pd.DataFrame) -> list[_FamilyBest]:
        """Return each family's tried settings with the highest cautious forecast, the leading family first."""
        bests = []
        for _, family_pool in pool.groupby("family"):
            tried = family_pool.index[family_pool["tried"]].to_numpy()
            if len(tried):
                mean, deviation = self.surrogate.forecast(self.coordinates[tried])
                index = (mean - deviation).argmax()
                bests.append(_FamilyBest(int(tried[index]), mean[index], deviation[index], family_pool))
        return sorted(bests, key=lambda best: -best.mean)

    def _for_a_verdict(self, pool: pd.DataFrame, count: int) -> list[_Proposal]:
        """Return the runs without which a comparison of the families is unfair, or has no interval."""
        bests = self._family_bests(pool)
        score_to_beat = max((best.mean - _CONTENDING_DEVIATIONS * best.deviation for best in bests), default=0)
        runs = []
        more_seeds = []
        for best in bests:
            seeds = self.seeds.get(best.pool["config"][best.row], 0)
            if not seeds:
                runs.append(_Proposal(best.row, "its best has not been trained this far"))
            if len(bests) == 1:
                break
            # A family that is far behind may only have the wrong rate.
            new_rates = list(self._rates_past_the_edge(best))
            runs += new_rates
            is_contender = best.mean + _CONTENDING_DEVIATIONS * best.deviation >= score_to_beat
            if is_contender and seeds and not new_rates:
                more_seeds.append([_Proposal(best.row, "its best has too few seeds")] * (_SEEDS - seeds))
        in_turn = [run for turn in zip_longest(*more_seeds) for run in turn if run]
        runs += in_turn[: round(count * _MAX_SHARE_FOR_SEEDS)]
        return runs[:count]

    def _most_promising(self, pool: pd.DataFrame, proposals: list[_Proposal]) -> Iterator[_Proposal]:
        """Return the settings that are not yet trained at the target or proposed, the most promising first."""
        is_trained = pool["config"].map(self.seeds) > 0
        is_proposed = pool.index.isin([proposal.row for proposal in proposals])
        rows = pool.index[~is_trained & ~is_proposed].to_numpy()
        incumbents = pool.index[pool["tried"]] if pool["tried"].any() else np.arange(self.pool_start)
        promising = most_promising(self.surrogate, self.coordinates[incumbents], self.coordinates[rows])
        return (_Proposal(int(rows[index]), "it may be better") for index in promising)

    def _more_seeds(self, pool: pd.DataFrame) -> Iterator[_Proposal]:
        """Yield the few settings with the best forecasts in turn, without end."""
        if pool.empty:
            return
        means, _ = self.surrogate.forecast(self.coordinates[pool.index])
        best_rows = pool.index[np.argsort(-means, kind="stable")[:_SEEDS]]
        for row in cycle(best_rows):
            yield _Proposal(int(row), "another seed")

    def choose(self, count: int) -> list[_Proposal]:
        """Return the runs that a verdict needs, then those that promise most, and seeds if nothing is left to vary."""
        pool = self.frame[self.pool_start :]
        pool = pool[~pool["diverged"]]
        proposals = self._for_a_verdict(pool, count)
        proposals += islice(self._most_promising(pool, proposals), count - len(proposals))
        proposals += islice(self._more_seeds(pool), count - len(proposals))
        return proposals


def _settings(table: Table, candidates: Candidates) -> list[str]:
    """Return the columns that tell one configuration from another, each under one name only."""
    names = dict.fromkeys(["family", *candidates.grouping.settings])
    if "lr" in table:
        names["lr"] = None
    # Our runs are grouped by their config_id alone, so the grouping does not list their settings.
    if is_ours(table):
        names |= dict.fromkeys(varying(table.rows, SETTINGS))
    copies = {source for column, source in table.sources.items() if column in names and column != "family"}
    return [column for column in names if column not in {*_NOT_SETTINGS, *copies}]


def _diverged(table: Table, settings: list[str]) -> pd.DataFrame:
    """Return the settings of the runs that diverged, so that they and their like are not proposed again."""
    diverged = table.unfinished
    diverged = diverged[diverged["state"] == "diverged"] if "state" in diverged else diverged[:0]
    if "family" not in diverged:
        diverged = diverged.assign(family=diverged.get("model", _ONE_FAMILY))
    if not set(settings) <= set(diverged):
        return pd.DataFrame(columns=settings, dtype=object)
    return diverged[diverged["family"].isin(table.rows["family"])][settings].drop_duplicates().astype(object)


def _target_keys(keys: Keys, planner: _Planner, axis: str | None) -> dict[str, Any]:
    """Return the length and the amount of data of the proposed runs."""
    unit_of_column = {column: unit for unit, column in COSTS.items()}
    target: dict[str, Any] = {}
    if axis and axis in unit_of_column:
        target["budget"] = f"{format_exactly(nominal_budget(planner.length))} {unit_of_column[axis]}"
    elif axis:
        target |= keys.written({axis: planner.length})
    if is_ours(keys.table):
        return target | {"subset": plain(planner.run_with_most_data.get("subset", "all"))}
    if source := keys.table.sources.get("data_amount"):
        target |= keys.written({source: planner.run_with_most_data[source]})
    if "subset_size" in keys.table:
        target |= keys.written({"subset_size": planner.size})
    return target


def _columns_to_write(table: Table, settings: list[str]) -> list[str]:
    """Return the columns that someone else's training script would take as arguments."""
    left_out = {*_NOT_SETTINGS, "params", "origin", "data_fingerprint"}
    if table.sources.get("family") == _ONE_FAMILY or "model" in table:
        left_out.add("family")
    return [
        column
        for column, role in named_roles(table).items()
        if column not in left_out and (role in ("setting", "test-set") or column in settings)
    ]


def _last_seeds(table: Table, candidates: Candidates) -> tuple[str, dict[str, int]]:
    """Return the column that numbers the seeds, and each family's highest number in it."""
    for column in ("seed", *candidates.grouping.seeds):
        if column in table and is_number(table.rows[column]):
            highest = table.numbers(column).groupby(table.rows["family"]).max()
            return column, highest.fillna(-1).astype(int).to_dict()
    return "seed", {}


def _propose(
    table: Table, candidates: Candidates, axis: str | None, length: float | None, count: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the keys of the next runs, and their reasons."""
    planner = _Planner(table, candidates, axis, length)
    keys = Keys(table, _columns_to_write(table, planner.settings))
    target = _target_keys(keys, planner, axis)
    seed_column, last_seed_of_family = _last_seeds(table, candidates)
    last_seed_of_config: dict[str, int] = {}
    runs = []
    reasons = []
    for index, reason in planner.choose(count):
        row = planner.frame.loc[index]
        config = row["config"]
        family = row["family"]
        # New settings start from the first seed, and others go on from the last.
        if config not in last_seed_of_config:
            last_seed_of_config[config] = last_seed_of_family.get(family, -1) if planner.seeds.get(config) else -1
        last_seed_of_config[config] += 1
        inherited = keys.of(planner.rows.loc[row["row"]])
        changed = keys.written({key: row[key] for key in planner.free if pd.notna(row[key])})
        runs.append(inherited | changed | target | keys.written({seed_column: last_seed_of_config[config]}))
        reasons.append(reason if family == _ONE_FAMILY else f"{family_name(str(family))}: {reason}")
    return runs, reasons


def _with_families(table: Table) -> Table:
    """Return a table with a `family` column. Without one, each model is a family, or all runs are one."""
    if "family" not in table:
        rows = table.rows.assign(family=table.rows.get("model", _ONE_FAMILY))
        table = replace(table, rows=rows, sources={**table.sources, "family": _ONE_FAMILY})
    count = table.rows["family"].nunique()
    if count > MAX_FAMILIES:
        raise InputError(f"the table has {count} families, and the limit is {MAX_FAMILIES}. Choose some with --where.")
    return table


def _usable(table: Table, metric: Metric, axis: str | None) -> Table:
    """Keep the rows with a family, a score and a length. A row without a score is taken to have diverged."""
    has_score = table.numbers(metric.name).notna()
    usable = table.rows["family"].notna() & has_score
    if axis:
        usable &= table.numbers(axis) > 0
    if usable.all() or not usable.any():
        return table
    unscored = table.rows[~has_score].assign(state="diverged")
    table = replace(table, unfinished=pd.concat([table.unfinished, unscored]))
    return table.keeping(usable).noting(f"Left out {(~usable).sum()} rows with no family, score or length.")


@threadpool_limits.wrap(1)
def next_runs(
    table: AnyTable,
    budget: str | float | None = None,
    runs: int = 8,
    *,
    metric: str | None = None,
    where: Where = None,
    maximize: bool | None = None,
) -> NextRuns:
    """Return the runs that would say most about which family and settings are best, by default at the largest budget.

    It goes by the validation score that belongs to `metric`.
    """
    if not 1 <= runs <= MAX_RUNS:
        raise InputError(f"--runs cannot be {shown(runs)}. Give a number from 1 to {MAX_RUNS}.")
    table = select(as_table(table), where)
    reported = Metric.of(table, metric, maximize)
    chosen_on = reported
    if reported.chosen_on != reported.name:
        chosen_on = Metric.of(table, reported.chosen_on, maximize=reported.choice_sign > 0)
    if "data_amount" in table:
        amounts = table.rows["data_amount"].fillna(np.inf)
        table = table.keeping(amounts == amounts.max())
    table, axis, length = _length(table, budget)
    table = _usable(_with_families(table), chosen_on, axis)
    axes = [axis] if axis and axis in COSTS.values() else []
    candidates = find_candidates(table, chosen_on, axes)
    proposed, reasons = _propose(table, candidates, axis, length, runs)
    notes = [
        f"The {len(proposed)} most useful next runs.",
        f"The table was read as: {how_it_was_read(table, candidates, axes)}.",
    ]
    if split_of(chosen_on.name) == "test":
        notes.append(
            f"It has no validation score, so these were chosen on {chosen_on.name}, "
            "whose scores will then look too good."
        )
    return NextRuns(proposed, reasons, [*notes, *table.notes])
