"""Keeping the rows that `--where` asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed
from scaling.study.units import parse_count
from scaling.tables.table import Table

_TRANSFORMER_KEYS = ("patch_size", "heads", "mlp_size", "positions")


def select(table: Table, where: Mapping[str, Any]) -> Table:
    """Return the rows in which each named column has the given value.

    A ResNet has no patches, so it stays beside the transformers of any patch size, as it does in a sweep.
    """
    for name, wanted in where.items():
        values = table.rows[table.column(name)]
        if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
            keep = np.isclose(values.astype(float), float(parse_count(wanted)), rtol=1e-9, atol=0)
        else:
            exact = values.astype(str) == str(wanted)
            keep = exact if exact.any() else values.astype(str).str.lower() == str(wanted).lower()
        if not keep.any():
            raise InputError(f"no run has {name}={wanted}. Use {listed(values.dropna().unique()[:12])}.")
        if values.name in _TRANSFORMER_KEYS and "family" in table:
            keep = keep | (values.isna() & (table.rows["family"] == "resnet"))
        table = table.keeping(keep)
    return table
