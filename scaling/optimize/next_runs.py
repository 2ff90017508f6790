"""The most useful next runs for anyone's results table: `scaling next`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scaling.errors import InputError, shown
from scaling.families import family_name
from scaling.optimize.coordinates import is_number
from scaling.optimize.planner import NOT_SETTINGS, ONE_FAMILY, Planner
from scaling.optimize.sweep_text import sweep_text
from scaling.optimize.table_keys import Keys, is_ours, plain
from scaling.printing import Printable
from scaling.stats.candidates import Candidates, find_candidates
from scaling.stats.question import budget_and_cost, default_cost, with_cost
from scaling.stats.reading import how_it_was_read
from scaling.study.units import format_exactly
from scaling.tables.budgets import nominal_budget
from scaling.tables.columns import COSTS
from scaling.tables.metric import Metric, split_of
from scaling.tables.read import AnyTable, as_table
from scaling.tables.roles import named_roles
from scaling.tables.table import Table
from scaling.tables.where import Where, select

# The chooser shortlists a few more candidates than this.
MAX_RUNS = 200
# Each family takes a coordinate of the surrogate, which has this many for one setting.
MAX_FAMILIES = 24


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


def _target_keys(keys: Keys, planner: Planner, axis: str | None) -> dict[str, Any]:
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
    left_out = {*NOT_SETTINGS, "params", "origin", "data_fingerprint"}
    if table.sources.get("family") == ONE_FAMILY or "model" in table:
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
    planner = Planner(table, candidates, axis, length)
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
        reasons.append(reason if family == ONE_FAMILY else f"{family_name(str(family))}: {reason}")
    return runs, reasons


def _with_families(table: Table) -> Table:
    """Return a table with a `family` column. Without one, each model is a family, or all runs are one."""
    if "family" not in table:
        rows = table.rows.assign(family=table.rows.get("model", ONE_FAMILY))
        table = replace(table, rows=rows, sources={**table.sources, "family": ONE_FAMILY})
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
