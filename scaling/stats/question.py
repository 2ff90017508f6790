"""What a comparison is asked: its cost and budget, and what it compares."""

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
# Where the column `family` goes when another takes its place.
OWN_FAMILY = "model family"
_MOST_OVERRUN = 1.25
_COST_NAMES = {simplified(name): unit for unit, column in ALL_COSTS.items() for name in (unit, column)}
_COST_NAMES |= {NO_COST: NO_COST, "parameters": "params", "inference": "inference_flops"}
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
    """Return seconds where the runs were given times, and else the first cost that every family has."""
    if has_time_budgets(table):
        return "seconds"
    has = {unit: table.numbers(column) > 0 for unit, column in COSTS.items() if column in table}
    families = table.rows["family"].to_numpy(str) if "family" in table else np.zeros(len(table.rows))
    reach = {unit: len(set(families[known.to_numpy()])) for unit, known in has.items() if known.any()}
    return max(reach, key=reach.__getitem__, default=None)


def at_their_time_budgets(table: Table) -> Table:
    """Put each run that was given a time at that time. Its own clock varies with what else the machine did."""
    given = _time_budgets(table)
    if given.isna().all():
        return table
    taken = table.numbers("train_seconds") if "train_seconds" in table else given
    table = table.with_rows(table.rows.assign(train_seconds=given.fillna(taken)))
    shares = (taken / given).groupby(table.rows.get("family", given.isna())).mean().dropna()
    if len(shares) and shares.max() > _MOST_OVERRUN * shares.min():
        used = listed((f"{family} {share:.0%}" for family, share in shares.items()), "and")
        table = table.noting(f"The runs count at the time that they were given, of which they took: {used}.")
    return table


def at_their_usual_latency(table: Table) -> Table:
    """Give all runs of one network their median latency, so that none is chosen for a lucky timing."""
    if not {*_ONE_NETWORK, "latency_seconds"} <= set(table.rows):
        return table
    keys = [table.rows[column] for column in _ONE_NETWORK]
    usual = table.numbers("latency_seconds").groupby(keys).transform("median")
    return table.with_rows(table.rows.assign(latency_seconds=usual.fillna(table.rows["latency_seconds"])))


def cost_named(cost: str) -> str:
    if simplified(cost) not in _COST_NAMES:
        raise InputError(f"unknown cost {shown(cost)}. {suggestion(cost, [*ALL_COSTS, NO_COST])}")
    return _COST_NAMES[simplified(cost)]


def with_cost(table: Table, unit: str) -> tuple[Table, str]:
    """Return a table in which a cost can be compared, and that cost's column."""
    adjust = {"seconds": at_their_time_budgets, "latency": at_their_usual_latency}.get(unit)
    table = adjust(table) if adjust else table
    if unit == "latency" and "latency_seconds" not in table and table.studies:
        raise InputError("no run has its latency on record, as older ones do not. Pass --cost inference_flops.")
    column = table.column(ALL_COSTS[unit])
    refuse_doubtful_unit(table, column)
    return table, column


def _amount(budget: str, cost: str | None) -> tuple[float, str]:
    """Read a budget that has a unit. Seconds and FLOPs are those of training, unless the cost says otherwise."""
    if count := re.fullmatch(r"(.*?)\s*param(eter)?s?", budget.strip()[:100], re.I):
        return float(parse_count(count[1])), "params"
    try:
        parsed = parse_budget(budget)
    except InputError:
        with suppress(InputError):
            return parse_latency(budget), "latency"
        raise
    in_use = (parsed.unit, cost) in (("flops", "inference_flops"), ("seconds", "latency"))
    return float(parsed.amount), str(cost if in_use else parsed.unit)


def budget_and_cost(table: Table, budget: str | float | None, cost: str | None) -> tuple[float | None, str]:
    """Return the budget's amount, if one is given, and the cost that it is in."""
    amount, unit = None, (cost := cost and cost_named(cost))
    if budget is not None:
        try:
            amount, unit = float(parse_count(budget)), cost or ("flops" if "train_flops" in table else None)
        except InputError:
            amount, unit = _amount(str(budget), cost)
        else:
            if cost == "latency" and isinstance(budget, str):
                raise InputError(f"the budget {budget} could be seconds or milliseconds. Write it like '{budget} ms'.")
        if unit not in (None, NO_COST, *ALL_COSTS):
            raise InputError(f"{unit} cost each model a different amount. Give the budget in flops, seconds or images.")
        if cost == NO_COST or cost not in (None, unit):
            raise InputError(f"the budget is {shown(budget)}, but --cost is {cost}. Drop one of them.")
    if not (unit := unit or default_cost(table)):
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
        texts = [column for column, role in named_roles(table).items() if role in ("setting", None)]
        way_out = f"Pass --by with what to compare: {listed(texts[:12])}." if texts else "Pass --by COLUMN."
        raise InputError(f"the table has no column 'family' or 'model'. {way_out}")
    table = with_argument(table, by or "")
    by = table.column(by) if by else "family" if "family" in table else "model"
    if by == "family":
        return table, by
    if by in COSTS.values() or (named_roles(table)[by] == "metric" and not by.startswith(ARGUMENT_KEYS)):
        raise InputError(f"--by {by}: that is a result of the runs, not a choice. Name a setting, such as optimizer.")
    # The column and its copies are now the family, and no longer differences within one.
    copies = [source for ours, source in table.sources.items() if ours == by] + [
        ours for ours, source in table.sources.items() if source == by
    ]
    dropped = [column for column in (by, *copies, *["data_fingerprint"] * (by == "data")) if column != "model"]

    def relabelled(rows: pd.DataFrame) -> pd.DataFrame:
        if by not in rows:
            return pd.DataFrame()
        names = (
            rows[by]
            .astype(object)
            .map(lambda cell: f"{cell:.10g}" if isinstance(cell, float) else str(cell), na_action="ignore")
        )
        return rows.rename(columns={"family": OWN_FAMILY}).drop(columns=dropped, errors="ignore").assign(family=names)

    return replace(table, rows=relabelled(table.rows), unfinished=relabelled(table.unfinished)), by


def entrants(table: Table) -> dict[str, str]:
    """Return every family that was run under the table's conditions, each with why it might have no score."""
    lost, found = table.unfinished, {}
    if "family" in lost:
        for column in (column for column in CONDITIONS if column in lost and column in table):
            lost = lost[lost[column].isin(table.rows[column]) | lost[column].isna()]
        found = {
            str(name): f"its runs are {listed(sorted(set(states)))}" for name, states in lost.groupby("family")["state"]
        }
    return found | {
        str(name): "none of its runs has both a score and a cost" for name in table.rows["family"].dropna().unique()
    }
