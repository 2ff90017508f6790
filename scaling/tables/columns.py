"""What the columns of a results table mean."""

import re
from typing import Literal

import pandas as pd

from scaling.study.tasks import SCORE_PREFIXES
from scaling.study.units import format_count, format_flops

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
