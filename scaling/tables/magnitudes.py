"""Catching costs that are too small to be in our units, such as a model of 16 parameters."""

import shlex

from scaling.errors import InputError
from scaling.tables.columns import UNITS
from scaling.tables.table import Table

# For each cost, a value that even a linear model on 8 x 8 images reaches.
_LEAST = {"params": 600, "inference_flops": 1200, "train_flops": 1e6, "images_seen": 100, "tokens": 1e4}
_COMMON_UNITS = {"params": "M", "inference_flops": "G", "train_flops": "exaflops", "images_seen": "M", "tokens": "B"}


def is_in_doubt(table: Table, column: str) -> bool:
    """Tell whether a cost seems to be in thousands, millions or more, though nothing says so."""
    has_unit = table.factors.get(table.sources.get(column, column)) is not None
    if column not in _LEAST or column not in table or has_unit or table.studies:
        return False
    values = table.numbers(column)
    values = values[values > 0]
    least = _LEAST[column]
    # Nothing has 5,720.4 parameters, so fractions put values of up to ten times the limit in doubt too.
    has_fractions = bool((values % 1 != 0).any()) and values.max() < 10 * least
    return bool(values.median() < least) or has_fractions


def refuse_doubtful_unit(table: Table, column: str) -> None:
    if not is_in_doubt(table, column):
        return
    headers = {name: header for header, name in table.renamed.items()}
    source = table.sources.get(column, column)
    header = headers.get(source, source)
    values = table.numbers(column)
    mapping = shlex.quote(f"{column}={header}:{_COMMON_UNITS[column]}")
    raise InputError(
        f"{header} runs from {values.min():g} to {values.max():g}, which is too few {UNITS.get(column, column)}. "
        f"Give its unit, as in --column {mapping}, or :ones if the numbers are meant as they stand."
    )
