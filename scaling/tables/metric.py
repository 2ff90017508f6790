"""The score that runs are compared on."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from scaling.errors import InputError, listed
from scaling.study.tasks import SCORE_PREFIXES
from scaling.tables.columns import metric_kind
from scaling.tables.table import Table


@dataclass(frozen=True)
class Metric:
    """The column to report, and the one to choose between runs on."""

    name: str
    chosen_on: str

    @classmethod
    def of(cls, table: Table, name: str | None = None) -> "Metric":
        """Find a metric, by default the test accuracy, and its counterpart on validation data."""
        if table.rows.empty:
            raise InputError("the table has no finished runs. Run the sweep first, or export it again.")
        present = [column for column in table.rows if table.rows[column].notna().any()]
        if name is None:
            usual = ("test/accuracy", "val/accuracy", "imagenet", *(c for c in present if metric_kind(c) == "accuracy"))
            name = next((column for column in usual if column in present), None)
            if name is None:
                raise InputError(f"the table has no accuracy column. Pass --metric with {listed(present[:30])}.")
        name = table.column(name)
        reported = table.numbers(name).notna()
        counterparts = [re.sub("test", "val", name, flags=re.I)] if "test" in name.lower() else []
        if counterparts or name.startswith(SCORE_PREFIXES):
            counterparts.append("val/loss" if metric_kind(name) == "loss" else "val/accuracy")
        complete = (
            column for column in counterparts if column in present and table.rows[column][reported].notna().any()
        )
        return cls(name, next(complete, name))

    @property
    def kind(self) -> str:
        return metric_kind(self.name)

    @property
    def sign(self) -> int:
        """+1 where more is better, and -1 where less is."""
        return -1 if self.kind == "loss" else 1

    def to_log_error(self, values: Any) -> np.ndarray:
        """Map scores to the log of their error, in which a power law in cost is a straight line. Lower is better."""
        values = np.asarray(values, dtype=float)
        if self.kind == "score":
            return -values
        return np.log(np.maximum(1 - values if self.kind == "accuracy" else values, 1e-9))

    def from_log_error(self, log_errors: Any) -> np.ndarray:
        log_errors = np.asarray(log_errors, dtype=float)
        if self.kind == "score":
            return -log_errors
        return 1 - np.exp(log_errors) if self.kind == "accuracy" else np.exp(log_errors)
