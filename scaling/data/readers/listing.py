"""What every reader returns: a source's images in a fixed order, in parts that can be read in parallel.

A source's fingerprint depends on where its parts begin and end, so a reader must never change that.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Every source's fingerprint depends on this.
_FILES_PER_PART = 4096


class Sample(NamedTuple):
    """One image: its `pixels`, its `content`, or else `length` bytes at `offset` in `file`, -1 being all of it.

    `name` is for messages, and `file` is relative to the source. Without labels, or with a `fault`, it is left out.
    Its `path` among the source's images, and its `groups` as (column, value), say which others it belongs with.
    """

    name: str
    labels: tuple[int, ...]
    file: str = ""
    offset: int = 0
    length: int = -1
    content: bytes | None = None
    pixels: np.ndarray | None = None
    fault: str = ""
    path: str = ""
    groups: tuple[tuple[str, str], ...] = ()


Part = Callable[[], Iterable[Sample]]


@dataclass
class Listing:
    """A source's parts by split. Without `classes`, the classes are numbered up to the highest label.

    `labels_from` and `splits_from` complete the phrases "classes from" and "split by". `left_out` counts unused files
    by kind, and `missing` has the name and the cause for each file that a table lists in vain. `doubts` stop a run
    until the user overrules them. `raw_side` is set if the samples are square `pixels`, and `group_column` is the
    user's option.
    """

    root: Path
    parts: dict[str, list[Part]] = field(default_factory=dict)
    classes: list[str] | None = None
    labels_from: str = ""
    splits_from: str = ""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    missing: list[tuple[str, str]] = field(default_factory=list)
    raw_side: int | None = None
    group_column: str | None = None


def in_parts(read: Callable[[Any], Iterable[Sample]], items: Sequence[Any], size: int = _FILES_PER_PART) -> list[Part]:
    return [partial(read, items[start : start + size]) for start in range(0, len(items), size)]
