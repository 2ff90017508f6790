"""The parts of a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

SPREAD = "A point is a mean over seeds, and its bar runs from the lowest seed to the highest."


@dataclass(frozen=True)
class Exhibit:
    """A figure and the rows that it is drawn from. An exhibit without `draw` is a table."""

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
