"""Finding columns in a results table, and what its metrics mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, shown, suggestion
from scaling.study.tasks import SCORE_PREFIXES
from scaling.study.units import format_count, format_flops, parse_count

COSTS = {"flops": "train_flops", "seconds": "train_seconds", "images": "images_seen"}
UNITS = {
    "train_flops": "FLOPs",
    "train_seconds": "seconds",
    "images_seen": "images seen",
    "subset_size": "training images",
}
# Runs that differ in one of these answer different questions, and are never averaged or ranked together.
CONDITIONS = ("data", "origin", "data_fingerprint", "stage", "image_size")
PAPER_METRICS = ("imagenet", "imagenet_real", "cifar10", "cifar100", "pets", "flowers", "average5")

_TRANSFORMER_KEYS = ("patch_size", "heads", "mlp_size", "positions")
_LOSS = re.compile(r"(^|_)(loss|error|err|nll|perplexity)(_|$)")
_ACCURACY = re.compile(r"(^|_)(accuracy|acc|top)_?[15]?(_|$)")


def simplified(name: object) -> str:
    """Return a column's name without letter case and punctuation: `Val Accuracy` and `val/accuracy` are one."""
    return re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")


def metric_kind(name: str) -> Literal["accuracy", "loss", "score"]:
    """Tell from its name whether a metric is a fraction to raise, an amount to lower, or some other score."""
    simple = simplified(name)
    if name.startswith(SCORE_PREFIXES):
        return "score" if name.startswith("attention/") or name.endswith(("/flops", "/lr")) else "accuracy"
    if _LOSS.search(simple):
        return "loss"
    return "accuracy" if _ACCURACY.search(simple) or simple in PAPER_METRICS else "score"


def with_unit(value: float, column: str) -> str:
    """Write a cost, or an amount of data, with its unit."""
    return f"{format_flops(value) if column == 'train_flops' else format_count(value)} {UNITS[column]}"


def find_column(table: pd.DataFrame, name: str) -> str:
    """Return the table's own spelling of a column's name."""
    renamed = {simplified(old): new for old, new in table.attrs.get("renamed", {}).items() if new in table}
    known = renamed | {simplified(column): column for column in table}
    if name not in table and simplified(name) not in known:
        raise InputError(
            f"the table has no column {shown(name)}. {suggestion(name, map(str, table.columns[:60]))} "
            f"If it goes by another name, pass --column {name}=THAT_NAME."
        )
    return name if name in table else known[simplified(name)]


def numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """Return a column as floats, with NaN where a cell is empty or infinite."""
    values = pd.to_numeric(table[column], errors="coerce").astype(float)
    if len(text := table[column][values.isna() & table[column].notna()]):
        cause = table.attrs.get("not_numbers", {}).get(column) or f"{column} holds {shown(text.iloc[0])}, not a number."
        raise InputError(f"{cause} Correct the cell, or empty it.")
    return values.where(np.isfinite(values))


def select(table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """Return the rows in which each named column has the given value.

    A ResNet has no patches, so it stays beside the transformers of any patch size, as it does in a sweep.
    """
    for name, wanted in where.items():
        values = table[find_column(table, name)]
        if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
            keep = np.isclose(values.astype(float), float(parse_count(wanted)), rtol=1e-9, atol=0)
        else:
            exact = values.astype(str) == str(wanted)
            keep = exact if exact.any() else values.astype(str).str.lower() == str(wanted).lower()
        if not keep.any():
            raise InputError(f"no run has {name}={wanted}. Use {listed(values.dropna().unique()[:12])}.")
        if values.name in _TRANSFORMER_KEYS and "family" in table:
            keep = keep | (values.isna() & (table["family"] == "resnet"))
        table = table[keep]
    return table


def varying(table: pd.DataFrame, columns: tuple[str, ...] | list[str]) -> list[str]:
    """Return those of some columns that the table has, with more than one value."""
    return [column for column in columns if column in table and table[column].nunique(dropna=False) > 1]


def varying_conditions(table: pd.DataFrame) -> list[str]:
    """Return the conditions that tell a table's runs apart, leaving out any that the earlier ones imply."""
    found: list[str] = []
    for column in varying(table, CONDITIONS):
        if not found or table.groupby(found, dropna=False)[column].nunique(dropna=False).max() > 1:
            found.append(column)
    return found


@dataclass(frozen=True)
class Metric:
    """The column to report, and the one to choose between runs on."""

    name: str
    chosen_on: str

    @classmethod
    def of(cls, table: pd.DataFrame, name: str | None = None) -> "Metric":
        """Find a metric, by default the test accuracy, and its counterpart on validation data."""
        if table.empty:
            raise InputError("the table has no finished runs. Run the sweep first, or export it again.")
        present = [column for column in table if table[column].notna().any()]
        if name is None:
            usual = ("test/accuracy", "val/accuracy", "imagenet", *(c for c in present if metric_kind(c) == "accuracy"))
            name = next((column for column in usual if column in present), None)
            if name is None:
                raise InputError(f"the table has no accuracy column. Pass --metric with {listed(present[:30])}.")
        name = find_column(table, name)
        reported = numbers(table, name).notna()
        counterparts = [re.sub("test", "val", name, flags=re.I)] if "test" in name.lower() else []
        if counterparts or name.startswith(SCORE_PREFIXES):
            counterparts.append("val/loss" if metric_kind(name) == "loss" else "val/accuracy")
        complete = (column for column in counterparts if column in present and table[column][reported].notna().any())
        return cls(name, next(complete, name))

    @property
    def kind(self) -> str:
        return metric_kind(self.name)

    @property
    def sign(self) -> int:
        """+1 where more is better, and -1 where less is."""
        return -1 if self.kind == "loss" else 1

    def to_log_error(self, values: Any) -> np.ndarray:
        """Map scores to a scale that rises with quality, and on which a power law in cost is a straight line."""
        values = np.asarray(values, dtype=float)
        if self.kind == "score":
            return values
        return -np.log(np.maximum(1 - values if self.kind == "accuracy" else values, 1e-9))

    def from_log_error(self, levels: Any) -> np.ndarray:
        levels = np.asarray(levels, dtype=float)
        if self.kind == "score":
            return levels
        return 1 - np.exp(-levels) if self.kind == "accuracy" else np.exp(-levels)
