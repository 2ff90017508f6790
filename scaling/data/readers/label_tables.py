"""Reading the label tables of a source: which to use, and what each says about each image."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import PurePosixPath
from typing import NamedTuple

from scaling.data.options import DataOptions, is_none, option
from scaling.data.readers.image_finder import ImageFinder, as_path
from scaling.data.readers.label_cells import MINUS_ONE, parse_labels
from scaling.data.readers.label_sources import is_predictions, label_column_and_source, rows_to_use
from scaling.data.readers.names import split_in, split_named, words
from scaling.data.readers.split_columns import check_meanings, column_and_meanings
from scaling.data.readers.table_json import NoTable
from scaling.data.readers.table_roles import Columns, Roles, is_label_name, is_yes, label_columns
from scaling.data.readers.table_text import TABLE_SUFFIXES, TableText, place_among, read_table_text
from scaling.data.transforms.images import SUFFIXES
from scaling.errors import InputError, listed, located, shown, suggestion

_VTAB = {"train800": "train", "val200": "val"}
# More than this in one folder are notes on single images, as YOLO's are.
_MOST_TABLES = 60
_NO_TABLES = {"submission", "readme", "license", "licence", "classes"}


class Entry(NamedTuple):
    """One row. `labels` is None where the table has no label column, and `rank` is as in `TableText`."""

    path: str
    labels: tuple[str, ...] | None
    split: str | None
    groups: tuple[str, ...]
    line: int
    rank: int


@dataclass
class LabelTable:
    """`is_list` marks one whose paths start at the source and that is named for just its split, or was given alone.

    `classes` are those of one-hot columns, `names` the words for numbers, and `missing` the rows without an image.
    """

    path: str
    split: str | None
    length: int
    is_list: bool
    entries: list[Entry] = field(default_factory=list)
    missing: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    label_column: str = ""
    split_column: str = ""
    group_columns: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)


def table_files(others: Iterable[str]) -> list[str]:
    """Return the files that may be label tables."""
    found = [path for path in others if path.lower().endswith(TABLE_SUFFIXES)]
    crowds = Counter(path.rpartition("/")[0] for path in found)
    return [
        path
        for path in found
        if _NO_TABLES.isdisjoint(words(PurePosixPath(path).stem)) or PurePosixPath(path).suffix.lower() != ".txt"
        if "submission" not in path.lower().rpartition("/")[2]
        if not is_predictions(PurePosixPath(path).stem)
        if crowds[path.rpartition("/")[0]] <= _MOST_TABLES or split_in(PurePosixPath(path).stem)[0]
    ]


def _labels(columns: Columns, roles: Roles, table: LabelTable, wanted: str | None) -> list[tuple[str, ...]]:
    cells = [columns.cells(place) for place in roles.labels]
    names = [columns.names[place] for place in roles.labels]
    distinct = {cell for column in cells for cell in column}
    minus_ones = sum(cell in MINUS_ONE for column in cells for cell in column)
    if roles.hot:
        names = names if columns.table.has_header else list(map(str, range(len(names))))
        table.classes = [name for name, own in zip(names, cells, strict=True) if any(map(is_yes, own))]
        # Where there is only 1 and -1, as in CelebA, -1 is plainly no.
        if minus_ones and not all(is_yes(cell) or cell in MINUS_ONE for cell in distinct):
            table.notes.append(
                f"{minus_ones:,} cells of {table.path} are -1, which often means uncertain, and count as no. To count "
                "them as yes, write 1"
            )
        return [
            tuple(n for n, cell in zip(names, row, strict=True) if is_yes(cell)) for row in zip(*cells, strict=True)
        ]
    parsed = parse_labels(distinct, names[0], wanted)
    if minus_ones and not any(parsed[cell] for cell in distinct & MINUS_ONE):
        table.notes.append(
            f"{minus_ones:,} cells of {table.path} are -1, which is taken for no label. If it is a class, rename it"
        )
    if roles.names is not None:
        table.names = dict(zip(cells[0], columns.cells(roles.names), strict=True))
    return [
        parsed[row[0]] if len(row) == 1 else sum(map(parsed.__getitem__, row), ()) for row in zip(*cells, strict=True)
    ]


class TableReader:
    """`folders` gives the class folder of each image that has one."""

    def __init__(self, finder: ImageFinder, folders: dict[str, str], options: DataOptions) -> None:
        self.finder = finder
        self.folders = folders
        label_column, self._source = label_column_and_source(options.label_column)
        self.options = replace(options, label_column=label_column)
        self._columns: dict[str, None] = {}
        self._split_cells: set[str] = set()

    def _text(self, path: str, folder: str, split: str | None) -> TableText | None:
        try:
            text = self.finder.files.text(path)
        except UnicodeDecodeError:
            if path.lower().endswith((".txt", ".json")) and not split and "label" not in path.lower():
                return None
            raise InputError(
                f"it is not UTF-8 text. Save it as 'CSV UTF-8', or if it holds no labels, pass "
                f"{option('label_file', 'none')}."
            ) from None
        wanted = self.options.image_column
        # A table that is given alone may lie in a huge folder, which is listed only if its paths lead nowhere.
        if not self.finder.files.is_listed and (
            found := read_table_text(path, text, lambda cell: bool(self.finder.directly(cell, folder)), wanted)
        ):
            return found

        def is_image(cell: str) -> bool:
            found = self.finder.search(cell, folder, split)
            return len(found) == 1 or (bool(found) and not cell.isdecimal())

        if (table := read_table_text(path, text, is_image, wanted)) and not self._counts_something_else(table, split):
            return table
        return self._by_folder(read_table_text(path, text, lambda cell: bool(self.finder.inside(cell)), wanted))

    def _counts_something_else(self, table: TableText, split: str | None) -> bool:
        """Tell a short table of numbers, such as the classes', that only happen to be the names of images."""
        numbered = all(row[table.image].isdecimal() for row in table.rows[:50] if table.image < len(row))
        few = len(table.rows) < self.finder.files.top.count / 5
        about_classes = is_label_name(table.names[table.image])
        return numbered and (about_classes or (few and not split and not self.options.label_file))

    def _by_folder(self, table: TableText | None) -> TableText | None:
        """Turn a table that labels whole folders into one of their images."""
        if table is None or is_label_name(table.names[table.image]):
            return None
        cells = [as_path(row[table.image]) if table.image < len(row) else "" for row in table.rows]
        labelled = any(map(is_label_name, table.names)) or self.options.label_column or self.options.label_file
        if not labelled and not cells[0].endswith("/"):
            return None
        found = [(at, path) for at, cell in enumerate(cells) for path in self.finder.inside(cell)]
        rows = [[*table.rows[at][: table.image], path, *table.rows[at][table.image + 1 :]] for at, path in found]
        lines = [table.lines[at] for at, _ in found]
        return replace(table, rows=rows, lines=lines, ranks=list(range(len(rows))), length=len(rows))

    def _image(self, cell: str, folder: str, split: str | None, line: int, row: list[str]) -> str | None:
        if (path := self.finder.directly(cell, folder)) or not self.finder.files.is_listed:
            return path
        found = self.finder.search(cell, folder, split) if cell else []
        # Another cell of its row, such as its class or its split, may be its folder.
        found = [path for path in found if len(found) > 1 and set(row) & set(path.split("/")[:-1])] or found
        if len(found) > 1:
            raise InputError(
                f"line {line}: {shown(cell)} could be {listed(found[:4])}. Write the folder in front of it, name the "
                "table for its split, as in train_labels.csv, or keep one of the images."
            )
        return found[0] if found else None

    def _read(self, path: str, alone: bool) -> LabelTable | None:
        name = PurePosixPath(path)
        folder, split = path.removesuffix(name.name), split_in(name.stem)[0] or self.finder.split(path)
        try:
            text = self._text(path, folder, split)
        except NoTable:
            # A broken file of notes is no reason to stop, and a broken table of labels is.
            if name.suffix.lower() in (".json", ".txt") and not (alone or split or "label" in path.lower()):
                return None
            raise
        if not text:
            return None
        cells = [as_path(row[text.image]) if text.image < len(row) else "" for row in text.rows]
        rows = zip(cells, text.lines, text.rows, strict=True)
        paths = [self._image(cell, folder, split, line, row) for cell, line, row in rows]
        kept = [at for at, found in enumerate(paths) if found]
        if not kept:
            return None
        plainly = alone or (not folder and (name.stem in _VTAB or bool(split_named(name.stem))))
        is_list = plainly and all(paths[at] == cells[at] for at in kept[:20])
        table = LabelTable(path, None if alone else split, text.length, is_list)
        columns = Columns(text, kept, [self.folders.get(paths[at] or "") for at in kept], set(self.folders.values()))
        roles = columns.roles(self.options)
        self._columns |= dict.fromkeys(text.names)
        if (place := text.place_of(column_and_meanings(self.options.split_column)[0])) is not None:
            self._split_cells.update(columns.cells(place))
        nothing: list[None] = [None] * len(kept)
        labels: Sequence[tuple[str, ...] | None] = nothing
        used = None
        if roles.labels:
            labels = row_labels = _labels(columns, roles, table, self.options.label_separator)
            used, note = rows_to_use(columns, roles, [paths[at] or "" for at in kept], row_labels, self._source)
            table.notes += [f"in {path}, {note}"] if note else []
        group_cells = [columns.cells(place) for place in roles.groups]
        groups = list(zip(*group_cells, strict=True)) or [()] * len(kept)
        for at, own, part, group in zip(kept, labels, roles.splits or nothing, groups, strict=True):
            # An empty cell in a column of splits leaves its image out.
            own = () if roles.splits and not part else own
            table.entries.append(Entry(paths[at] or "", own, part, group, text.lines[at], text.ranks[at]))
        if used:
            table.entries = list(compress(table.entries, used))
        table.missing = [
            Entry(cells[at], (), None, (), text.lines[at], text.ranks[at])
            for at, found in enumerate(paths)
            if not found and (cells[at].lower().endswith(SUFFIXES) or re.search(r"\d", cells[at]))
        ]
        table.split_column = roles.split_column
        table.group_columns = tuple(text.names[place] for place in roles.groups)
        if roles.labels and text.has_header:
            kind = "multi-hot" if any(len(own or ()) > 1 for own in labels) else "one-hot"
            table.label_column = (
                f"{kind} columns" if roles.hot else f"column {', '.join(text.names[p] for p in roles.labels)}"
            )
        return table

    def _check_options(self) -> None:
        """A column that an option names must be in some table, though not in each."""
        options, known = self.options, list(self._columns)
        split_column, meanings = column_and_meanings(options.split_column)
        wanted = [("label_column", name) for name in label_columns(options.label_column or "", known)]
        wanted += [("label_column", self._source.column)] if self._source else []
        wanted += [("image_column", options.image_column or "")]
        wanted += [
            (key, name)
            for key, name in (("split_column", split_column), ("group_column", options.group_column))
            if name and not is_none(name)
        ]
        for key, name in wanted:
            if name and place_among(known, name) is None:
                raise InputError(f"{key}: no table has a column {shown(name)}. {suggestion(name, known[:40])}")
        check_meanings(split_column or "", self._split_cells, meanings)

    def read(self, paths: list[str], alone: bool = False) -> list[LabelTable]:
        """Return those of some files that name images. `train.txt` takes the place of `trainval.txt` and its kin."""

        def rank(path: str) -> int:
            name = PurePosixPath(path)
            return 0 if name.stem in _VTAB else 1 if split_named(name.stem) and name.suffix != ".json" else 2

        tables: list[LabelTable] = []
        for path in sorted(paths, key=rank):
            split, folder = split_in(PurePosixPath(path).stem)[0], PurePosixPath(path).parent
            siblings = [
                table for table in tables if rank(table.path) < 2 and PurePosixPath(table.path).parent == folder
            ]
            settled = [table for table in siblings if table.entries[0].labels is not None]
            if any(table.split == split for table in siblings) and (settled or "label" not in path.lower()):
                continue
            # Beside a list of train and one of val, a list of both says nothing more.
            if re.search("train_?val", path, re.I) and all(
                re.sub("train_?val", part, path, flags=re.I) in paths for part in ("train", "val")
            ):
                continue
            if not split and any(table.is_list and table.split == "train" for table in settled):
                continue
            with located(path):
                tables += filter(None, [self._read(path, alone)])
        if tables:
            self._check_options()
        return tables
