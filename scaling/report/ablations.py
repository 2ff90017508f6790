"""The points of the figures that change one design choice at a time, and of those on transfer.

A point's `choice` is its validation score, with higher being better. `CHOICES` are design choices, such as pooling.
"""

from collections import Counter

import pandas as pd

from scaling.errors import InputError
from scaling.report.points import tidy
from scaling.stats.candidates import find_candidates
from scaling.study.tasks import SUITE, vtab_tasks
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.columns import varying
from scaling.tables.metric import Metric
from scaling.tables.read import AnyTable, as_table

CHOICES = {
    "positions": "Position embedding",
    "pool": "Pooling",
    "optimizer": "Optimiser",
    "augmentation": "Augmentation",
}
_SHAPE = ["depth", "width", "patch_size"]
# One choice may cost a little more for each image than another, so lengths of training are compared with slack.
_SAME_LENGTH = 3 * SAME_BUDGET


def _is_highest_of_model(values: pd.Series, points: pd.DataFrame) -> pd.Series:
    return values == values.groupby(points["label"]).transform("max")


def choice_points(
    table: AnyTable, key: str, metric: str | Metric | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return each model's best run for each value of a setting, at the longest training that all values had."""
    table = as_table(table)
    candidates = find_candidates(table, Metric.of(table, metric, maximize)).with_most_data()
    points = candidates.points.dropna(subset=key)
    points = points.assign(label=points["label"].str.replace(rf" {key}=\S+", "", regex=True))
    cost = points.get("train_flops", points.get("images_seen", pd.Series(1.0, points.index)))
    # Number each model's lengths of training, from the shortest up.
    length = cost.groupby(points["label"]).transform(lambda costs: budget_indices(costs.to_numpy(), _SAME_LENGTH))
    # Keep the lengths at which a model was run with the most values, and of those the longest.
    values_tried = points.groupby(["label", length])[key].transform("nunique")
    points = points[(values_tried > 1) & _is_highest_of_model(values_tried, points)]
    points = points[_is_highest_of_model(length[points.index], points)]
    best = points.loc[points.groupby(["family", "label", key])["choice"].idxmax()]
    return tidy(best.assign(group=best[key]), candidates, "group")


def shape_points(table: AnyTable, metric: str | Metric | None = None, *, maximize: bool | None = None) -> pd.DataFrame:
    """Return the ViTs that differ from the commonest shape in depth, width or patch size alone, at equal images."""
    table = as_table(table)
    metric = Metric.of(table, metric, maximize)
    needed = table.rows.columns.intersection([*_SHAPE, metric.name])
    vits = table.rows[table.rows["family"] == "vit"].dropna(subset=needed)
    if len(varying(vits, _SHAPE)) < 2 or varying(vits, ["model"]) or not {"images_seen", "train_flops"} <= set(vits):
        return pd.DataFrame()
    for key in varying(vits, list(CHOICES)):
        # Other design choices stay at the value that most shapes were run with.
        once_per_shape = vits.drop_duplicates([key, *varying(vits, _SHAPE)])
        vits = vits[vits[key] == once_per_shape[key].mode()[0]]
    vits = vits[vits["images_seen"] == vits["images_seen"].mode().max()]
    candidates = find_candidates(table.with_rows(vits), metric, ["train_flops"]).with_most_data()
    keys = varying(vits, _SHAPE)
    if len(keys) < 2:
        return pd.DataFrame()
    best = candidates.best(*keys)
    commonest_shape = best[keys].mode().iloc[0]
    differs = best[keys] != commonest_shape
    lines = []
    for key in keys:
        differs_in_another_key = differs.drop(columns=key).any(axis=1)
        lines.append(best[~differs_in_another_key].assign(changed=key))
    return tidy(pd.concat(lines), candidates, *keys, "changed")


def _vtab_columns(columns: list[str]) -> dict[str, str]:
    group_sizes = Counter(task["group"] for task in vtab_tasks().values())
    names = {"vtab/mean_of_tasks": "All\n(19)"}
    for group, size in group_sizes.items():
        names[f"vtab/{group}"] = f"{group.capitalize()}\n({size})"
    return {column: name for column, name in names.items() if column in columns}


def _task_columns(columns: list[str], prefix: str, ending: list[str]) -> dict[str, str]:
    """Map each column named PREFIX/TASK/ENDING to its task's name, with a star if the task is synthetic."""
    names = {}
    for column in columns:
        if not column.startswith(f"{prefix}/"):
            continue
        _, task, *rest = column.split("/")
        if rest == ending and not task.startswith("suite_"):
            names[column] = task.removeprefix("shapes-") + "*" if SUITE.get(task) == "synthetic" else task
    return names


def transfer_groups(table: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Return, for each kind of transfer score that a table has, its columns with the names to show them under."""
    present = [column for column in table if table[column].notna().any()]
    all_shots = [column.split("/")[2] for column in present if column.startswith("fewshot/")]
    if "10shot" in all_shots:
        shots = "10shot"
    else:
        shots = max(all_shots, key=lambda text: int(text.removesuffix("shot")), default="")
    kinds = {
        "vtab": _vtab_columns(present),
        "fewshot": _task_columns(present, "fewshot", [shots]),
        "finetune": _task_columns(present, "finetune", []),
        "transfer-1k": _task_columns(present, "transfer", []),
    }
    return {kind: columns for kind, columns in kinds.items() if columns}


def transfer_points(table: AnyTable, kind: str = "fewshot") -> pd.DataFrame:
    """Return the `fewshot`, `finetune`, `vtab` or `transfer-1k` scores of each family's best pre-trained model."""
    table = as_table(table)
    kinds = transfer_groups(table.rows)
    if kind not in kinds:
        raise InputError(f"the table has no {kind} scores. Take them with `scaling transfer`.")
    columns = kinds[kind]
    scored = table.with_rows(table.rows.dropna(subset=list(columns)))
    if scored.rows.empty:
        return pd.DataFrame()
    parts = []
    for column, name in columns.items():
        candidates = find_candidates(scored, Metric.of(scored, column))
        parts.append(tidy(candidates.best("family").assign(group=name), candidates, "group"))
    return pd.concat(parts, ignore_index=True)
