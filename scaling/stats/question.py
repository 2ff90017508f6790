"""Reading the options of a comparison against its table: the cost, the budget, and the column that is compared."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, shown, suggestion
from scaling.study.config import ARGUMENT_KEYS
from scaling.study.units import parse_budget, parse_count, parse_latency
from scaling.tables.arguments import with_argument
from scaling.tables.columns import ALL_COSTS, CONDITIONS, COSTS, INFERENCE_COSTS, simplified
from scaling.tables.magnitudes import refuse_doubtful_unit
from scaling.tables.roles import named_roles
from scaling.tables.table import Table

NO_COST = "none"
# The new name of the column `family` when `--by` puts another column in its place.
OWN_FAMILY = "model family"
# The runs get a note if one family used this many times the share of its time that another did.
_UNEQUAL_TIME_USED = 1.25
_COST_NAMES = {simplified(name): unit for unit, column in ALL_COSTS.items() for name in (unit, column)}
_COST_NAMES |= {NO_COST: NO_COST, "parameters": "params", "inference": "inference_flops"}
# Runs that agree in these are of one network on one machine, and so have one true latency.
_ONE_NETWORK = ["family", "params", "inference_flops", "hardware"]


def _time_budgets(table: Table) -> pd.Series:
    """Return the seconds that each run was given, and NaN where its budget was no time."""

    def seconds(text: object) -> float:
        try:
            budget = parse_budget(str(text))
        except InputError:
            return np.nan
        return float(budget.amount) if budget.unit == "seconds" else np.nan

    if "budget" not in table:
        return pd.Series(np.nan, table.rows.index)
    return table.rows["budget"].map({text: seconds(text) for text in table.rows["budget"].unique()}).astype(float)


def has_time_budgets(table: Table) -> bool:
    return bool(len(table.rows) and _time_budgets(table).notna().all())


def default_cost(table: Table) -> str | None:
    """Return seconds where the runs were given times, and else the first of the costs that most families have."""
    if has_time_budgets(table):
        return "seconds"
    families = table.rows["family"].to_numpy(str) if "family" in table else np.zeros(len(table.rows))
    family_counts = {}
    for unit, column in COSTS.items():
        if column in table:
            has_cost = (table.numbers(column) > 0).to_numpy()
            if has_cost.any():
                family_counts[unit] = len(set(families[has_cost]))
    return max(family_counts, key=lambda unit: family_counts[unit], default=None)


def at_their_time_budgets(table: Table) -> Table:
    """Set `train_seconds` to each run's time budget, if it had one. Measured times vary with the machine's load."""
    budgets = _time_budgets(table)
    if budgets.isna().all():
        return table
    measured = table.numbers("train_seconds") if "train_seconds" in table else budgets
    table = table.with_rows(table.rows.assign(train_seconds=budgets.fillna(measured)))
    if "family" not in table:
        return table
    shares = (measured / budgets).groupby(table.rows["family"]).mean().dropna()
    if len(shares) and shares.max() > _UNEQUAL_TIME_USED * shares.min():
        used = listed((f"{family} {share:.0%}" for family, share in shares.items()), "and")
        table = table.noting(f"The runs count at the time that they were given, of which they took: {used}.")
    return table


def at_their_usual_latency(table: Table) -> Table:
    """Give all runs of one network their median latency, so that none is chosen for a lucky timing."""
    if not {*_ONE_NETWORK, "latency_seconds"} <= set(table.rows):
        return table
    keys = [table.rows[column] for column in _ONE_NETWORK]
    medians = table.numbers("latency_seconds").groupby(keys).transform("median")
    return table.with_rows(table.rows.assign(latency_seconds=medians.fillna(table.rows["latency_seconds"])))


def cost_named(cost: str) -> str:
    if simplified(cost) not in _COST_NAMES:
        raise InputError(f"unknown cost {shown(cost)}. {suggestion(cost, [*ALL_COSTS, NO_COST])}")
    return _COST_NAMES[simplified(cost)]


def with_cost(table: Table, unit: str) -> tuple[Table, str]:
    """Return a table in which a cost can be compared, and that cost's column."""
    if unit == "seconds":
        table = at_their_time_budgets(table)
    elif unit == "latency":
        table = at_their_usual_latency(table)
    if unit == "latency" and "latency_seconds" not in table and table.studies:
        raise InputError("no run has its latency on record, as older ones do not. Pass --cost inference_flops.")
    column = table.column(ALL_COSTS[unit])
    refuse_doubtful_unit(table, column)
    return table, column


def _budget_with_unit(budget: str, cost: str | None) -> tuple[float, str]:
    """Read a budget that has a unit. Seconds and FLOPs are those of training, unless the cost says otherwise."""
    if count := re.fullmatch(r"(.*?)\s*param(eter)?s?", budget.strip()[:100], re.I):
        return float(parse_count(count[1])), "params"
    try:
        parsed = parse_budget(budget)
    except InputError:
        with suppress(InputError):
            return parse_latency(budget), "latency"
        raise
    is_inference = (parsed.unit, cost) in (("flops", "inference_flops"), ("seconds", "latency"))
    return float(parsed.amount), str(cost if is_inference else parsed.unit)


def budget_and_cost(table: Table, budget: str | float | None, cost: str | None) -> tuple[float | None, str]:
    """Return the budget's amount, if one is given, and the cost that it is in."""
    if cost:
        cost = cost_named(cost)
    amount = None
    unit = cost
    if budget is not None:
        try:
            amount = float(parse_count(budget))
        except InputError:
            amount, unit = _budget_with_unit(str(budget), cost)
        else:
            # A bare number is in FLOPs, unless the cost says otherwise.
            if not cost:
                unit = "flops" if "train_flops" in table else None
            if cost == "latency" and isinstance(budget, str):
                raise InputError(f"the budget {budget} could be seconds or milliseconds. Write it like '{budget} ms'.")
        if unit not in (None, NO_COST, *ALL_COSTS):
            raise InputError(
                f"{unit} would give each model unequal compute. Give the budget in flops, seconds or images."
            )
        if cost == NO_COST or cost not in (None, unit):
            raise InputError(f"the budget is {shown(budget)}, but --cost is {cost}. Drop one of them.")
    unit = unit or default_cost(table)
    if not unit:
        in_use = [f"--cost {name}" for name, column in INFERENCE_COSTS.items() if column in table]
        way_out = f" To compare models by their cost in use, pass {listed(in_use)}." if in_use else ""
        raise InputError(
            "the table has no column 'train_flops', 'train_seconds' or 'images_seen'. Name one that holds a cost, as "
            f"in --column train_seconds=COLUMN:hours, or pass --cost none to compare runs whatever they cost.{way_out}"
        )
    return amount, unit


def compared_by(table: Table, by: str | None) -> tuple[Table, str]:
    """Return a table whose `family` column holds what is to be compared, and that column's own name."""
    if by is None and "family" not in table and "model" not in table:
        settings = [column for column, role in named_roles(table).items() if role in ("setting", None)]
        way_out = f"Pass --by with what to compare: {listed(settings[:12])}." if settings else "Pass --by COLUMN."
        raise InputError(f"the table has no column 'family' or 'model'. {way_out}")
    table = with_argument(table, by or "")
    default = "family" if "family" in table else "model"
    by = table.column(by) if by else default
    if by == "family":
        return table, by
    if by in COSTS.values() or (named_roles(table)[by] == "metric" and not by.startswith(ARGUMENT_KEYS)):
        raise InputError(f"--by {by}: that is a result of the runs, not a choice. Name a setting, such as optimizer.")
    # The column and its copies are now the family, and no longer differences within one.
    dropped = {by}
    for ours, source in table.sources.items():
        if by in (ours, source):
            dropped |= {ours, source}
    if by == "data":
        dropped.add("data_fingerprint")
    dropped.discard("model")

    def relabelled(rows: pd.DataFrame) -> pd.DataFrame:
        if by not in rows:
            return pd.DataFrame()
        names = rows[by].astype(object).map(_family_label, na_action="ignore")
        rows = rows.rename(columns={"family": OWN_FAMILY}).drop(columns=list(dropped), errors="ignore")
        return rows.assign(family=names)

    return replace(table, rows=relabelled(table.rows), unfinished=relabelled(table.unfinished)), by


def _family_label(cell: object) -> str:
    return f"{cell:.10g}" if isinstance(cell, float) else str(cell)


def reasons_for_no_score(table: Table) -> dict[str, str]:
    """Return every family that was run under the table's conditions, with the reason to give if it has no score."""
    causes = {}
    unfinished = table.unfinished
    if "family" in unfinished:
        for column in CONDITIONS:
            if column in unfinished and column in table:
                unfinished = unfinished[unfinished[column].isin(table.rows[column]) | unfinished[column].isna()]
        for family, states in unfinished.groupby("family")["state"]:
            causes[str(family)] = f"its runs are {listed(sorted(set(states)))}"
    for family in table.rows["family"].dropna().unique():
        causes[str(family)] = "none of its runs has both a score and a cost"
    return causes
