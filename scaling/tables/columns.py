"""Our columns, which are those of a study's table, and how the name of anyone's column is taken apart."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

from scaling.study.units import format_count, format_flops

# What a run costs to train: the name that a user gives, and its column.
COSTS = {"flops": "train_flops", "seconds": "train_seconds", "images": "images_seen"}
# What a model costs at inference. A budget in one of these limits the model, not the length of its training.
INFERENCE_COSTS = {"params": "params", "inference_flops": "inference_flops", "latency": "latency_seconds"}
ALL_COSTS = COSTS | INFERENCE_COSTS
UNITS = {
    "params": "parameters",
    "inference_flops": "FLOPs an image",
    "latency_seconds": "an image",
    "train_flops": "FLOPs",
    "train_seconds": "seconds",
    "images_seen": "images seen",
    "subset_size": "training images",
}
# How much data a run had: in images, or else as a share or in a unit of the table's own.
AMOUNTS = ("subset_size", "data_amount")
# Runs that differ in one of these answer different questions, and are never averaged or ranked together.
CONDITIONS = ("data", "origin", "data_fingerprint", "stage")
PAPER_METRICS = ("imagenet", "imagenet_real", "cifar10", "cifar100", "pets", "flowers", "average5")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|\d+|[^\W\dA-Za-z_]+")


def simplified(name: object) -> str:
    """Return a column's name without letter case and punctuation: `Val Accuracy` and `val/accuracy` are one."""
    return re.sub(r"[\W_]+", "", str(name).lower())


@lru_cache(maxsize=16384)
def words(name: object) -> tuple[str, ...]:
    """Return the words and numbers in a name: `valLoss`, `val/loss` and `VAL LOSS` have the same two."""
    return tuple(word.lower() for word in _WORD.findall(str(name)[:200]))


def written(value: float, column: str) -> str:
    """Write a cost, or an amount of data, briefly: `86M`, `4e12` or `12 ms`."""
    if column == "latency_seconds":
        return f"{format_count(value)} s" if value >= 1 else f"{format_count(1000 * value)} ms"
    return format_flops(value) if column.endswith("_flops") else format_count(value)


def with_unit(value: float, column: str) -> str:
    return f"{written(value, column)} {UNITS[column]}"


def varying(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Return those of some columns that the table has, with more than one value."""
    return [column for column in columns if column in table and len(table[column].unique()) > 1]
