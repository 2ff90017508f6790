"""Image files in a folder or a zip: label them, number their classes, and cut each split into parts."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

from scaling.data.options import DataOptions
from scaling.data.readers.assignment import Row
from scaling.data.readers.class_names import (
    NUMBER,
    class_number,
    composed,
    number_labels,
    read_class_names,
    sorted_classes,
)
from scaling.data.readers.explanations import (
    doubts_about_splits,
    note_left_out,
    origin_of_labels,
    origin_of_splits,
    refuse_unusable,
)
from scaling.data.readers.file_tree import FileTree
from scaling.data.readers.folders import Place
from scaling.data.readers.labelling import Labelling, label_by_one_table, label_tree
from scaling.data.readers.listing import Listing, Part, Sample, in_parts
from scaling.data.readers.names import SPLITS

# These three say where a source is cut into parts, so its fingerprint depends on them.
_CLASS_PARTS = 256
_LIST_PARTS = 64
_LINES_PER_PART = 4096


class _Classes(NamedTuple):
    """Class `names` (None if they are just numbers), each label's number, and the classes.txt `file`, if any."""

    names: list[str] | None
    numbers: dict[str, int]
    file: str | None = None


def _first_mentions(labelling: Labelling) -> dict[str, str]:
    """Return each label, with the first row or folder that has it, for a message."""
    first_rows = {label: row for row in reversed(labelling.assignment.rows) for label in row.labels}
    first_folders = {labelling.label_of(place): place.folder.prefix for place in reversed(labelling.class_folders)}
    return {label: row.place for label, row in first_rows.items()} | first_folders


def _stated_classes(labelling: Labelling, training_labels: set[str]) -> list[str]:
    """Return the training folders' names if the tables use no other labels, or else those of any one-hot columns."""
    assignment = labelling.assignment
    folders = {place.label for place in labelling.tree.places if place.label and place.is_training}
    by_tables = any(row.labelled_by_table for row in assignment.rows if row.split == "train")
    are_overruled = by_tables and not assignment.folders_agree
    if folders and not are_overruled and training_labels <= set(map(composed, folders)):
        return sorted_classes(folders)
    return list(dict.fromkeys(name for table in labelling.tables for name in table.classes))


def _classes_from_labels(labelling: Labelling, mentions: dict[str, str], training_labels: set[str]) -> _Classes:
    """Derive the classes from the labels. Numbers take their names from a classes.txt or from another column."""
    tables = labelling.tables
    folders = [*(table.path.removesuffix(PurePosixPath(table.path).name) for table in tables), ""]
    file = next(filter(labelling.files.has, (f"{folder}classes.txt" for folder in folders)), None)
    names_in_file = read_class_names(labelling.files, file) if file else {}
    has_list = any(table.is_list for table in tables)
    names, numbers = number_labels(mentions, training_labels, names_in_file, as_they_are=has_list)
    words = {numbers[label]: name for table in tables for label, name in table.names.items() if label in numbers}
    if not file and len(set(words.values())) == len(set(numbers.values())):
        names = [words.get(number, str(number)) for number in range(max(words, default=-1) + 1)]
    return _Classes(names, numbers, file)


def _classes(labelling: Labelling) -> _Classes:
    mentions = _first_mentions(labelling)
    training_labels = {label for row in labelling.assignment.rows if row.split == "train" for label in row.labels}
    names = _stated_classes(labelling, training_labels)
    if not names:
        return _classes_from_labels(labelling, mentions, training_labels)
    # A table may write the folder 00012 as 12.
    spellings = {str(int(float(name))): number for number, name in enumerate(names) if NUMBER.fullmatch(name)}
    spellings |= {composed(name): number for number, name in enumerate(names)}
    return _Classes(names, {label: class_number(spellings, label, place) for label, place in mentions.items()})


def _folder_samples(files: FileTree, classes: list[tuple[Place, int]]) -> Iterator[Sample]:
    return (files.sample(path, (label,)) for place, label in classes for path in place.folder.paths())


def _row_samples(files: FileTree, numbers: dict[str, int], rows: list[Row]) -> Iterator[Sample]:
    for row in rows:
        yield files.sample(row.path, tuple(numbers[label] for label in row.labels))._replace(groups=row.groups)


def _row_parts(files: FileTree, rows: list[Row], numbers: dict[str, int]) -> list[Part]:
    """Cut rows into parts: in the order of their list if all come from one, or else sorted by path."""
    read = partial(_row_samples, files, numbers)
    table = rows[0].table
    if not (table and table.is_list and all(row.table is table for row in rows)):
        return in_parts(read, sorted(rows, key=lambda row: row.path.split("/")))
    step = max(_LINES_PER_PART, math.ceil(table.length / _LIST_PARTS))
    pieces: list[list[Row]] = [[] for _ in range(0, table.length, step)]
    for row in sorted(rows, key=lambda row: row.rank):
        pieces[min(row.rank // step, len(pieces) - 1)].append(row)
    return [partial(read, piece) for piece in pieces]


def _parts(labelling: Labelling, split: str, numbers: dict[str, int]) -> list[Part]:
    folders = [place for place in labelling.class_folders if (place.split or "train") == split]
    if folders:
        classes = [(place, numbers[labelling.label_of(place)]) for place in folders]
        return in_parts(partial(_folder_samples, labelling.files), classes, math.ceil(len(classes) / _CLASS_PARTS))
    rows = [row for row in labelling.assignment.rows if row.split == split]
    return _row_parts(labelling.files, rows, numbers) if rows else []


def image_listing(files: FileTree, options: DataOptions, only_table: str | None = None) -> Listing:
    """List the images of a tree, or with `only_table` just those that one table in it names."""
    listing = Listing(files.root, group_column=options.group_column)
    if only_table:
        labelling = label_by_one_table(files, only_table, options, listing.notes)
    else:
        labelling = label_tree(files, options, listing.notes)
    refuse_unusable(labelling)

    classes = _classes(labelling)
    listing.classes = classes.names
    listing.parts = {split: parts for split in SPLITS if (parts := _parts(labelling, split, classes.numbers))}
    listing.missing = [(path, "there is no such file") for table in labelling.tables for path in table.missing]

    listing.labels_from = origin_of_labels(labelling)
    if len(labelling.labelled_splits) > 1:
        listing.splits_from = origin_of_splits(labelling)
    elif not options.label_file:
        listing.doubts = doubts_about_splits(labelling)
    note_left_out(labelling, classes.file, listing)
    return listing
