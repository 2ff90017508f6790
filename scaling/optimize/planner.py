"""Which settings to train next, given those of a results table and their scores."""

from collections.abc import Iterator
from itertools import cycle, islice, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from scaling.optimize.chooser import most_promising
from scaling.optimize.coordinates import coordinates, is_number
from scaling.optimize.surrogate import MOST_RUNS, Surrogate
from scaling.optimize.table_keys import is_ours
from scaling.optimize.table_space import config_names, free_settings, pool_of
from scaling.stats.candidates import Candidates
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import varying
from scaling.tables.roles import SETTINGS
from scaling.tables.table import Table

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
ONE_FAMILY = "all"
# These columns differ between runs without changing what is trained.
NOT_SETTINGS = {"config_id", "eval_every", "max_val_images", "max_test_images"}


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


class Planner:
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
    return [column for column in names if column not in {*NOT_SETTINGS, *copies}]


def _diverged(table: Table, settings: list[str]) -> pd.DataFrame:
    """Return the settings of the runs that diverged, so that they and their like are not proposed again."""
    diverged = table.unfinished
    diverged = diverged[diverged["state"] == "diverged"] if "state" in diverged else diverged[:0]
    if "family" not in diverged:
        diverged = diverged.assign(family=diverged.get("model", ONE_FAMILY))
    if not set(settings) <= set(diverged):
        return pd.DataFrame(columns=settings, dtype=object)
    return diverged[diverged["family"].isin(table.rows["family"])][settings].drop_duplicates().astype(object)
