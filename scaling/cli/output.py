"""Printing results to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def show(text: str) -> None:
    """Print text that may hold a user's names, without letting them steer the terminal."""
    print(_CONTROL.sub("?", text))


def tell(text: str) -> None:
    print(text, file=sys.stderr)


def show_json(content: object) -> None:
    print(json.dumps(content, indent=2))


def show_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print aligned columns that are never wrapped or cut, so that they can be searched and piped."""
    if not rows:
        return
    lines = [list(rows[0]), *(["-" if cell is None else str(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        show("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
