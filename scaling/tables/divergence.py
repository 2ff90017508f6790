"""Finding the runs that diverged, in a table that says so only by their missing loss."""

import numpy as np
import pandas as pd

from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import AMOUNTS, varying
from scaling.tables.grouping import codes_of_columns, joined
from scaling.tables.metric import metric_kind
from scaling.tables.roles import named_roles
from scaling.tables.table import Table

_PROGRESS = ("step", "epoch")
_LENGTHS = ("steps", "train_flops", "images_seen", "epochs")
# A run with less than this share of its siblings' accuracy has collapsed. Seeds differ by only a few points, but a run
# that diverged is at chance, 1/2 at most, which is under this share of any accuracy above 2/3.
_COLLAPSED_SHARE = 0.75


def settings_codes(table: Table, runs: pd.DataFrame, diverged: pd.DataFrame) -> np.ndarray:
    """Number `runs` by their settings and data, going only by the columns that some `diverged` run recorded."""
    roles = named_roles(table)

    def may_be_setting(column: str) -> bool:
        if roles[column] is None:
            # A column of unknown role that differs from run to run is a measurement.
            return len(table.rows[column].unique()) <= len(table.rows) / 2
        return roles[column] in ("setting", "test-set")

    columns = [column for column in roles if diverged[column].notna().any() and may_be_setting(column)]
    return codes_of_columns(runs, (column for column in (*columns, *AMOUNTS) if column in runs))


def length_column(rows: pd.DataFrame) -> str | None:
    """Return the column that says how far a run got. The rows of a learning curve may all carry its whole cost."""
    lengths = [*varying(rows, _PROGRESS), *_LENGTHS]
    return next((column for column in lengths if column in rows), None)


def _scores(rows: pd.DataFrame, *kinds: str) -> list[str]:
    return [column for column in rows if metric_kind(column) in kinds and pd.api.types.is_float_dtype(rows[column])]


def _has_failed(rows: pd.DataFrame, settings: np.ndarray, has_loss: pd.Series) -> pd.Series:
    """Tell which runs have no score at all, or an accuracy far below that of their siblings with a loss."""
    failed = ~np.isfinite(rows[_scores(rows, "accuracy", "error", "score", "loss")]).any(axis=1)
    for column in _scores(rows, "accuracy", "error"):
        accuracy = rows[column]
        if metric_kind(column) == "error":
            accuracy = (1 if accuracy.max() <= 1 else 100) - accuracy
        failed |= accuracy < _COLLAPSED_SHARE * accuracy.where(has_loss).groupby(settings).transform("median")
    return failed


def _run_codes(table: Table, settings: np.ndarray) -> np.ndarray:
    """Number the rows by the run that they come from. A learning curve has many rows for one run."""
    rows = table.rows
    if seeds := [column for column, role in named_roles(table).items() if role == "seed"]:
        return joined(settings, codes_of_columns(rows, seeds))
    if varying(rows, _PROGRESS):
        return joined(settings, codes_of_columns(rows, varying(rows, ["name"])))
    return np.arange(len(rows))


def diverged_by_loss(table: Table, unfinished: pd.Series) -> pd.Series:
    """Tell which runs diverged: they lack a loss that another seed of their settings has, that far into training.

    A loss that is written as nan or inf is enough. An empty loss may simply not have been logged, so the run must also
    have failed by its other scores, and not be `unfinished` for another cause.
    """
    rows = table.rows
    diverged = pd.Series(False, rows.index)
    losses = [column for column in _scores(rows, "loss") if not np.isfinite(rows[column]).all()]
    if not losses or "diverged_seeds" in rows:
        return diverged
    lacks_a_loss = ~np.isfinite(rows[losses]).all(axis=1)
    settings = settings_codes(table, rows, rows[lacks_a_loss])
    run = _run_codes(table, settings)
    length_name = length_column(rows)
    length = pd.to_numeric(rows[length_name], errors="coerce").fillna(0) if length_name else pd.Series(0.0, rows.index)
    for column in losses:
        has_loss = np.isfinite(rows[column])
        reached = length.where(has_loss & ~unfinished)
        # Seeds of one budget stop up to a step apart.
        others_got_there = reached.groupby(settings).transform("max") * (1 + SAME_BUDGET) >= length
        run_continued = length.where(has_loss).groupby(run).transform("max") >= length
        is_evident = np.isinf(rows[column]) | (_has_failed(rows, settings, has_loss) & ~unfinished)
        diverged |= ~has_loss & others_got_there & ~run_continued & is_evident
    return diverged
