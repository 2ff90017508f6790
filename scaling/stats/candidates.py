"""Runs grouped into candidates. A candidate is one choice of settings, and its runs differ only in their seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, shown
from scaling.stats.question import OWN_FAMILY
from scaling.study.run import SEARCH_LABEL
from scaling.tables.columns import AMOUNTS, CONDITIONS, COSTS, varying
from scaling.tables.grouping import Grouping, group_runs
from scaling.tables.metric import Metric
from scaling.tables.roles import SETTINGS, varying_conditions
from scaling.tables.states import refuse_unclear_states
from scaling.tables.table import Table

# Scores are held as [candidates, replicates] floats, and this many take 160 MB.
_MAX_CELLS = 20_000_000
# Each diverged seed takes a column of that array, so a table's own count of them is capped.
_MAX_DIVERGED = 100
# The settings that decide the resolution at which a model works, and so what an image costs.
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
    "stem_stride",
    "image_size",
)
# The defaults of `pool`, `positions` and `objective`, which a label leaves unsaid.
_DEFAULT_CHOICES = ["token", "learned", "classify"]


def all_from_search(runs: pd.DataFrame) -> bool:
    """Tell whether `scaling ask` chose every run."""
    return "sweep" in runs and bool((runs["sweep"] == SEARCH_LABEL).all())


def _cell_text(cell: object) -> str:
    return f"{cell:g}" if isinstance(cell, float) else str(cell)


def _model_names(points: pd.DataFrame) -> pd.Series:
    for column in ("model", OWN_FAMILY, "family"):
        if column in points:
            return points[column].fillna("?").astype(str)
    return pd.Series("all", index=points.index)


def _labels(points: pd.DataFrame) -> pd.Series:
    """Label each candidate with its model's name, plus any non-default settings that differ under that name."""
    names = _model_names(points)
    labels = names.copy()
    for column in varying(points, _IN_LABELS):
        differs = points[column].groupby(labels).transform("nunique", dropna=False) > 1
        differs &= points[column].notna() & ~points[column].isin(_DEFAULT_CHOICES)
        labels[differs] += f" {column}=" + points[column][differs].astype(object).map(_cell_text).astype(str)
    if "patch_size" not in points:
        return labels
    # The patch size goes between the name and the settings, as in "ViT-S/16 depth=6", unless the name has one.
    patches = pd.Series([f"/{size:g}" if size > 0 else "" for size in points["patch_size"].astype(float)], points.index)
    settings = [label.removeprefix(name) for label, name in zip(labels, names, strict=True)]
    return names + patches.mask(names.str.contains("/"), "") + settings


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
        """Keep the candidates that were trained alike on all subsets, or keep them all if some family has none."""
        points = self.points[self.points[column] > 0]
        family = points["family"] if "family" in points else pd.Series(0, index=points.index)
        sizes = points[column]
        subsets_of_family = sizes.groupby(family).transform("nunique")
        # "Alike" is with the same settings and length or, failing that, with the same settings.
        for same_training in (["config_id", "length"], ["config_id"]):
            keep = points.groupby(same_training)[column].transform("nunique") == subsets_of_family
            if keep.groupby(family).any().all():
                return replace(self, points=points[keep])
        return replace(self, points=points)

    def best(self, *columns: str | pd.Series) -> pd.DataFrame:
        """Return the point that is best on validation data, for each combination of some columns."""
        return self.points.loc[self.points.groupby(list(columns), dropna=False)["choice"].idxmax()]


def _usable(table: Table, metric: Metric, axes: Sequence[str]) -> tuple[Table, list[str]]:
    """Return the rows that have a score, a family and positive axes, and notes on those that were left out."""
    rows = table.rows
    numbers = {column: table.numbers(column) for column in (metric.name, metric.chosen_on, *axes)}
    checks = {f"no {column}": numbers[column].notna() for column in (metric.name, metric.chosen_on)}
    checks |= {f"no positive {column}": numbers[column] > 0 for column in axes}
    if "family" in rows:
        checks["no family"] = rows["family"].notna()
    notes = []
    keep = np.ones(len(rows), bool)
    for reason, passed in checks.items():
        if dropped := int((keep & ~passed.to_numpy()).sum()):
            notes.append(f"Left out {dropped} of {len(rows)} rows with {reason}.")
        keep &= passed.to_numpy()
    if not keep.any():
        raise InputError(f"no row can be used. {' '.join(notes) or 'The table has no finished runs.'}")
    if metric.kind == "accuracy" and not numbers[metric.name][keep].between(0, 1).all():
        raise InputError(f"{metric.name} is not a fraction from 0 to 1. Read the table with read_table, or divide it.")
    return table.with_rows(rows.assign(**numbers)[keep]), notes


def _refuse_mixed_conditions(table: Table, axes: Sequence[str]) -> None:
    for column in varying_conditions(table):
        if column in axes:
            continue
        values = [_cell_text(cell) for cell in table.rows[column].dropna().unique()]
        example = f"{column}={values[0]}"
        if " " in example:
            example = shown(example)
        message = (
            f"the runs differ in {column} ({listed(values[:8], 'and')}), so they cannot be taken together. "
            f"Choose one, as in --where {example}."
        )
        if column == "data_fingerprint":
            message += " The images changed, or an upgrade cut their splits anew. `scaling data check` prints today's."
        elif column not in CONDITIONS:
            message += f" If it is a setting, pass --role {column}=setting."
        raise InputError(message)


def _means(values: np.ndarray, group: np.ndarray, size: int) -> np.ndarray:
    """Return each group's mean of the values that are known, or NaN."""
    is_known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.bincount(group[is_known], values[is_known], size) / np.bincount(group[is_known], minlength=size)


def _failure_score(values: np.ndarray, sign: int) -> float:
    """Return the score of a seed that diverged: an accuracy of 0, or about twice the worst loss."""
    worst = (sign * values).min()
    failure = sign * (worst - max(abs(worst), np.ptp(values)))
    if sign > 0 and values.min() >= 0:
        return np.clip(failure, 0, None)
    return failure


def _replicates(values: np.ndarray, grouping: Grouping, diverged: np.ndarray, sign: int) -> np.ndarray:
    """Return [candidates, replicates] of some scores, followed by a column for each seed that diverged."""
    count = len(diverged)
    replicates = grouping.replicate.max() + 1
    cell = grouping.candidate * replicates + grouping.replicate
    measured = _means(values, cell, count * replicates).reshape(count, replicates)
    has_diverged = np.arange(diverged.max()) < diverged[:, None]
    return np.hstack([measured, np.where(has_diverged, _failure_score(values, sign), np.nan)])


def _diverged_seeds(table: Table, grouping: Grouping, count: int) -> np.ndarray:
    """Return how many of each candidate's seeds diverged."""
    diverged = np.zeros(count, int)
    if "diverged_seeds" in table:
        of_runs = table.numbers("diverged_seeds").fillna(0).clip(0, _MAX_DIVERGED).to_numpy(int)
        np.maximum.at(diverged, grouping.candidate, of_runs)
    return diverged


def _settings(runs: pd.DataFrame, grouping: Grouping, first_runs: np.ndarray, axes: Sequence[str]) -> pd.DataFrame:
    """Return each candidate's settings, which are those of its first run."""
    columns = dict.fromkeys([*SETTINGS, *grouping.settings, OWN_FAMILY, *CONDITIONS, *AMOUNTS, "budget", *axes])
    points = runs[[column for column in columns if column in runs]].iloc[first_runs].reset_index(drop=True)
    if grouping.stems is not None and "model" not in points:
        points["model"] = grouping.stems.to_numpy()[first_runs]
    return points


def _mean_costs(runs: pd.DataFrame, grouping: Grouping, count: int, axes: Sequence[str]) -> dict[str, np.ndarray]:
    columns = list(COSTS.values())
    if "latency_seconds" in axes:
        columns.append("latency_seconds")
    means = {}
    for column in columns:
        if column in runs:
            costs = pd.to_numeric(runs[column], errors="coerce").to_numpy(float, na_value=np.nan)
            means[column] = _means(costs, grouping.candidate, count)
    return means


def _run_ids(runs: pd.DataFrame, grouping: Grouping) -> list[str]:
    """Return each candidate's run ids as one text. A table without ids gives its row numbers."""
    names = runs["run_id"].fillna("?").astype(str) if "run_id" in runs else [f"row {row + 1}" for row in runs.index]
    by_candidate = np.asarray(names, object)[np.argsort(grouping.candidate, kind="stable")]
    ends = np.cumsum(np.bincount(grouping.candidate))
    return ["; ".join(ids) for ids in np.split(by_candidate, ends[:-1])]


def _notes_on_runs(table: Table, seeds: np.ndarray, diverged: np.ndarray) -> Iterator[str]:
    runs = table.rows
    if repeats := len(runs) - seeds.sum():
        yield f"{repeats} rows repeat another's settings and seed, and count as one run with it."
    if diverged.any():
        yield f"{(diverged > 0).sum()} settings have a seed that diverged, which counts as a run that failed outright."
    if {"data_amount", "family"} <= set(runs) and runs.groupby("family")["data_amount"].max().nunique() > 1:
        source = table.sources.get("data_amount", "data_amount")
        yield f"The families were not given the same {source}. Pass --where {source}=VALUE to hold it fixed."


def find_candidates(table: Table, metric: Metric, axes: Sequence[str] = ()) -> Candidates:
    """Group the runs that have the metric, and positive values on the `axes`."""
    table, notes = _usable(table, metric, axes)
    refuse_unclear_states(table)
    _refuse_mixed_conditions(table, axes)
    runs = table.rows
    grouping = group_runs(table, [metric.name, metric.chosen_on], axes)
    _, first_runs = np.unique(grouping.candidate, return_index=True)
    count = len(first_runs)
    replicates = grouping.replicate.max() + 1
    if count * replicates > _MAX_CELLS:
        raise InputError(
            f"{count:,} settings with up to {replicates:,} seeds are past the limit of "
            f"{_MAX_CELLS:,} for their product. Choose some runs with --where."
        )

    diverged = _diverged_seeds(table, grouping, count)
    scores = _replicates(runs[metric.name].to_numpy(), grouping, diverged, metric.sign)
    validation_scores = _replicates(runs[metric.chosen_on].to_numpy(), grouping, diverged, metric.choice_sign)
    choices = metric.choice_sign * validation_scores
    seeds = np.isfinite(scores).sum(axis=1) - diverged
    notes += _notes_on_runs(table, seeds, diverged)

    settings = _settings(runs, grouping, first_runs, axes)
    results = pd.DataFrame(
        {
            **_mean_costs(runs, grouping, count, axes),
            "label": _labels(settings),
            "config_id": grouping.config[first_runs],
            "length": grouping.length[first_runs],
            "value": np.nanmean(scores, axis=1),
            "choice": np.nanmean(choices, axis=1),
            "lowest": np.nanmin(scores, axis=1),
            "highest": np.nanmax(scores, axis=1),
            "seeds": seeds,
            "diverged_seeds": diverged,
            "run_ids": _run_ids(runs, grouping),
        }
    )
    points = pd.concat([settings.drop(columns=results.columns, errors="ignore"), results], axis=1)
    return Candidates(metric, points, scores, choices, tuple(notes), grouping, runs)
