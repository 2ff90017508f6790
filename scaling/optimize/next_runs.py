"""The most useful next runs for anyone's results table: `scaling next`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice, zip_longest
from typing import Any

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
from scaling.optimize.table_space import knobs_of, names_of, pool_of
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

MAX_RUNS, MAX_FAMILIES = 200, 24
# A contender's best settings get so many seeds, out of at most this share of the runs.
_SEEDS, _MOST_FOR_SEEDS = 3, 1 / 3
# A hundredfold in length or in data counts as much as the whole range of a setting.
_LOG_RANGE = np.log(100)
_ONE_FAMILY = "all"
_NO_CHOICE = {"config_id", "eval_every", "max_val_images", "max_test_images"}


@dataclass(frozen=True, repr=False)
class NextRuns(Printable):
    """The settings of some `runs`, each with its reason. It prints as a sweep file."""

    runs: list[dict[str, Any]]
    reasons: list[str]
    notes: list[str]

    def summary(self) -> str:
        return sweep_text("next", self.notes, self.runs, self.reasons).rstrip()


def _length(table: Table, budget: str | float | None) -> tuple[Table, str | None, float | None]:
    """Return the table, its column of lengths, and the length to propose. A measured runtime is not one."""
    if budget is not None or (is_ours(table) and default_cost(table) == "seconds"):
        amount, unit = budget_and_cost(table, budget, None)
        if unit not in COSTS:
            raise InputError("the budget is no length of training. Give it in flops, seconds or images.")
        return *with_cost(table, unit), amount
    columns = ("train_flops", "epochs", "steps", "images_seen")
    return table, next((c for c in columns if c in table and (table.numbers(c) > 0).any()), None), None


class _Planner:
    """The `frame` has the table's settings, those that diverged, and then the runs that could be proposed."""

    def __init__(self, table: Table, candidates: Candidates, axis: str | None, length: float | None) -> None:
        self.rows = table.rows.reset_index(drop=True)
        points = candidates.points.assign(row=np.unique(candidates.grouping.candidate, return_index=True)[1])
        points["cost"] = self.rows[axis].to_numpy(float)[points["row"]] if axis else 1.0
        sizes = pd.Series(points.get("subset_size", 1), points.index, float)
        points["size"] = sizes.fillna(sizes.max()).fillna(1).clip(lower=1)
        self.length = length or float(points["cost"].max())
        self.size = float(points["size"].max())
        self.with_most_data = self.rows.loc[points["row"][points["size"].idxmax()]]
        rank = points.groupby("family")["choice"].rank(method="first", ascending=False)
        points = points.loc[rank.sort_values(kind="stable").index]

        self.settings = _settings(table, candidates)
        seen = self.rows.loc[points["row"]]
        diverged = _diverged(table, self.settings)
        self.knobs = knobs_of(pd.concat([seen, diverged]), self.settings)
        pool = pool_of(seen[:MOST_RUNS], self.knobs, self.settings)
        frame = self.frame = pd.concat([seen[self.settings].astype(object), diverged, pool], ignore_index=True)
        frame["config"] = names_of(frame, self.settings)
        self.known = len(seen) + len(diverged)
        frame["tried"] = frame["config"].isin(frame["config"][: self.known])
        frame["diverged"] = frame["config"].isin(frame["config"][len(seen) : self.known])
        at_target = ((points["cost"] / self.length - 1).abs() <= SAME_BUDGET) & (points["size"] == self.size)
        self.seeds = (points["seeds"] * at_target).groupby(frame["config"][: len(seen)].to_numpy()).sum().to_dict()

        shortfalls = np.zeros((len(frame), 2))
        shortfalls[: len(seen)] = np.log(points[["cost", "size"]] / [self.length, self.size]) / _LOG_RANGE
        self.points = np.hstack([coordinates(frame[self.settings]), shortfalls[:, shortfalls.any(axis=0)]])
        scores = np.append(points["choice"], np.full(len(diverged), np.nan))
        self.surrogate = Surrogate(self.points[: self.known][:MOST_RUNS], scores[:MOST_RUNS])

    def _past_the_edge(self, best: int, family: pd.DataFrame, key: str) -> Iterator[tuple[int, str]]:
        """Yield a step past the end of the values tried, if a family's best settings lie there."""
        if key not in self.knobs or not is_number(family[key]) or pd.isna(family[key][best]):
            return
        others = names_of(family, [column for column in self.settings if column != key])
        values = family[key].astype(float)
        known = self.frame[: self.known]
        tried = known[key][known["family"] == family["family"][best]].astype(float)
        for side, sign in (("highest", 1), ("lowest", -1)):
            further = sign * (values - values[best])
            # Less than a doubling would be lost in the noise.
            is_far = (values / values[best]) ** sign > 1.9
            further_alike = further[is_far & (others == others[best])]
            if (sign * (tried - values[best])).max() <= 0 and len(further_alike):
                yield int(further_alike.idxmin()), f"its best is at the {side} {key} tried"

    def _for_a_verdict(self, pool: pd.DataFrame, count: int) -> list[tuple[int, str]]:
        """Return the runs without which a comparison of the families is unfair, or has no interval."""
        tops = []
        for _, family in pool.groupby("family"):
            tried = family.index[family["tried"]].to_numpy()
            if len(tried):
                mean, deviation = self.surrogate.forecast(self.points[tried])
                at = (mean - deviation).argmax()
                tops.append((mean[at], deviation[at], int(tried[at]), family))
        floor = max((mean - 2 * deviation for mean, deviation, *_ in tops), default=0)
        runs, repeats = [], []
        for mean, deviation, best, family in sorted(tops, key=lambda top: -top[0]):
            seeds = self.seeds.get(family["config"][best], 0)
            if not seeds:
                runs.append((best, "its best has not been trained this far"))
            if len(tops) == 1:
                break
            # A family that is far behind may only have the wrong rate.
            edges = list(self._past_the_edge(best, family, "lr"))
            runs += edges
            if seeds and not edges and mean + 2 * deviation >= floor:
                repeats.append([(best, "its best has too few seeds")] * (_SEEDS - seeds))
        in_turn = [run for turn in zip_longest(*repeats) for run in turn if run]
        return [*runs, *in_turn[: round(count * _MOST_FOR_SEEDS)]][:count]

    def choose(self, count: int) -> list[tuple[int, str]]:
        """Return rows of the frame, each with its reason."""
        pool = self.frame[self.known :]
        pool = pool[~pool["diverged"]]
        chosen = self._for_a_verdict(pool, count)
        is_new = ~pool["config"].map(self.seeds).gt(0) & ~pool.index.isin([row for row, _ in chosen])
        rows = pool.index[is_new].to_numpy()
        incumbents = pool.index[pool["tried"]] if pool["tried"].any() else np.arange(self.known)
        promising = most_promising(self.surrogate, self.points[incumbents], self.points[rows])
        chosen += [(int(rows[at]), "it may be better") for at in islice(promising, count - len(chosen))]
        # Where nothing is left to vary, the best settings get the rest as seeds.
        means = self.surrogate.forecast(self.points[pool.index])[0] if len(pool) else np.zeros(0)
        best = pool.index[np.argsort(-means, kind="stable")[:_SEEDS]]
        return chosen + [(int(row), "another seed") for row in islice(cycle(best), count - len(chosen))]


def _settings(table: Table, candidates: Candidates) -> list[str]:
    names = dict.fromkeys(["family", *candidates.grouping.settings])
    if "lr" in table:
        names["lr"] = None
    # Where runs have a config_id, grouping needs no other setting.
    names |= dict.fromkeys(varying(table.rows, SETTINGS) if is_ours(table) else ())
    copies = {source for ours, source in table.sources.items() if ours in names and ours != "family"}
    return [column for column in names if column not in {*_NO_CHOICE, *copies}]


def _diverged(table: Table, settings: list[str]) -> pd.DataFrame:
    """Return the settings of the runs that diverged, so that they and their like are not proposed again."""
    lost = table.unfinished
    lost = lost[lost["state"] == "diverged"] if "state" in lost else lost[:0]
    if "family" not in lost:
        lost = lost.assign(family=lost.get("model", _ONE_FAMILY))
    if not set(settings) <= set(lost):
        return pd.DataFrame(columns=settings, dtype=object)
    return lost[lost["family"].isin(table.rows["family"])][settings].drop_duplicates().astype(object)


def _common(keys: Keys, planner: _Planner, axis: str | None) -> dict[str, Any]:
    """Return the length and the amount of data of the proposed runs."""
    common = keys.written({axis: planner.length}) if axis else {}
    if unit := next((unit for unit, column in COSTS.items() if column == axis), None):
        common = {"budget": f"{format_exactly(nominal_budget(planner.length))} {unit}"}
    if is_ours(keys.table):
        return common | {"subset": plain(planner.with_most_data.get("subset", "all"))}
    if source := keys.table.sources.get("data_amount"):
        common |= keys.written({source: planner.with_most_data[source]})
    return common | (keys.written({"subset_size": planner.size}) if "subset_size" in keys.table else {})


def _proposals(
    table: Table, candidates: Candidates, planner: _Planner, axis: str | None, count: int
) -> Iterator[tuple[dict[str, Any], str]]:
    given = [c for c, role in named_roles(table).items() if role in ("setting", "test-set") or c in planner.settings]
    is_named = table.sources.get("family") != _ONE_FAMILY and "model" not in table
    keys = Keys(
        table,
        [
            c
            for c in given
            if c not in {*_NO_CHOICE, "params", "origin", "data_fingerprint"} and (is_named or c != "family")
        ],
    )
    seed = next((c for c in ("seed", *candidates.grouping.seeds) if c in table and is_number(table.rows[c])), None)
    last = table.numbers(seed).groupby(table.rows["family"]).max().fillna(-1).astype(int).to_dict() if seed else {}
    common, taken = _common(keys, planner, axis), dict[str, int]()
    for at, reason in planner.choose(count):
        row = planner.frame.loc[at]
        changed = keys.written({key: row[key] for key in planner.knobs if pd.notna(row[key])})
        # New settings start from the first seed, and others go on from the last.
        config = row["config"]
        taken[config] = taken.get(config, last.get(row["family"], -1) if planner.seeds.get(config) else -1) + 1
        settings = (
            keys.of(planner.rows.loc[row["row"]]) | changed | common | keys.written({seed or "seed": taken[config]})
        )
        yield settings, f"{family_name(str(row['family']))}: " * (row["family"] != _ONE_FAMILY) + reason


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
    scored = Metric.of(table, metric, maximize)
    scored = scored if scored.chosen_on == scored.name else Metric.of(table, scored.chosen_on)
    if "data_amount" in table:
        amounts = table.rows["data_amount"].fillna(np.inf)
        table = table.keeping(amounts == amounts.max())
    table, axis, length = _length(table, budget)
    if "family" not in table:
        rows = table.rows.assign(family=table.rows.get("model", _ONE_FAMILY))
        table = replace(table, rows=rows, sources={**table.sources, "family": _ONE_FAMILY})
    if (families := table.rows["family"].nunique()) > MAX_FAMILIES:
        raise InputError(
            f"the table has {families} families, and the limit is {MAX_FAMILIES}. Choose some with --where."
        )
    usable = (
        table.rows["family"].notna() & table.numbers(scored.name).notna() & (table.numbers(axis) > 0 if axis else True)
    )
    if usable.any() and not usable.all():
        unscored = table.rows[table.numbers(scored.name).isna()].assign(state="diverged")
        table = replace(table, unfinished=pd.concat([table.unfinished, unscored]))
        table = table.keeping(usable).noting(f"Left out {(~usable).sum()} rows with no family, score or length.")
    axes = [axis] if axis and axis in COSTS.values() else []
    candidates = find_candidates(table, scored, axes)
    proposed = list(_proposals(table, candidates, _Planner(table, candidates, axis, length), axis, runs))
    notes = [
        f"The {len(proposed)} most useful next runs.",
        f"The table was read as: {how_it_was_read(table, candidates, axes)}.",
    ]
    if split_of(scored.name) == "test":
        notes.append(f"It has no validation score, so these were chosen on {scored.name}, which they will flatter.")
    return NextRuns([settings for settings, _ in proposed], [reason for _, reason in proposed], [*notes, *table.notes])
