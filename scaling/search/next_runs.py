"""The most useful next runs for anyone's results table: `scaling next`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scaling.errors import InputError, shown
from scaling.families import family_name
from scaling.laws.candidates import Candidates, find_candidates
from scaling.laws.question import budget_and_cost, default_cost, with_cost
from scaling.laws.reading import how_it_was_read
from scaling.printing import Printable
from scaling.search.free_form import FreeForm, is_number
from scaling.search.knowledge import most_informative
from scaling.search.sweep_text import sweep_text
from scaling.search.table_keys import Keys, is_ours, plain
from scaling.search.table_space import knobs_of, names_of, pool_of
from scaling.study.units import format_exactly
from scaling.tables.budgets import SAME_BUDGET, nominal_budget
from scaling.tables.columns import COSTS, varying
from scaling.tables.metric import Metric, split_of
from scaling.tables.read import AnyTable, as_table
from scaling.tables.roles import SETTINGS, named_roles
from scaling.tables.table import Table
from scaling.tables.where import Where, select

MAX_RUNS, MAX_FAMILIES = 200, 24
_MOST_CANDIDATES, _SHORTLISTED = 800, 240
# Most changes to settings that someone has chosen make them worse. This is in units of the scores' spread.
_UNTRIED = 0.15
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
    """The `frame` has the table's candidates, and then the runs that could be proposed, all at one length."""

    def __init__(self, table: Table, candidates: Candidates, axis: str | None, length: float | None) -> None:
        self.rows = table.rows.reset_index(drop=True)
        points = candidates.points.assign(row=np.unique(candidates.grouping.candidate, return_index=True)[1])
        points["cost"] = self.rows[axis].to_numpy(float)[points["row"]] if axis else 1.0
        sizes = pd.Series(points.get("subset_size", 1), points.index, float)
        points["size"] = sizes.fillna(sizes.max()).fillna(1).clip(lower=1)
        self.length, self.size = length or float(points["cost"].max()), float(points["size"].max())
        self.with_most_data = self.rows.loc[points["row"][points["size"].idxmax()]]
        rank = points.groupby("family")["choice"].rank(method="first", ascending=False)
        points = points.loc[rank.sort_values(kind="stable").index[:_MOST_CANDIDATES]]

        names = dict.fromkeys(["family", *candidates.grouping.settings, *["lr"] * ("lr" in table)])
        # Where runs have a config_id, grouping needs no other setting.
        names |= dict.fromkeys(varying(table.rows, SETTINGS) if is_ours(table) else ())
        copies = {source for ours, source in table.sources.items() if ours in names and ours != "family"}
        self.settings = [column for column in names if column not in {*_NO_CHOICE, *copies}]
        seen = self.rows.loc[points["row"]]
        self.knobs = knobs_of(seen, self.settings)
        pool = pool_of(seen, self.knobs, self.settings)
        frame = self.frame = pd.concat(
            [seen[self.settings].astype(object).assign(row=seen.index), pool], ignore_index=True
        )
        frame["config"], self.known = names_of(frame, self.settings), len(points)
        frame["tried"] = frame["config"].isin(frame["config"][: self.known])

        targets = {"effort": (points["cost"], self.length), "data": (points["size"], self.size)}
        places = pd.DataFrame({name: np.log([*own, *[target] * len(pool)]) for name, (own, target) in targets.items()})
        places = places.assign(family=frame["family"], guess=-_UNTRIED * ~frame["tried"])
        seeds = points["seeds"].clip(lower=1).to_numpy()
        self.model = FreeForm(frame[self.settings[1:]], places, points["choice"].to_numpy(), seeds)
        at_target = ((points["cost"] / self.length - 1).abs() <= SAME_BUDGET) & (points["size"] == self.size)
        self.seeds = (points["seeds"] * at_target).groupby(frame["config"][: self.known].to_numpy()).sum().to_dict()

    def _beyond(self, best: int, own: pd.DataFrame, keys: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Yield a step past each edge that a family's best settings lie at."""
        for key in (key for key in keys if is_number(own[key]) and pd.notna(own[key][best])):
            others, values = names_of(own, [c for c in self.settings if c != key]), own[key].astype(float)
            for side, sign in (("highest", 1), ("lowest", -1)):
                further = sign * (values - values[best])
                further_alike = further[(further > 0) & (others == others[best])]
                if further[own["tried"]].max() <= 0 and len(further_alike):
                    yield int(further_alike.idxmin()), f"its best is at the {side} {key} tried"

    def _musts(self, families: list[pd.DataFrame]) -> tuple[list[int], list[tuple[int, str]]]:
        """Return each family's best, and the runs without which a verdict is unfair or has no interval."""
        tops = []
        for own in families:
            mean, deviation = self.model.of(tried := own.index[own["tried"]].to_numpy())
            at = (mean - deviation).argmax()
            tops.append((mean[at], deviation[at], int(tried[at]), own))
        floor, queues = max(mean - 2 * deviation for mean, deviation, *_ in tops), []
        for mean, deviation, best, own in sorted(tops, key=lambda top: -top[0]):
            had, wanted = self.seeds.get(own["config"][best], 0), 3 if mean + 2 * deviation >= floor else 1
            seeds = [(best, "its best has too few seeds" if had else "its best has not been trained this far")]
            # A family that is far behind may only have the wrong rate.
            keys = [key for key in self.knobs if wanted > 1 or key == "lr"]
            seeds *= max(0, wanted - had)
            queues.append([*seeds[: not had], *self._beyond(best, own, keys), *seeds[not had :]])
        return [top[2] for top in tops], [must for turn in zip_longest(*queues) for must in turn if must]

    def choose(self, count: int) -> list[tuple[int, str]]:
        """Return rows of the frame, each with its reason."""
        families = [own for _, own in self.frame[self.known :].groupby("family")]
        (bests, musts), each = self._musts(families), max(10, _SHORTLISTED // len(families))
        lists = [self.model.shortlist(own.index.to_numpy(), each) for own in families]
        rows = np.concatenate([*lists, bests * count, [row for row, _ in musts[:count]]]).astype(int)
        ends, forced = np.cumsum([0, *map(len, lists)]), range(len(rows) - len(musts[:count]), len(rows))
        # Which family wins counts as much as the settings of all of them.
        choices = [np.arange(ends[-1])] * len(lists) + [np.arange(*pair) for pair in pairwise(ends)]
        chosen = most_informative(*self.model.joint(rows), choices, np.ones(len(rows)), self.model.noise, count, forced)

        def reason(row: int) -> str:
            return (
                "another seed, where it is close" if self.seeds.get(self.frame["config"][row]) else "it may be better"
            )

        return [musts[at - forced.start] if at in forced else (int(rows[at]), reason(rows[at])) for at, _ in chosen]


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
