"""The parts of a report: sections, and their exhibits, which are figures and tables."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

SPREAD = "A point is a mean over seeds, and its bar runs from the lowest seed to the highest."
_MOST_NAME_CHARACTERS = 40


def file_name(text: str) -> str:
    """Turn any text, such as a setting's key, into a part of the name of an exhibit's files."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower())[:_MOST_NAME_CHARACTERS].strip("-")
    if text.isascii():
        return name
    # Text in another script loses all its letters, so a checksum keeps its files apart from others.
    checksum = zlib.crc32(text.encode(errors="replace"))
    return f"{name}-{checksum:08x}".lstrip("-")


@dataclass(frozen=True)
class Exhibit:
    """A figure and the rows that it is drawn from, or without `draw` a table. `name` is the stem of its files."""

    name: str
    title: str
    caption: str
    rows: pd.DataFrame
    draw: Callable[[pd.DataFrame], Figure] | None = None


@dataclass
class Section:
    """One section of the page. It begins with the rankings in `opening`, and ends with the sentences in `answers`.

    `explorer` is the data for the page's script, and `methods` is a paragraph for a paper.
    """

    title: str
    summary: str
    answers: dict[str, list[str]] = field(default_factory=dict)
    exhibits: list[Exhibit] = field(default_factory=list)
    opening: dict[str, dict[str, Any]] = field(default_factory=dict)
    explorer: dict[str, Any] | None = None
    methods: str = ""
