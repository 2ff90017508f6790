"""Reading the label tables of a source: which to use, and what each says about each image."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import PurePosixPath
from typing import NamedTuple

from scaling.data.options import DataOptions, is_none, option
from scaling.data.readers.image_finder import ImageFinder, as_path, preferred
from scaling.data.readers.label_cells import MINUS_ONE, parse_labels
from scaling.data.readers.label_sources import is_predictions, label_column_and_source, rows_to_use
from scaling.data.readers.names import split_in, split_named, words
from scaling.data.readers.split_columns import check_meanings, column_and_meanings
from scaling.data.readers.table_roles import Columns, Roles, is_label_name, is_yes, label_columns
from scaling.data.readers.table_text import TABLE_SUFFIXES, TableText, place_among, read_table_text
from scaling.data.transforms.images import SUFFIXES
from scaling.delimited import Line, Malformed, NotText
from scaling.errors import InputError, listed, located, shown, suggestion

_VTAB_LISTS = ("train800", "val200")
# More than this in one folder are notes on single images, as YOLO's are.
_MOST_TABLES = 60
_NO_TABLES = {"submission", "readme", "license", "licence", "classes"}
_TRAINVAL = re.compile("train_?val", re.I)


class Entry(NamedTuple):
    """One row. `labels` is None where the table has no label column, and `rank` is as in `TableText`."""

    path: str
    labels: tuple[str, ...] | None
    split: str | None
    groups: tuple[str, ...]
    line: int
    rank: int = 0


@dataclass
class LabelTable:
    """What one table says about the images.

    `is_list` is set if its paths start at the source, and it is named like train.txt or was given as the data.
    `classes` are the names of one-hot columns, `names` maps numeric labels to words, and `missing` images were not
    found.
    """

    path: str
    split: str | None
    length: int
    is_list: bool
    entries: list[Entry] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    label_column: str = ""
    split_column: str = ""
    group_columns: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def has_labels(self) -> bool:
        return self.entries[0].labels is not None


def _may_hold_labels(path: PurePosixPath) -> bool:
    is_document = path.suffix.lower() == ".txt" and not _NO_TABLES.isdisjoint(words(path.stem))
    return not (is_document or "submission" in path.name.lower() or is_predictions(path.stem))


def table_files(others: Iterable[str]) -> list[str]:
    """Return the files that may be label tables."""
    paths = [path for path in others if path.lower().endswith(TABLE_SUFFIXES)]
    in_folder = Counter(path.rpartition("/")[0] for path in paths)
    return [
        path
        for path in paths
        if _may_hold_labels(PurePosixPath(path))
        if in_folder[path.rpartition("/")[0]] <= _MOST_TABLES or split_in(PurePosixPath(path).stem)[0]
    ]


def _is_named_for_its_split(path: str) -> bool:
    name = PurePosixPath(path)
    return name.stem in _VTAB_LISTS or (bool(split_named(name.stem)) and name.suffix != ".json")


def _reading_order(path: str) -> tuple[bool, bool]:
    return PurePosixPath(path).stem not in _VTAB_LISTS, not _is_named_for_its_split(path)


def _is_superseded(path: str, tables: list[LabelTable], paths: list[str]) -> bool:
    """Tell whether one of `paths` adds nothing to the `tables` read so far, as `train_extra.txt` after `train.txt`."""
    name = PurePosixPath(path)
    split = split_in(name.stem)[0]
    siblings = [t for t in tables if _is_named_for_its_split(t.path) and PurePosixPath(t.path).parent == name.parent]
    labelled = [table for table in siblings if table.has_labels]
    if any(table.split == split for table in siblings) and (labelled or "label" not in path.lower()):
        return True
    # Beside a list of train and one of val, a list of both says nothing more.
    if _TRAINVAL.search(path) and all(_TRAINVAL.sub(part, path) in paths for part in ("train", "val")):
        return True
    return not split and any(table.is_list and table.split == "train" for table in labelled)


def _labels(columns: Columns, roles: Roles, table: LabelTable, separator: str | None) -> list[tuple[str, ...]]:
    cells = [columns.cells(place) for place in roles.labels]
    names = [columns.names[place] for place in roles.labels]
    distinct = {cell for column in cells for cell in column}
    minus_ones = sum(cell in MINUS_ONE for column in cells for cell in column)
    if roles.hot:
        names = names if columns.table.has_header else list(map(str, range(len(names))))
        table.classes = [name for name, column in zip(names, cells, strict=True) if any(map(is_yes, column))]
        # Where there is only 1 and -1, as in CelebA, -1 is plainly no.
        if minus_ones and not all(is_yes(cell) or cell in MINUS_ONE for cell in distinct):
            table.notes.append(
                f"{minus_ones:,} cells of {table.path} are -1, which often means uncertain, and count as no. To count "
                "them as yes, write 1"
            )
        return [
            tuple(name for name, cell in zip(names, row, strict=True) if is_yes(cell))
            for row in zip(*cells, strict=True)
        ]
    parsed = parse_labels(distinct, names[0], separator)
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
    """Reads a source's label tables. `folders` maps each image in a class folder to that folder's name."""

    def __init__(self, finder: ImageFinder, folders: dict[str, str], options: DataOptions) -> None:
        self.finder = finder
        self.folders = folders
        label_column, self._source = label_column_and_source(options.label_column)
        self.options = replace(options, label_column=label_column)
        self._columns: dict[str, None] = {}
        self._split_cells: set[str] = set()

    def _text(self, path: str, folder: str, split: str | None) -> TableText | None:
        """Read a table whose cells name images, or else one whose cells name folders of them."""
        finder = self.finder
        read = partial(read_table_text, path, finder.files.text(path), image_column=self.options.image_column)
        # A table that is given alone may lie in a huge folder, which is listed only if its paths lead nowhere.
        if not finder.files.is_listed and (table := read(lambda cell: bool(finder.directly(cell, folder)))):
            return table

        def is_image(cell: str) -> bool:
            images = finder.search(cell, folder, split)
            return len(images) == 1 or (bool(images) and not cell.isdecimal())

        if (table := read(is_image)) and not self._counts_something_else(table, split):
            return table
        return self._by_folder(read(lambda cell: bool(finder.inside(cell))))

    def _counts_something_else(self, table: TableText, split: str | None) -> bool:
        """Tell whether a table's numbers only happen to match image names, as in a short table of class ids."""
        numbered = all(row.cell(table.image).isdecimal() for row in table.rows[:50] if table.image < len(row.cells))
        few = len(table.rows) < self.finder.files.top.count / 5
        about_classes = is_label_name(table.names[table.image])
        return numbered and (about_classes or (few and not split and not self.options.label_file))

    def _by_folder(self, table: TableText | None) -> TableText | None:
        """Turn a table that labels whole folders into one of their images."""
        if table is None or is_label_name(table.names[table.image]):
            return None
        folders = [as_path(row.cell(table.image)) for row in table.rows]
        labelled = any(map(is_label_name, table.names)) or self.options.label_column or self.options.label_file
        if not labelled and not folders[0].endswith("/"):
            return None
        rows = [
            Line(row.number, [*row.cells[: table.image], path, *row.cells[table.image + 1 :]])
            for row, folder in zip(table.rows, folders, strict=True)
            for path in self.finder.inside(folder)
        ]
        return replace(table, rows=rows, ranks=list(range(len(rows))), length=len(rows))

    def _image(self, cell: str, folder: str, split: str | None, row: Line) -> str:
        """Return the image that a row's cell names, or "" if there is none."""
        if not cell or not self.finder.files.is_listed:
            return self.finder.directly(cell, folder) or ""
        paths = self.finder.search(cell, folder, split)
        if len(paths) > 1:
            # Another cell of its row, such as its class or its split, may be its folder.
            paths = preferred(paths, lambda path: set(row.cells) & set(path.split("/")[:-1]))
        if len(paths) > 1:
            raise InputError(
                f"line {row.number}: {shown(cell)} could be {listed(paths[:4])}. Write the folder in front of it, name "
                "the table for its split, as in train_labels.csv, or keep one of the images."
            )
        return paths[0] if paths else ""

    def _read(self, path: str, alone: bool) -> LabelTable | None:
        name = PurePosixPath(path)
        folder = path.removesuffix(name.name)
        split = split_in(name.stem)[0] or self.finder.split(path)
        try:
            text = self._text(path, folder, split)
        except (NotText, Malformed) as error:
            # A broken file of notes is no reason to stop, and a broken table of labels is.
            if name.suffix.lower() in (".json", ".txt") and not (alone or split or "label" in path.lower()):
                return None
            raise InputError(f"{error} If it holds no labels, pass {option('label_file', 'none')}.") from None
        if not text:
            return None
        cells = [as_path(row.cell(text.image)) for row in text.rows]
        images = [self._image(cell, folder, split, row) for cell, row in zip(cells, text.rows, strict=True)]
        kept = [at for at, image in enumerate(images) if image]
        if not kept:
            return None
        named_as_a_list = alone or (not folder and (name.stem in _VTAB_LISTS or bool(split_named(name.stem))))
        is_list = named_as_a_list and all(images[at] == cells[at] for at in kept[:20])
        table = LabelTable(path, None if alone else split, text.length, is_list)
        table.missing = [
            cell
            for cell, image in zip(cells, images, strict=True)
            if not image and (cell.lower().endswith(SUFFIXES) or re.search(r"\d", cell))
        ]
        text = replace(text, rows=[text.rows[at] for at in kept], ranks=[text.ranks[at] for at in kept])
        self._fill(table, text, [images[at] for at in kept])
        return table

    def _fill(self, table: LabelTable, text: TableText, images: list[str]) -> None:
        """Give a table an entry for each row of `text`, all of which name one of the `images`."""
        columns = Columns(text, [self.folders.get(image) for image in images], set(self.folders.values()))
        roles = columns.roles(self.options)
        self._columns |= dict.fromkeys(text.names)
        if (place := text.place_of(column_and_meanings(self.options.split_column)[0])) is not None:
            self._split_cells.update(columns.cells(place))
        labels = _labels(columns, roles, table, self.options.label_separator) if roles.labels else []
        groups = list(zip(*map(columns.cells, roles.groups), strict=True))
        for at, image in enumerate(images):
            split = roles.splits[at] if roles.splits else None
            row_labels = labels[at] if labels else None
            if roles.splits and not split:
                # An empty cell in a column of splits leaves its image out.
                row_labels = ()
            row_groups = groups[at] if groups else ()
            table.entries.append(Entry(image, row_labels, split, row_groups, text.rows[at].number, text.ranks[at]))
        table.split_column = roles.split_column
        table.group_columns = tuple(text.names[place] for place in roles.groups)
        if not labels:
            return
        is_used, note = rows_to_use(columns, roles, images, labels, self._source)
        if is_used:
            table.entries = list(compress(table.entries, is_used))
        if note:
            table.notes.append(f"in {table.path}, {note}")
        if text.has_header and roles.hot:
            table.label_column = "multi-hot columns" if max(map(len, labels)) > 1 else "one-hot columns"
        elif text.has_header:
            table.label_column = "column " + ", ".join(text.names[place] for place in roles.labels)

    def _check_options(self) -> None:
        """A column that an option names must be in some table, though not in each."""
        options = self.options
        known = list(self._columns)
        split_column, meanings = column_and_meanings(options.split_column)
        wanted: list[tuple[str, str | None]] = [
            ("label_column", name) for name in label_columns(options.label_column or "", known)
        ]
        wanted += [
            ("label_column", self._source.column if self._source else None),
            ("image_column", options.image_column),
            ("split_column", None if is_none(split_column) else split_column),
            ("group_column", None if is_none(options.group_column) else options.group_column),
        ]
        for key, name in wanted:
            if name and place_among(known, name) is None:
                raise InputError(f"{key}: no table has a column {shown(name)}. {suggestion(name, known[:40])}")
        check_meanings(split_column or "", self._split_cells, meanings)

    def read(self, paths: list[str], alone: bool = False) -> list[LabelTable]:
        """Read the files at `paths`, and return the tables among them that name images."""
        tables: list[LabelTable] = []
        for path in sorted(paths, key=_reading_order):
            with located(path):
                if not _is_superseded(path, tables, paths) and (table := self._read(path, alone)):
                    tables.append(table)
        if tables:
            self._check_options()
        return tables
