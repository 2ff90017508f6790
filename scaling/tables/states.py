"""Setting aside the runs that did not finish, and counting those that diverged against their settings."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, shown
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import simplified
from scaling.tables.divergence import diverged_by_loss, length_column, settings_codes
from scaling.tables.roles import named_roles
from scaling.tables.table import Table

# "Terminated" is Ray Tune's word for a trial that ended well.
_FINISHED = {
    "finished", "complete", "completed", "done", "ok", "success", "successful", "succeeded", "passed", "converged",
    "terminated",
}  # fmt: skip
_DIVERGED = {"diverged", "divergence", "nanloss", "lossnan", "exploded"}
_WAITING = {"running", "inprogress", "pending", "queued", "waiting", "scheduled", "paused", "preempted", "preempting"}
_FAILED = {"crashed", "crash", "failed", "fail", "failure", "error", "errored", "oom", "outofmemory", "nodefail"}
_STOPPED = {"interrupted", "killed", "pruned", "aborted", "cancelled", "canceled", "timeout", "timedout"}
_UNFINISHED = _DIVERGED | _WAITING | _FAILED | _STOPPED | {"incomplete", "unfinished", "damaged"}
_YES = ("true", "yes", "1")
_NO = ("false", "no", "0")


def _state_word(cell: object) -> str:
    """Return a state without the name of its enum, as in TrialState.PRUNED."""
    return f"{cell:g}" if isinstance(cell, float) else simplified(str(cell).strip(". ").rpartition(".")[2])


def _states(table: Table) -> pd.Series:
    """Return why each run has no result ("" if it has one), from a column of states or a flag such as `crashed`."""
    rows = table.rows
    states = pd.Series("", index=rows.index, dtype=object)
    for column, role in named_roles(table).items():
        name = simplified(column).removeprefix("is")
        is_flag = name in _FINISHED | _UNFINISHED and column not in table.roles
        if role != "state" and not is_flag:
            continue
        cells = rows[column].dropna()
        # Only text goes through a cache, which needs cells that can be hashed.
        to_word = cache(_state_word) if pd.api.types.is_string_dtype(cells) else _state_word
        cells = cells.astype(object).map(to_word)
        if role == "state":
            states.update(cells[cells.isin(_UNFINISHED)])
        elif cells.isin([*_YES, *_NO]).all() and name != "error":  # A column named `error` may be an error rate.
            if name in _FINISHED:
                states[cells.index[cells.isin(_NO)]] = "unfinished"
            else:
                states[cells.index[cells.isin(_YES)]] = name
    return states.mask(states.isin(_DIVERGED), "diverged")


def _diverged_seeds(finished: Table, diverged: pd.DataFrame) -> np.ndarray:
    """Count, for each finished run, the diverged ones with its settings that were meant to be as long."""
    rows = finished.rows
    both = pd.concat([rows, diverged])
    keys = settings_codes(finished, both, diverged)
    column = length_column(rows)
    lengths = pd.to_numeric(both[column], errors="coerce").to_numpy(float) if column else np.full(len(both), np.nan)
    slack = 1 + SAME_BUDGET if column in ("train_flops", "images_seen") else 1
    # In `keys` and `lengths`, the finished runs come first.
    first_diverged = len(rows)
    finished_by_key = pd.Series(range(len(rows))).groupby(keys[:first_diverged]).indices
    counts = np.zeros(len(rows), int)
    for key, length in zip(keys[first_diverged:], lengths[first_diverged:], strict=True):
        siblings = finished_by_key.get(key, np.array([], int))
        if not np.isnan(length):
            # A run that diverged may have recorded only the cost that it reached, so it counts against the
            # shortest of its siblings that went at least as far.
            siblings = siblings[lengths[siblings] * slack >= length]
            siblings = siblings[lengths[siblings] <= lengths[siblings].min(initial=np.inf) * slack]
        counts[siblings] += 1
    return counts


def finished_only(table: Table) -> Table:
    """Move the runs without a result to `unfinished`. Each that diverged adds to its siblings' `diverged_seeds`."""
    states = _states(table)
    without_loss = diverged_by_loss(table, unfinished=states != "")
    states = states.mask(without_loss, "diverged")
    left_out = states != ""
    if not left_out.any():
        return table
    counts = listed((f"{count} {state}" for state, count in sorted(Counter(states[left_out]).items())), "and")
    note = f"Left out {left_out.sum()} of {len(left_out)} runs that have no result: {counts}."
    if without_loss.any():
        note += " A run counts as diverged where its loss shows that it failed, and another seed's does not."
    unfinished = table.rows[left_out].assign(state=states[left_out])
    kept = replace(table.keeping(~left_out), unfinished=unfinished).noting(note)
    if (states == "diverged").any() and len(kept.rows):
        diverged_seeds = _diverged_seeds(kept, table.rows[states == "diverged"])
        kept = kept.with_rows(kept.rows.assign(diverged_seeds=kept.rows.get("diverged_seeds", 0) + diverged_seeds))
    return kept


def refuse_unclear_states(table: Table) -> None:
    """Ask about a state, such as `stopped`, that may or may not mean that a run has its result."""
    for column in (column for column, role in named_roles(table).items() if role == "state"):
        values = table.rows[column].dropna().unique()
        unclear = [value for value in values if _state_word(value) not in _FINISHED]
        if unclear and len(values) > 1:
            raise InputError(
                f"runs whose {column} is {shown(unclear[0])} may or may not have finished. Leave them out with "
                f"--where {shown(f'{column}!={unclear[0]}')}, or count them with --role {column}=identity."
            )
