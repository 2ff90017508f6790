"""Runs grouped into candidates. A candidate is one choice of settings, and its runs differ only in their seeds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed
from scaling.study.config import RunConfig
from scaling.study.run import OBSERVING_KEYS
from scaling.study.tasks import SCORE_PREFIXES
from scaling.tables.columns import CONDITIONS, COSTS, metric_kind, simplified, varying, varying_conditions
from scaling.tables.metric import Metric
from scaling.tables.table import Table

# Costs this close are one budget: a run stops up to a step short of what it was given.
SAME_BUDGET = 0.05

_REPLICATE = ("seed", "subset_seed", "trunk_id")
_LENGTH = ("budget", "steps", "step", "epochs", *COSTS.values())
_NOT_SETTINGS = {*_REPLICATE, *_LENGTH, *CONDITIONS, "subset", "subset_size", "recipe", *OBSERVING_KEYS}
_SETTINGS = ("family", "params", *(key for key in RunConfig.model_fields if key not in _NOT_SETTINGS))
_BOOKKEEPING = re.compile(
    r"(^|_)(id|name|state|user|tags|notes?|comments?|created|updated|date|time|timestamp|runtime|sweep|group|job|"
    r"host|hostname|hardware|gpu|version|commit|path|dir|url|best|per_second|mfu|share|wandb)(_|$)"
)


def budget_indices(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Number positive values in rising order, giving one number to those within a tolerance of the first."""
    distinct, where = np.unique(values, return_inverse=True)
    numbered, number, first = np.empty(len(distinct), int), -1, -np.inf
    for place, value in enumerate(distinct):
        if not value <= first * (1 + tolerance):
            number, first = number + 1, value
        numbered[place] = number
    return numbered[where]


def _group_numbers(table: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    return table.groupby(list(columns), dropna=False).ngroup() if columns else pd.Series(0, index=table.index)


def _foreign_settings(table: pd.DataFrame, used: Sequence[str]) -> list[str]:
    """Return the unknown columns that look like settings: not named like a metric, and with values that repeat."""
    return [
        column
        for column in varying(table, list(table))
        if column not in {*_SETTINGS, *_NOT_SETTINGS, *used}
        and metric_kind(column) == "score"
        and not column.startswith(("train/", "val/", "test/", *SCORE_PREFIXES))
        and not _BOOKKEEPING.search(simplified(column))
        and table[column].nunique(dropna=False) <= len(table) / 2
    ]


def _length(runs: pd.DataFrame, config_id: pd.Series) -> pd.Series:
    """Number each run's length of training within its configuration, from the table's most exact column."""
    for column, tolerance in (("steps", 0), ("train_flops", 0.01), ("images_seen", 0.01), ("step", 0), ("epochs", 0)):
        if column in runs and runs[column].notna().all():
            return (
                runs[column]
                .astype(float)
                .groupby(config_id)
                .transform(lambda values, t=tolerance: budget_indices(values, t))
            )
    if "budget" in runs or "train_seconds" not in runs:
        return _group_numbers(runs, varying(runs, ["budget", "train_flops", "images_seen"]))
    return runs["train_seconds"].astype(float).groupby(config_id).transform(lambda values: budget_indices(values, 0.2))


def _blocks(runs: pd.DataFrame, config_id: pd.Series, candidate: pd.Series) -> pd.Series:
    """Number the replicates so that all branches of a trunk, and all runs of a seed, get the same number."""
    identity = [column for column in _REPLICATE if column in runs]
    if not identity:
        return candidate.groupby(candidate).cumcount()
    replicate = _group_numbers(runs, identity)
    in_config, in_candidate = (replicate.groupby(group).rank(method="dense") - 1 for group in (config_id, candidate))
    # Numbering by configuration survives a missing run. It fails where every length has its own seeds or trunks.
    aligned = in_config.groupby(config_id).transform("max") == in_candidate.groupby(config_id).transform("max")
    return in_config.where(aligned, in_candidate).astype(int)


def _labels(points: pd.DataFrame) -> pd.Series:
    """Name each candidate's model, adding its shape wherever one name covers several, but for the usual choices."""
    names = next((points[column] for column in ("model", "family") if column in points), None)
    names = pd.Series("all", index=points.index) if names is None else names.fillna("?").astype(str)
    labels = names.copy()
    for column in varying(points, ["width", "depth", "heads", "mlp_size", "pool", "positions"]):
        differs = points[column].groupby(labels).transform("nunique") > 1
        differs &= ~points[column].isin(["token", "learned"])
        values = points[column][differs].map(lambda value: f"{value:g}" if isinstance(value, float) else str(value))
        labels[differs] += f" {column}=" + values.astype(str)
    if "patch_size" not in points:
        return labels
    patches = points["patch_size"].astype(float).map("/{:g}".format, na_action="ignore").fillna("").astype(str)
    shapes = [label[len(name) :] for label, name in zip(labels, names, strict=True)]
    return names + patches.where(~names.str.contains("/"), "") + shapes


def without_patch(labels: pd.Series) -> pd.Series:
    return labels.str.replace(r"/\d+", "", regex=True)


@dataclass(frozen=True)
class Candidates:
    """`points` has a row for each candidate. `scores` and `choices` are [all candidates, replicates], NaN-padded.

    Beside its settings and mean costs, a point has `value` (the mean metric), `choice` (the mean on validation data,
    higher being better), `lowest`, `highest`, `seeds`, `run_ids`, `label`, `config_id` (the same for all lengths and
    subsets of one configuration) and `length`. Its index is its row in the arrays.
    """

    metric: Metric
    points: pd.DataFrame
    scores: np.ndarray
    choices: np.ndarray
    notes: tuple[str, ...]

    def where(self, keep: pd.Series) -> "Candidates":
        return replace(self, points=self.points[keep])

    def by_family(self) -> dict[str, "Candidates"]:
        return {str(family): replace(self, points=points) for family, points in self.points.groupby("family")}

    def with_most_data(self) -> "Candidates":
        """Drop each candidate that was also trained, for as long, on a larger subset."""
        if not varying(self.points, ["subset_size"]):
            return self
        sizes = self.points["subset_size"].fillna(np.inf)
        return self.where(sizes == sizes.groupby([self.points["config_id"], self.points["length"]]).transform("max"))

    def on_every_subset(self) -> "Candidates":
        """Keep what was trained alike on all subsets, so that only the data changes, if every family has such runs."""
        points = self.points[self.points["subset_size"] > 0]
        family = points["family"] if "family" in points else pd.Series(0, index=points.index)
        sizes = points["subset_size"]
        everywhere = sizes.groupby(family).transform("nunique")
        for alike in (["config_id", "length"], ["config_id"]):
            keep = points.groupby(alike)["subset_size"].transform("nunique") == everywhere
            if keep.groupby(family).any().all():
                return replace(self, points=points[keep])
        return replace(self, points=points)

    def best(self, *columns: str | pd.Series) -> pd.DataFrame:
        """Return the point that is best on validation data, for each combination of some columns."""
        return self.points.loc[self.points.groupby(list(columns), dropna=False)["choice"].idxmax()]


def _usable(table: Table, metric: Metric, axes: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    table = table.with_rows(table.rows.reset_index(drop=True))
    runs, notes = table.rows, []
    tests = {f"no {column}": table.numbers(column).notna() for column in (metric.name, metric.chosen_on)}
    tests |= {f"no positive {column}": table.numbers(column) > 0 for column in axes}
    if "family" in runs:
        tests["no family"] = runs["family"].notna()
    keep = pd.Series(True, index=runs.index)
    for reason, passed in tests.items():
        if dropped := int((keep & ~passed).sum()):
            notes.append(f"Left out {dropped} of {len(runs)} rows with {reason}.")
        keep &= passed
    if not keep.any():
        raise InputError(f"no row can be used. {' '.join(notes) or 'The table has no finished runs.'}")
    runs = runs[keep].assign(**{column: table.numbers(column) for column in (metric.name, metric.chosen_on, *axes)})
    if metric.kind == "accuracy" and not runs[metric.name].between(0, 1).all():
        raise InputError(f"{metric.name} is not a fraction from 0 to 1. Read the table with read_table, or divide it.")
    return runs, notes


def _refuse_mixed_conditions(runs: pd.DataFrame, axes: Sequence[str]) -> None:
    for column in (column for column in varying_conditions(runs) if column not in axes):
        values = [f"{value:g}" if isinstance(value, float) else value for value in runs[column].dropna().unique()]
        raise InputError(
            f"the runs differ in {column} ({listed(values[:8], 'and')}), so they cannot be taken together. "
            f"Choose one, as in --where {column}={values[0]}."
        )


def find_candidates(table: Table, metric: Metric, axes: Sequence[str] = ()) -> Candidates:
    """Group the runs that have the metric, and positive values on the `axes`."""
    runs, notes = _usable(table, metric, axes)
    _refuse_mixed_conditions(runs, axes)
    # In our tables `loss` and `precision` are settings. In others' they are often scores.
    scored = [c for c in runs.columns.intersection(["loss", "precision"]) if pd.api.types.is_float_dtype(runs[c])]
    known = varying(runs, [column for column in _SETTINGS if column not in (*axes, *scored, metric.name)])
    foreign = _foreign_settings(runs, [metric.name, metric.chosen_on, *axes])
    config_id = _group_numbers(runs, [*known, *foreign])
    length = _length(runs, config_id)
    places = varying(runs, [column for column in dict.fromkeys(["subset_size", *axes]) if column not in COSTS.values()])
    keys = runs[[*known, *places]].assign(_length=length)
    candidate = _group_numbers(keys.assign(_config=config_id), ["_config", "_length", *places])
    if foreign and candidate.nunique() > len(keys.drop_duplicates()):
        notes.append(f"Took {', '.join(foreign)} for settings: rows that differ in them are not averaged.")
    block = _blocks(runs, config_id, candidate)
    if repeats := int(pd.concat([candidate, block], axis=1).duplicated().sum()):
        notes.append(f"{repeats} rows repeat another's settings and seed, and count as one run with it.")

    choice_sign = Metric(metric.chosen_on, metric.chosen_on).sign
    scores = runs[metric.name].groupby([candidate, block]).mean().unstack().to_numpy()
    choices = choice_sign * runs[metric.chosen_on].groupby([candidate, block]).mean().unstack().to_numpy()
    groups = runs.groupby(candidate)
    points = groups[[c for c in dict.fromkeys([*_SETTINGS, *CONDITIONS, "subset_size", "budget", *axes]) if c in runs]]
    points = points.first()
    for column in runs.columns.intersection(list(COSTS.values())):
        points[column] = pd.to_numeric(runs[column], errors="coerce").astype(float).groupby(candidate).mean()
    ids = runs["run_id"].astype(str) if "run_id" in runs else "row " + (runs.index.to_series() + 1).astype(str)
    points = points.assign(
        label=_labels(points),
        config_id=config_id.groupby(candidate).first(),
        length=length.groupby(candidate).first(),
        value=np.nanmean(scores, axis=1),
        choice=np.nanmean(choices, axis=1),
        lowest=np.nanmin(scores, axis=1),
        highest=np.nanmax(scores, axis=1),
        seeds=np.isfinite(scores).sum(axis=1),
        run_ids=ids.fillna("?").groupby(candidate).agg("; ".join),
    )
    return Candidates(metric, points, scores, choices, tuple(notes))
