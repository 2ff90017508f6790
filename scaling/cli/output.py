"""Printing results to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from scaling.printing import aligned, harmless

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def show(text: str) -> None:
    print(harmless(text))


def tell(text: str) -> None:
    print(harmless(text), file=sys.stderr)


def show_json(content: object) -> None:
    print(json.dumps(content, indent=2))


def show_result(result: Any, as_json: bool) -> None:
    """Print anything that has `to_dict` and `summary`."""
    if as_json:
        show_json(result.to_dict())
    else:
        show(result.summary())


def show_table(rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        show(aligned(rows))
