"""A study's settings from the best down, with their seeds taken together: `scaling runs`."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, shown
from scaling.printing import Printable, aligned
from scaling.study.config import READING_KEYS, RunConfig
from scaling.study.overlap import LEAKED, SHARED_GROUP, overlap_warnings
from scaling.study.run import OBSERVING_KEYS, SHAPE_KEYS
from scaling.study.units import format_count
from scaling.tables.columns import varying
from scaling.tables.metric import Metric, metric_kind
from scaling.tables.study_input import study_results
from scaling.tables.where import Where, select

_SHOWN_BY_DEFAULT = 20
# Commands take any start of a run's id.
_ID_SHOWN = 8
# Runs that agree in these are seeds of one row.
_ROW_KEYS = ["data_fingerprint", "config_id", "steps", "subset_size"]
# These follow from a model's name, unless they were set.
_OF_THE_MODEL = ["family", *SHAPE_KEYS, "pretrained", "code_id"]
_NOT_LISTED = {"seed", "subset_seed", "subset", "max_test_images", *OBSERVING_KEYS, *READING_KEYS, *_OF_THE_MODEL}


def _cell(key: str, value: Any) -> Any:
    if key == "subset_size":
        return format_count(value)
    return f"{value:.4g}" if isinstance(value, float) else value


@dataclass(frozen=True, repr=False)
class Leaderboard(Printable):
    """Each of the `rows` has a `rank`, the `settings` that vary, `seeds`, the means of the `scores`, and `run_ids`.

    A score's spread over seeds is under its name with `/std` after it. The first of the ids is the best seed's. Of
    `total` rows, the text shows the first `shown`.
    """

    rows: list[dict[str, Any]]
    settings: list[str]
    scores: list[str]
    total: int
    shown: int
    notes: list[str]

    def _score(self, row: dict[str, Any], name: str) -> str | None:
        mean = row[name]
        spread = row[f"{name}/std"]
        if mean is None:
            return None
        if metric_kind(name) == "accuracy":
            return f"{mean:.1%}" + ("" if spread is None else f" ± {100 * spread:.1f}")
        return f"{mean:.4g}" + ("" if spread is None else f" ± {spread:.2g}")

    def _line(self, row: dict[str, Any]) -> dict[str, Any]:
        line = {"#": row["rank"]} | {name: self._score(row, name) for name in self.scores}
        diverged = f" (+{row['diverged_seeds']} diverged)" if row["diverged_seeds"] else ""
        line["seeds"] = f"{row['seeds']}{diverged}"
        line |= {key: _cell(key, row[key]) for key in self.settings}
        line["best run"] = row["run_ids"][0][:_ID_SHOWN]
        return line

    def summary(self) -> str:
        rows = [row for row in self.rows if row["rank"] <= self.shown]
        caption = f"Ranked on {self.scores[0]}"
        if any(row["seeds"] > 1 for row in rows):
            caption += ", as means with their standard deviations over seeds"
        caption += "."
        if len(rows) < self.total:
            caption += f" --top shows more than these {len(rows):,} of {self.total:,}."
        return "\n".join([aligned([self._line(row) for row in rows]), caption, *self.notes])


def telling_settings(rows: pd.DataFrame) -> list[str]:
    """Return the model, and the other settings that tell some of our runs apart."""
    listed_keys = [key for key in RunConfig.model_fields if key not in _NOT_LISTED]
    model_keys = varying(rows, _OF_THE_MODEL)
    overridden = [key for key in model_keys if rows.groupby("model")[key].nunique(dropna=False).max() > 1]
    return list(dict.fromkeys(["model", *overridden, *varying(rows, ["data", "subset_size", *listed_keys])]))


def _over_seeds(rows: pd.DataFrame, settings: list[str], scores: list[str]) -> pd.DataFrame:
    """Return a row for each group of seeds, with its scores' means and spreads, and its ids in the order of `rows`."""
    groups = rows.groupby(_ROW_KEYS, sort=False)
    board = rows.drop_duplicates(_ROW_KEYS)[["data_fingerprint", *settings]].reset_index(drop=True)
    board["seeds"] = groups.size().to_numpy()
    board["diverged_seeds"] = groups["diverged_seeds"].max().to_numpy()
    for name in scores:
        board[name] = groups[name].mean().to_numpy()
    for name in scores:
        board[f"{name}/std"] = groups[name].std().to_numpy()
    ids_by_group = rows["run_id"].to_numpy(object)[np.argsort(groups.ngroup(), kind="stable")]
    group_ends = np.cumsum(board["seeds"].to_numpy())
    board["run_ids"] = [ids.tolist() for ids in np.split(ids_by_group, group_ends[:-1])]
    return board


def list_runs(
    study: str | os.PathLike[str], top: int | None = None, where: Where = None, metric: str | None = None
) -> Leaderboard:
    """Rank a study's settings on the validation counterpart of `metric`, separately for each data set.

    Settings with a seed that diverged come last. Without `top`, `rows` has them all and the text shows the first 20.
    """
    if top is not None and top < 1:
        raise InputError(f"--top cannot be {shown(top)}. Give a number from 1 up.")
    table = study_results(study)
    if table.rows.empty:
        raise InputError(" ".join([f"{study} has no finished run.", *table.notes, "`scaling status` shows them all."]))
    table = select(table, where)
    ranking = Metric.of(table, metric)
    scores = list(dict.fromkeys([ranking.chosen_on, ranking.name]))
    rows = table.rows.assign(**{name: table.numbers(name) for name in scores})
    rows = rows.sort_values(ranking.chosen_on, ascending=ranking.choice_sign < 0, kind="stable")
    settings = telling_settings(rows)
    board = _over_seeds(rows, settings, scores)
    # lexsort sorts by its last key first.
    sort_keys = [
        -ranking.choice_sign * board[ranking.chosen_on],
        board["diverged_seeds"] > 0,
        board["data_fingerprint"],
    ]
    board = board.iloc[np.lexsort(sort_keys)]
    board.insert(0, "rank", board.groupby("data_fingerprint").cumcount() + 1)
    kept = board[board["rank"] <= (top or len(board))].drop(columns="data_fingerprint")
    records = kept.astype(object).where(kept.notna(), None).to_dict("records")
    overlap = overlap_warnings(rows.filter(["test/images", LEAKED, SHARED_GROUP]).max().to_dict())
    return Leaderboard(records, settings, scores, len(board), top or _SHOWN_BY_DEFAULT, [*overlap, *table.notes])
