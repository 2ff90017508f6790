"""Text for a person: what the commands print, and what their results print as in Python."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# Control characters other than tab and newline, the marks that reorder or break a line, and lone surrogates.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Replace the characters that a terminal would take as commands. Text with a user's names in it may have some."""
    return _CONTROL.sub("?", text)


def one_line(text: object) -> str:
    """Return harmless text in which a user's name cannot start a line of its own."""
    return harmless(re.sub(r"[\t\r\n]+", " ", str(text)))


def aligned(rows: Sequence[Mapping[str, object]]) -> str:
    """Return columns that are never wrapped or cut, so that they can be searched and piped."""
    if not rows:
        return ""
    header = [one_line(name) for name in rows[0]]
    body = [["-" if cell is None else one_line(cell) for cell in row.values()] for row in rows]
    lines = [header, *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def evenly(count: int, most: int) -> slice:
    """Return a slice that keeps at most `most` of `count` items, evenly spaced and ending with the last."""
    step = max(1, math.ceil(count / most))
    return slice((count - 1) % step, None, step)


def under_headings(sections: Mapping[str, Sequence[str]]) -> str:
    """Return each heading with its lines indented below it, and a blank line between sections."""
    return "\n\n".join("\n  ".join([heading, *lines]) for heading, lines in sections.items())


def _paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines if line)


def as_html(above: Sequence[str], table: "pd.DataFrame", below: Sequence[str]) -> str:
    """Return a table between some paragraphs, for a notebook."""
    table_html = table.to_html(index=False, na_rep="", float_format="{:.4g}".format)
    return _paragraphs(above) + table_html + _paragraphs(below)


class Printable:
    """A result that `print` and the prompt show as its command prints it."""

    def summary(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return harmless(self.summary())
