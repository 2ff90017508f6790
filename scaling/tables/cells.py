"""Cells as spreadsheets write them: decimal commas, grouped thousands, percent signs, formulas."""

import re
from collections.abc import Iterable
from typing import Literal

from scaling.errors import InputError, shown

Mark = Literal[".", ","]

MISSING = frozenset({"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "#div/0!", "#value!"})
_SUFFIXES = {"": 1.0, "%": 0.01, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
_TOO_LONG_FOR_A_NUMBER = 60


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    """Match a number whose digits are grouped as in 1,234,567, as in India's 12,34,567, or not at all."""
    in_thousands = rf"[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+"
    in_lakhs = rf"[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}"
    whole = rf"(?:{in_thousands}|{in_lakhs}|\d+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"(?P<number>[+-]?(?:{digits}(?:e[+-]?\d+)?|inf(?:inity)?)) ?(?P<suffix>[%kmbgt]?)")


_PATTERNS: dict[Mark, re.Pattern[str]] = {".": _pattern(".", ","), ",": _pattern(",", ".")}
# The typographic minus, and the spaces that do not break.
_TIDY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guarded(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def read_number(text: str, mark: Mark, suffixes: bool) -> float | None:
    """Return a cell's value under one decimal mark, or None. With `suffixes`, 86M is a number too."""
    match = _PATTERNS[mark].fullmatch(text.translate(_TIDY).lower()) if len(text) < _TOO_LONG_FOR_A_NUMBER else None
    if not match or (match["suffix"].isalpha() and not suffixes):
        return None
    grouping = "," if mark == "." else "."
    digits = re.sub(rf"[ '\u2019{grouping}]", "", match["number"]).replace(",", ".")
    return float(digits) / 100 if match["suffix"] == "%" else float(digits) * _SUFFIXES[match["suffix"]]


class Readings:
    """The distinct cells of one column, read under both decimal marks."""

    def __init__(self, cells: Iterable[str], suffixes: bool) -> None:
        self.values: dict[Mark, dict[str, float]] = {".": {}, ",": {}}
        # The first cell that is a number under neither mark. Reading stops there.
        self.not_number: str | None = None
        # For each mark, a cell that only it can read.
        self.proof: dict[Mark, str] = {}
        # A cell that the two marks read differently, like 1,234.
        self.ambiguous: str | None = None
        for cell in cells:
            read = {mark: value for mark in self.values if (value := read_number(cell, mark, suffixes)) is not None}
            if not read:
                self.not_number = cell
                return
            for mark, value in read.items():
                self.values[mark][cell] = value
            if len(read) == 1:
                self.proof.setdefault(next(iter(read)), cell)
            elif read["."] != read[","]:
                self.ambiguous = self.ambiguous or cell

    def mark(self, marks_of_other_columns: set[Mark], delimiter: str) -> Mark:
        """Infer the decimal mark from this column, then from the file's other columns, then from the delimiter."""
        if len(self.proof) == 2:
            raise InputError(
                f"{shown(self.proof['.'])} has a decimal point and {shown(self.proof[','])} a decimal comma. "
                "Write both the same way."
            )
        evidence = set(self.proof) or marks_of_other_columns
        if len(evidence) == 1:
            return next(iter(evidence))
        # A file that is split by commas is unlikely to have decimal commas, so 1.234 in it is a decimal.
        if self.ambiguous is None or (delimiter == "," and "," not in self.ambiguous):
            return "."
        raise InputError(
            f"{shown(self.ambiguous)} could be a decimal or have its thousands grouped. "
            "Save the numbers without grouping, or pass --decimal with the file's decimal mark."
        )
