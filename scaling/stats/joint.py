"""What the two axes of a joint law are: a model's size, and the data that it saw or the compute that it took."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.tables.columns import simplified
from scaling.tables.header_units import SOME_FLOPS, cost_in
from scaling.tables.magnitudes import refuse_doubtful_unit
from scaling.tables.table import Table

# A forward and a backward pass over one token, for each parameter (Kaplan et al. 2020).
_FLOPS_PER_PARAMETER = 6
# Training on an image costs about three forward passes.
_FORWARD_PASSES = 3
_DATA_FROM_COMPUTE = "(train_flops / 6 params)"
# The letters of the scaling literature.
_SYMBOLS = {"n": "params", "d": "tokens", "c": "train_flops"}
_DATA_UNITS = {"images_seen": "images seen", "tokens": "tokens", "train_flops": "tokens (FLOPs / 6 N)"}
# These measure the data seen only up to a factor, which the table's FLOPs must give.
_LENGTHS = ("steps", "step", "epochs", "epoch")


@dataclass(frozen=True)
class Joint:
    """A law of `params` and of `other`, which is data or compute."""

    other: str
    size_first: bool

    @property
    def terms(self) -> list[str]:
        """The law's two columns. It is a sum over size and data, so compute is first turned into data."""
        data = _DATA_FROM_COMPUTE if self.other == "train_flops" else self.other
        return ["params", data] if self.size_first else [data, "params"]

    @property
    def data_unit(self) -> str:
        return _DATA_UNITS.get(self.other, self.other)

    def with_data(self, points: pd.DataFrame) -> pd.DataFrame:
        """Add the column of data that `terms` names, where it has to be computed from the FLOPs."""
        if self.other != "train_flops":
            return points
        return points.assign(**{_DATA_FROM_COMPUTE: points["train_flops"] / _FLOPS_PER_PARAMETER / points["params"]})

    def cost_of_an_example(self, points: pd.DataFrame) -> tuple[float, float, str]:
        """Return gamma and ln k, where training on one example takes k N^gamma FLOPs, and what that assumes."""
        if self.other != "train_flops" and _all_positive(points, "train_flops"):
            gamma, log_k = _power_law(points["params"], points["train_flops"] / points[self.other])
            return gamma, log_k, ""
        if self.other == "images_seen" and _all_positive(points, "inference_flops"):
            gamma, log_k = _power_law(points["params"], _FORWARD_PASSES * points["inference_flops"])
            return gamma, log_k, f"Training on an image is taken to cost {_FORWARD_PASSES} times its inference_flops."
        return 1.0, np.log(_FLOPS_PER_PARAMETER), "FLOPs are taken to be 6 x parameters x tokens."


def _all_positive(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and bool((pd.to_numeric(rows[column], errors="coerce") > 0).all())


def _power_law(x: pd.Series, y: pd.Series) -> tuple[float, float]:
    exponent, log_coefficient = np.polyfit(np.log(x.to_numpy(float)), np.log(y.to_numpy(float)), 1)
    return float(exponent), float(log_coefficient)


def _our_name(table: Table, column: str) -> str:
    """Return this package's name for a column, such as `params` for `N`, or else the column's own."""
    copies = [ours for ours, source in table.sources.items() if source == column]
    cost = cost_in(column)
    if cost and cost.column == SOME_FLOPS and copies != ["train_flops"]:
        raise InputError(
            f"{column} could be the FLOPs of training or of one image. Say which, with its unit, as in "
            f"--column 'train_flops={column}:flops'."
        )
    if copies:
        return copies[0]
    meaning = _SYMBOLS.get(simplified(column))
    return meaning if meaning and meaning not in table else column


def joint_axes(table: Table, axes: list[str]) -> tuple[Table, list[str], Joint | None]:
    """Return the table and the axes under our names, with a `Joint` if they can give a compute-optimal size."""
    names = [_our_name(table, column) for column in axes]
    if "params" not in names or len(set(names)) < 2:
        return table, axes, None
    missing = {name: column for name, column in zip(names, axes, strict=True) if name not in table}
    rows = table.rows.assign(**{name: table.rows[column] for name, column in missing.items()})
    named = replace(table, rows=rows, sources={**table.sources, **missing})
    (other,) = set(names) - {"params"}
    if other == "train_flops" and "images_seen" in table and "tokens" not in table:
        raise InputError(
            "the second --x of a joint law must be data and not compute. Pass --x params --x images_seen, and the "
            "FLOPs give the cost of an image."
        )
    has_cost = "train_flops" in table or (other == "images_seen" and "inference_flops" in table)
    # A token costs 6 N FLOPs. An image is many tokens, so the cost of an image or a step has to come from the table.
    gives_flops = other in ("tokens", "train_flops") or (has_cost and other in ("images_seen", *_LENGTHS))
    if not gives_flops:
        return table, axes, None
    for column in names:
        refuse_doubtful_unit(named, column)
    return named, names, Joint(other, size_first=names[0] == "params")
