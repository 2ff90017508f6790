"""What a reader of files hands on: a source's images in a fixed order, in parts that can be read side by side."""

import csv
import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from scaling.data.transforms.images import is_hidden
from scaling.errors import InputError, shown

MAX_CLASSES = 1_000_000
MOST_HEADER_LINES = 10
# Up to this many files are looked at one by one on every opening. Beyond it, only their folders or lists are.
WATCHED_FILES = 20_000
_HEADER_NAMES = (
    ("path", "filepath", "imagepath", "file", "filename", "image", "img", "imageid", "id"),
    ("label", "labels", "class", "classes", "classname", "category", "target", "predictionstring"),
)
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")


@dataclass(frozen=True)
class Sample:
    """One image: its `content`, or else `length` bytes at `offset` in `file`, -1 being all of it.

    `name` is for messages, and `file` is relative to the source. Without labels, the sample is left out.
    """

    name: str
    labels: tuple[int, ...]
    file: str = ""
    offset: int = 0
    length: int = -1
    content: bytes | None = None


Part = Callable[[], Iterable[Sample]]


@dataclass
class Listing:
    """A source's parts by split. Without `classes`, they are numbered up to the highest label."""

    parts: dict[str, list[Part]]
    classes: list[str] | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    """A recognised source. `watched` are the paths whose sizes and times show a change, and are cheap to look at."""

    root: Path
    watched: list[Path]
    listing: Callable[[], Listing]


def split_named(name: str) -> str | None:
    return _SPLITS.get(name.lower())


def split_of(path: PurePath) -> str | None:
    """Return the split that a file's name shows, or else its folders' names: `data/validation-00001.parquet` is val."""
    for part in reversed(path.parts):
        found = {split for word in re.findall(r"[a-z]+", part.lower()) if (split := split_named(word))}
        if len(found) == 1:
            return found.pop()
    return None


def by_split(files: list[Path], root: Path, notes: list[str]) -> dict[str, list[Path]]:
    """Sort shard files into splits. Where none is named for one, all are training data."""
    splits: dict[str | None, list[Path]] = {}
    for file in files:
        splits.setdefault(split_of(file.relative_to(root)), []).append(file)
    if set(splits) == {None}:
        return {"train": files}
    if others := splits.pop(None, None):
        notes.append(f"{len(others)} files, such as {others[0].name}, are named for no split and are not used")
    return {str(split): members for split, members in splits.items()}


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Return what a folder visibly holds, sorted, so that nothing depends on the order in which a disk lists it."""
    with os.scandir(folder) as found:
        return sorted((entry for entry in found if not is_hidden(entry.name)), key=lambda entry: entry.name)


def walk(folder: Path, depth: int = 12) -> Iterator[os.DirEntry[str]]:
    """Yield the visible files below a folder, in order."""
    for entry in entries(folder):
        if not entry.is_dir():
            yield entry
        elif depth and not (entry.is_symlink() and folder.resolve().is_relative_to(Path(entry).resolve())):
            yield from walk(Path(entry), depth - 1)


def sorted_classes(names: Iterable[str]) -> list[str]:
    """Sort class names: by value where all are numbers, so that folders 0 to 10 get the labels 0 to 10."""
    names = sorted(set(names))
    return sorted(names, key=int) if all(name.isdecimal() and len(name) < 20 for name in names) else names


def lookalikes(classes: list[str]) -> list[str]:
    """Return the first class names that differ only in letter case, accents' encoding or a closing mark."""
    groups = defaultdict(list)
    for name in classes:
        groups[unicodedata.normalize("NFKC", name).casefold().rstrip(" .,;:\0")].append(name)
    return next((names for names in groups.values() if len(names) > 1), [])


def class_number(numbers: dict[str, int], name: str, place: object) -> int:
    if name not in numbers:
        raise InputError(
            f"{place}: the class {shown(name)} is not among the {len(numbers)} training classes. "
            "Correct its spelling, add it to the training split, or remove it."
        )
    return numbers[name]


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines of a text file that hold something, with their numbers."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            yield from (
                (number, line.strip(" \r\n")) for number, line in enumerate(lines, 1) if line.strip(" \t\r\n,;")
            )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@dataclass(frozen=True)
class Header:
    """The line that names a list's columns, and which of them hold the image and its labels."""

    line: int
    delimiter: str
    image: int
    labels: int

    def cells(self, line: str) -> tuple[str, str]:
        row = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        image, labels = (row[place].strip() if place < len(row) else "" for place in (self.image, self.labels))
        return image, labels


def find_header(path: Path) -> Header | None:
    """Return a header that names both columns. With one, they may come in any order and among others."""
    for number, line in itertools.islice(text_lines(path), MOST_HEADER_LINES):
        for delimiter in ",;\t|":
            names = [re.sub("[^a-z]", "", cell) for cell in line.lower().split(delimiter)]
            image, labels = ([names.index(name) for name in wanted if name in names] for wanted in _HEADER_NAMES)
            if image and labels:
                return Header(number, delimiter, image[0], labels[0])
    return None


def named_classes(root: Path) -> list[str] | None:
    """Return the names in `classes.txt`, one a line in the order of the labels, where a source has that file."""
    return [line.strip() for _, line in text_lines(root / "classes.txt")] if (root / "classes.txt").is_file() else None
