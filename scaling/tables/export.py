"""Tables as CSV, Markdown and LaTeX, in which users' text stays text."""

import re

import pandas as pd

from scaling.printing import one_line
from scaling.tables.cells import guarded
from scaling.tables.read import AnyTable, as_table

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"}
)


def to_csv(table: AnyTable) -> str:
    """Write CSV, with an apostrophe before any text that a spreadsheet would run. `read_table` takes it off again."""
    rows = table if isinstance(table, pd.DataFrame) else as_table(table).rows
    text = [column for column in rows if not pd.api.types.is_numeric_dtype(rows[column])]
    safe = rows.assign(**{column: rows[column].map(guarded) for column in text}).rename(columns=guarded)
    return safe.to_csv(index=False, lineterminator="\n")


def _rows(table: pd.DataFrame) -> list[list[str]]:
    return [[one_line(cell) for cell in row] for row in (table.columns, *table.fillna("").to_numpy())]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#~$])", r"\\\1", " ".join(one_line(text).split()))


def to_markdown(table: pd.DataFrame, caption: str) -> str:
    header, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in _rows(table))
    return "\n".join([markdown_text(caption), "", header, "|" + "---|" * len(table.columns), *body, ""])


def to_latex(table: pd.DataFrame, caption: str) -> str:
    """Write a table for the booktabs package."""
    header, *body = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in _rows(table))
    lines = [
        *(r"\begin{table}", r"\centering", rf"\caption{{{one_line(caption).translate(_LATEX)}}}"),
        rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""),
    ]
    return "\n".join(lines)
