"""Tables as CSV, Markdown and LaTeX, with users' text escaped."""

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
# A LaTeX column with a cell of more characters holds sentences, and is wrapped.
_LONGEST_UNWRAPPED = 28


def to_csv(table: AnyTable) -> str:
    """Write CSV, with an apostrophe before any text that a spreadsheet would run. `read_table` takes it off again."""
    rows = table if isinstance(table, pd.DataFrame) else as_table(table).rows
    text_columns = [column for column in rows if not pd.api.types.is_numeric_dtype(rows[column])]
    safe = rows.assign(**{column: rows[column].map(guarded) for column in text_columns}).rename(columns=guarded)
    return safe.to_csv(index=False, lineterminator="\n")


def _rows(table: pd.DataFrame) -> list[list[str]]:
    return [[one_line(cell) for cell in row] for row in (table.columns, *table.fillna("").to_numpy())]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#~$])", r"\\\1", " ".join(one_line(text).split()))


def to_markdown(table: pd.DataFrame, caption: str) -> str:
    header, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in _rows(table))
    return "\n".join([markdown_text(caption), "", header, "|" + "---|" * len(table.columns), *body, ""])


def _column_kinds(table: pd.DataFrame) -> str:
    """Return the LaTeX column specification: numbers align right, words align left, and long text is wrapped."""
    columns = list(zip(*_rows(table), strict=True))
    is_long = [max(map(len, column[1:]), default=0) > _LONGEST_UNWRAPPED for column in columns]
    # The wrapped columns divide this share of the line between them.
    share = 0.6 if len(columns) <= 4 else 0.3
    kinds = []
    for column, wraps in zip(columns, is_long, strict=True):
        if wraps:
            kinds.append(rf"p{{{share / sum(is_long):.2f}\linewidth}}")
        elif all(re.match(r"-?\d|$", cell) for cell in column[1:]):
            kinds.append("r")
        else:
            kinds.append("l")
    return "".join(kinds)


def latex_text(text: str) -> str:
    return one_line(text).translate(_LATEX)


def to_latex(table: pd.DataFrame, caption: str) -> str:
    """Write a table for the booktabs package."""
    header, *body = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in _rows(table))
    lines = [
        r"\begin{table}",
        r"\centering",
        r"\footnotesize",
        rf"\caption{{{latex_text(caption)}}}",
        rf"\begin{{tabular}}{{{_column_kinds(table)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
        "",
    ]
    return "\n".join(lines)
