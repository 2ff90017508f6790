"""Runs grouped into candidates. A candidate is one choice of settings, and its runs differ only in their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, shown
from scaling.stats.question import OWN_FAMILY
from scaling.tables.columns import AMOUNTS, CONDITIONS, COSTS, varying
from scaling.tables.grouping import Grouping, group_runs
from scaling.tables.metric import Metric
from scaling.tables.roles import SETTINGS, varying_conditions
from scaling.tables.states import refuse_unclear_states
from scaling.tables.table import Table

_MOST_CELLS, _MOST_DIVERGED = 20_000_000, 100
# The ways in which a family can spend less on an image.
DIALS = ("patch_size", "stem_stride", "image_size")
_IN_LABELS = (
    "width",
    "depth",
    "heads",
    "mlp_size",
    "pool",
    "positions",
    "model_args",
    "code_id",
    "objective",
    *DIALS[1:],
)


def _labels(points: pd.DataFrame) -> pd.Series:
    """Name each candidate's model, adding its shape wherever one name covers several, but for the usual choices."""
    names = next((points[column] for column in ("model", OWN_FAMILY, "family") if column in points), None)
    names = pd.Series("all", index=points.index) if names is None else names.fillna("?").astype(str)
    labels = names.copy()
    for column in varying(points, _IN_LABELS):
        differs = points[column].groupby(labels).transform("nunique", dropna=False) > 1
        differs &= points[column].notna() & ~points[column].isin(["token", "learned", "classify"])
        values = points[column][differs].astype(object)
        values = values.map(lambda value: f"{value:g}" if isinstance(value, float) else str(value))
        labels[differs] += f" {column}=" + values.astype(str)
    if "patch_size" not in points:
        return labels
    patches = pd.Series([f"/{size:g}" if size > 0 else "" for size in points["patch_size"].astype(float)], points.index)
    shapes = [label[len(name) :] for label, name in zip(labels, names, strict=True)]
    return names + patches.where(~names.str.contains("/"), "") + shapes


def without_patch(labels: pd.Series) -> pd.Series:
    """Return labels without any of the `DIALS`."""
    return labels.str.replace(r"/\d+| (stem_stride|image_size)=\d+", "", regex=True)


@dataclass(frozen=True)
class Candidates:
    """`points` has a row for each candidate. `scores` and `choices` are [all candidates, replicates], NaN-padded.

    Beside its settings and mean costs, a point has `value` (the mean metric), `choice` (the mean on validation data,
    higher being better), `lowest`, `highest`, `seeds`, `run_ids`, `label`, `config_id` (the same for all lengths and
    subsets of one configuration) and `length`. Its index is its row in the arrays.

    Each of its `diverged_seeds` is in the arrays and in the means, as a run with a score worse than any.
    `grouping` numbers the `runs`.
    """

    metric: Metric
    points: pd.DataFrame
    scores: np.ndarray
    choices: np.ndarray
    notes: tuple[str, ...]
    grouping: Grouping
    runs: pd.DataFrame

    def scores_by_seed(self, row: int) -> pd.Series:
        """Return one candidate's scores under their seeds, or nothing if the table has no seeds."""
        seeds = [column for column in self.grouping.seeds if column != "trunk_id"]
        runs = self.runs[self.grouping.candidate == row]
        return runs.groupby(seeds)[self.metric.name].mean() if seeds else pd.Series(dtype=float)

    def where(self, keep: pd.Series) -> "Candidates":
        return replace(self, points=self.points[keep])

    def by_family(self) -> dict[str, "Candidates"]:
        return {str(family): replace(self, points=points) for family, points in self.points.groupby("family")}

    def with_most_data(self) -> "Candidates":
        """Drop each candidate that was also trained, for as long, on a larger subset."""
        points = self.points
        for column in varying(points, AMOUNTS):
            sizes = points[column].fillna(np.inf)
            points = points[sizes == sizes.groupby([points["config_id"], points["length"]]).transform("max")]
        return replace(self, points=points)

    def on_every_subset(self, column: str = "subset_size") -> "Candidates":
        """Keep what was trained alike on all subsets, so that only the data changes, if every family has such runs."""
        points = self.points[self.points[column] > 0]
        family = points["family"] if "family" in points else pd.Series(0, index=points.index)
        sizes = points[column]
        everywhere = sizes.groupby(family).transform("nunique")
        for alike in (["config_id", "length"], ["config_id"]):
            keep = points.groupby(alike)[column].transform("nunique") == everywhere
            if keep.groupby(family).any().all():
                return replace(self, points=points[keep])
        return replace(self, points=points)

    def best(self, *columns: str | pd.Series) -> pd.DataFrame:
        """Return the point that is best on validation data, for each combination of some columns."""
        return self.points.loc[self.points.groupby(list(columns), dropna=False)["choice"].idxmax()]


def _usable(table: Table, metric: Metric, axes: Sequence[str]) -> tuple[Table, list[str]]:
    rows, notes = table.rows, []
    numbers = {column: table.numbers(column) for column in (metric.name, metric.chosen_on, *axes)}
    tests = {f"no {column}": numbers[column].notna() for column in (metric.name, metric.chosen_on)}
    tests |= {f"no positive {column}": numbers[column] > 0 for column in axes}
    tests |= {"no family": rows["family"].notna()} if "family" in rows else {}
    keep = np.ones(len(rows), bool)
    for reason, passed in tests.items():
        if dropped := int((keep & ~passed.to_numpy()).sum()):
            notes.append(f"Left out {dropped} of {len(rows)} rows with {reason}.")
        keep &= passed.to_numpy()
    if not keep.any():
        raise InputError(f"no row can be used. {' '.join(notes) or 'The table has no finished runs.'}")
    if metric.kind == "accuracy" and not numbers[metric.name][keep].between(0, 1).all():
        raise InputError(f"{metric.name} is not a fraction from 0 to 1. Read the table with read_table, or divide it.")
    return table.with_rows(rows.assign(**numbers)[keep]), notes


def _refuse_mixed_conditions(table: Table, axes: Sequence[str]) -> None:
    for column in (column for column in varying_conditions(table) if column not in axes):
        values = [f"{each:g}" if isinstance(each, float) else each for each in table.rows[column].dropna().unique()]
        choice = f"{column}={values[0]}"
        setting = "" if column in CONDITIONS else f" If it is a setting, pass --role {column}=setting."
        if column == "data_fingerprint":
            setting = " The images changed, or an upgrade cut their splits anew. `scaling data check` prints today's."
        raise InputError(
            f"the runs differ in {column} ({listed(values[:8], 'and')}), so they cannot be taken together. "
            f"Choose one, as in --where {shown(choice) if ' ' in choice else choice}.{setting}"
        )


def _means(values: np.ndarray, group: np.ndarray, size: int) -> np.ndarray:
    """Return each group's mean of the values that are known, or NaN."""
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.bincount(group[known], values[known], size) / np.bincount(group[known], minlength=size)


def _replicates(values: np.ndarray, grouping: Grouping, diverged: np.ndarray, sign: int) -> np.ndarray:
    """Return [candidates, replicates] of some scores, followed by a column for each seed that diverged."""
    shape = len(diverged), grouping.replicate.max() + 1
    measured = _means(values, grouping.candidate * shape[1] + grouping.replicate, shape[0] * shape[1]).reshape(shape)
    # Twice the worst loss, or an accuracy of 0.
    worst = (sign * values).min()
    failure = sign * (worst - max(abs(worst), np.ptp(values)))
    failure = np.clip(failure, 0, None) if sign > 0 and values.min() >= 0 else failure
    return np.hstack([measured, np.where(np.arange(diverged.max()) < diverged[:, None], failure, np.nan)])


def find_candidates(table: Table, metric: Metric, axes: Sequence[str] = ()) -> Candidates:
    """Group the runs that have the metric, and positive values on the `axes`."""
    table, notes = _usable(table, metric, axes)
    refuse_unclear_states(table)
    _refuse_mixed_conditions(table, axes)
    runs, grouping = table.rows, group_runs(table, [metric.name, metric.chosen_on], axes)
    candidate, first = grouping.candidate, np.unique(grouping.candidate, return_index=True)[1]
    if len(first) * (grouping.replicate.max() + 1) > _MOST_CELLS:
        raise InputError(
            f"{len(first):,} settings with up to {grouping.replicate.max() + 1:,} seeds are past the limit of "
            f"{_MOST_CELLS:,} for their product. Choose some runs with --where."
        )
    diverged = np.zeros(len(first), int)
    if "diverged_seeds" in runs:
        np.maximum.at(
            diverged, candidate, table.numbers("diverged_seeds").fillna(0).clip(0, _MOST_DIVERGED).to_numpy(int)
        )
    scores = _replicates(runs[metric.name].to_numpy(), grouping, diverged, metric.sign)
    choices = metric.choice_sign * _replicates(
        runs[metric.chosen_on].to_numpy(), grouping, diverged, metric.choice_sign
    )
    seeds = np.isfinite(scores).sum(axis=1) - diverged
    if repeats := len(runs) - seeds.sum():
        notes.append(f"{repeats} rows repeat another's settings and seed, and count as one run with it.")
    if count := int((diverged > 0).sum()):
        notes.append(f"{count} settings have a seed that diverged, which counts as a run that failed outright.")
    if {"data_amount", "family"} <= set(runs) and runs.groupby("family")["data_amount"].max().nunique() > 1:
        source = table.sources.get("data_amount", "data_amount")
        notes.append(f"The families were not given the same {source}. Pass --where {source}=VALUE to hold it fixed.")

    shown_columns = dict.fromkeys([*SETTINGS, *grouping.settings, OWN_FAMILY, *CONDITIONS, *AMOUNTS, "budget", *axes])
    points = runs[[column for column in shown_columns if column in runs]].iloc[first].reset_index(drop=True)
    if grouping.stems is not None and "model" not in points:
        points["model"] = grouping.stems.to_numpy()[first]
    costs = (column for column in (*COSTS.values(), *{"latency_seconds"} & {*axes}) if column in runs)
    means = {
        c: _means(pd.to_numeric(runs[c], errors="coerce").to_numpy(float, na_value=np.nan), candidate, len(first))
        for c in costs
    }
    names = runs["run_id"].fillna("?").astype(str) if "run_id" in runs else [f"row {place + 1}" for place in runs.index]
    ids = np.split(
        np.asarray(names, object)[np.argsort(candidate, kind="stable")], np.cumsum(np.bincount(candidate))[:-1]
    )
    added = means | {
        **{"label": _labels(points), "config_id": grouping.config[first], "length": grouping.length[first]},
        **{"value": np.nanmean(scores, axis=1), "choice": np.nanmean(choices, axis=1)},
        **{"lowest": np.nanmin(scores, axis=1), "highest": np.nanmax(scores, axis=1)},
        **{"seeds": seeds, "diverged_seeds": diverged, "run_ids": list(map("; ".join, ids))},
    }
    points = pd.concat([points.drop(columns=list(added), errors="ignore"), pd.DataFrame(added)], axis=1)
    return Candidates(metric, points, scores, choices, tuple(notes), grouping, runs)
