"""The points of the figures that change one design choice at a time, and of those on transfer."""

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


def choice_points(
    table: AnyTable, key: str, metric: str | Metric | None = None, *, maximize: bool | None = None
) -> pd.DataFrame:
    """Return each model's best run for each value of a setting, at the longest training that all values had."""
    table = as_table(table)
    candidates = find_candidates(table, Metric.of(table, metric, maximize)).with_most_data()
    points = candidates.points.dropna(subset=key)
    points = points.assign(label=points["label"].str.replace(rf" {key}=\S+", "", regex=True))
    # One choice may cost a little more for each image than another, so lengths are compared with some slack.
    cost = next((points[c] for c in ("train_flops", "images_seen") if c in points), pd.Series(1.0, points.index))
    length = cost.groupby(points["label"]).transform(lambda own: budget_indices(own.to_numpy(), 3 * SAME_BUDGET))
    tried = points.groupby(["label", length])[key].transform("nunique")
    points = points[(tried > 1) & (tried == tried.groupby(points["label"]).transform("max"))]
    points = points[length[points.index] == length[points.index].groupby(points["label"]).transform("max")]
    best = points.loc[points.groupby(["family", "label", key])["choice"].idxmax()]
    return tidy(best.assign(group=best[key]), candidates, "group")


def shape_points(table: AnyTable, metric: str | Metric | None = None, *, maximize: bool | None = None) -> pd.DataFrame:
    """Return the ViTs that differ from the commonest shape in depth, width or patch size alone, at equal images."""
    table = as_table(table)
    scored = Metric.of(table, metric, maximize)
    known = table.rows.columns.intersection([*_SHAPE, scored.name])
    vits = table.rows[table.rows["family"] == "vit"].dropna(subset=known)
    if len(varying(vits, _SHAPE)) < 2 or varying(vits, ["model"]) or not {"images_seen", "train_flops"} <= set(vits):
        return pd.DataFrame()
    for key in varying(vits, list(CHOICES)):
        # Other design choices stay at the value that most shapes were run with.
        vits = vits[vits[key] == vits.drop_duplicates([key, *varying(vits, _SHAPE)])[key].mode()[0]]
    vits = vits[vits["images_seen"] == vits["images_seen"].mode().max()]
    candidates = find_candidates(table.with_rows(vits), scored, ["train_flops"]).with_most_data()
    keys = varying(vits, _SHAPE)
    if len(keys) < 2:
        return pd.DataFrame()
    best = candidates.best(*keys)
    differs = best[keys] != best[keys].mode().iloc[0]
    lines = [best[~differs.drop(columns=key).any(axis=1)].assign(changed=key) for key in keys]
    return tidy(pd.concat(lines), candidates, *keys, "changed")


def transfer_groups(table: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Return, for each kind of transfer score that a table has, its columns with the names to show them under."""
    present = [column for column in table if table[column].notna().any()]
    sizes = pd.Series([task["group"] for task in vtab_tasks().values()]).value_counts(sort=False)
    means = {"vtab/mean_of_tasks": "All\n(19)"} | {f"vtab/{g}": f"{g.capitalize()}\n({n})" for g, n in sizes.items()}
    kinds = {"vtab": {column: name for column, name in means.items() if column in present}}
    shots = [column.split("/")[2] for column in present if column.startswith("fewshot/")]
    most = "10shot" if "10shot" in shots else max(shots, key=lambda text: int(text[:-4]), default="")
    for kind, prefix, ending in (
        ("fewshot", "fewshot", [most]),
        ("finetune", "finetune", []),
        ("transfer-1k", "transfer", []),
    ):
        parts = {column: column.split("/") for column in present if column.startswith(f"{prefix}/")}
        tasks = {
            column: part[1] for column, part in parts.items() if part[2:] == ending and not part[1].startswith("suite_")
        }
        kinds[kind] = {
            c: t.removeprefix("shapes-") + "*" if SUITE.get(t) == "synthetic" else t for c, t in tasks.items()
        }
    return {kind: columns for kind, columns in kinds.items() if columns}


def transfer_points(table: AnyTable, kind: str = "fewshot") -> pd.DataFrame:
    """Return the `fewshot`, `finetune`, `vtab` or `transfer-1k` scores of each family's best pre-trained model."""
    table = as_table(table)
    kinds = transfer_groups(table.rows)
    if kind not in kinds:
        raise InputError(f"the table has no {kind} scores. Take them with `scaling transfer`.")
    columns = kinds[kind]
    scored, parts = table.with_rows(table.rows.dropna(subset=list(columns))), []
    for column, name in columns.items() if len(scored.rows) else ():
        candidates = find_candidates(scored, Metric.of(scored, column))
        parts.append(tidy(candidates.best("family").assign(group=name), candidates, "group"))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
