"""Catching costs that are too small to be in our units, such as a model of 16 parameters."""

import shlex

from scaling.errors import InputError
from scaling.tables.columns import UNITS
from scaling.tables.table import Table

# For each cost, a value that even a linear model on 8 x 8 images reaches, and the unit that tables most often use.
_LEAST = {
    "params": (600, "M"),
    "inference_flops": (1200, "G"),
    "train_flops": (1e6, "exaflops"),
    "images_seen": (100, "M"),
    "tokens": (1e4, "B"),
}


def is_in_doubt(table: Table, column: str) -> bool:
    """Tell whether a cost seems to be in thousands, millions or more, though nothing says so."""
    has_unit = table.factors.get(table.sources.get(column, column)) is not None
    if column not in _LEAST or column not in table or has_unit or table.studies:
        return False
    values = table.numbers(column)
    values = values[values > 0]
    least, _ = _LEAST[column]
    # Nothing has 5,720.4 parameters.
    has_fractions = bool((values % 1 != 0).any()) and values.max() < 10 * least
    return bool(values.median() < least) or has_fractions


def refuse_doubtful_unit(table: Table, column: str) -> None:
    if not is_in_doubt(table, column):
        return
    spelling = {ours: theirs for theirs, ours in table.renamed.items()}
    source = table.sources.get(column, column)
    header = spelling.get(source, source)
    values = table.numbers(column)
    _, usual_unit = _LEAST[column]
    mapping = shlex.quote(f"{column}={header}:{usual_unit}")
    raise InputError(
        f"{header} runs from {values.min():g} to {values.max():g}, which is too few {UNITS.get(column, column)}. "
        f"Give its unit, as in --column {mapping}, or :ones if the numbers are meant as they stand."
    )
