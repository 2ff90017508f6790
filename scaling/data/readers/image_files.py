"""Image files in a folder or a zip, labelled by their folders or by tables."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from scaling.data.options import DataOptions, is_none, option
from scaling.data.readers.assignment import Assignment, Row, assign
from scaling.data.readers.class_names import (
    NUMBER,
    class_number,
    composed,
    number_labels,
    read_class_names,
    sorted_classes,
)
from scaling.data.readers.file_tree import FileTree
from scaling.data.readers.folders import Place, Tree, read_tree, remove_masks
from scaling.data.readers.image_finder import ImageFinder
from scaling.data.readers.imagenet import is_imagenets, is_in_order, labels_in_order
from scaling.data.readers.label_tables import LabelTable, TableReader, table_files
from scaling.data.readers.listing import Listing, Part, Sample, in_parts
from scaling.data.readers.names import SPLITS, split_in, words
from scaling.errors import InputError, listed, shown

# These three say where a source is cut into parts, so its fingerprint depends on them.
_CLASS_PARTS = 256
_LIST_PARTS = 64
_LINES_PER_PART = 4096
# Nobody expects these to be read as images, so leaving them out needs no note.
_DOCUMENTS = {"", ".txt", ".md", ".pdf", ".html", ".py", ".ipynb"}
_DOCUMENTS |= {".json", ".xml", ".csv", ".db", ".ini", ".yaml", ".yml", ".mat"}


def _names_of(tables: list[LabelTable]) -> str:
    names = list(dict.fromkeys(PurePosixPath(table.path).name for table in tables))
    return listed(names, "and") if len(names) < 4 else f"{names[0]} and {len(names) - 1} other tables"


def _folder_samples(files: FileTree, classes: list[tuple[Place, int]]) -> Iterator[Sample]:
    return (files.sample(path, (label,)) for place, label in classes for path in place.folder.paths())


def _row_samples(files: FileTree, numbers: dict[str, int], rows: list[Row]) -> Iterator[Sample]:
    for row in rows:
        yield files.sample(row.path, tuple(numbers[label] for label in row.labels))._replace(groups=row.groups)


class _Reader:
    """Joins what the folders say of the images (`tree`) with what the label `tables` say. Start at `read`.

    With `only_table`, the user named one table, and the folders around it are not read.
    """

    def __init__(self, files: FileTree, options: DataOptions, only_table: str | None) -> None:
        self.files = files
        self.options = options
        self.only_table = only_table
        self.listing = Listing(files.root, group_column=options.group_column)
        self.others = [] if only_table else files.top.other_paths()
        self.masks = [] if only_table else remove_masks(files.top)
        self.tree = Tree() if only_table else read_tree(files.top, options.class_depth)
        self.tables: list[LabelTable] = []
        self.used_files: set[str] = set()

    def _table_paths(self) -> list[str]:
        wanted = self.options.label_file
        if self.only_table:
            return [self.only_table]
        if not wanted:
            return table_files(self.others)
        if is_none(wanted):
            return []
        patterns = [wanted] if self.files.has(wanted) else wanted.split(",")
        return [path for pattern in patterns for path in self._matching(pattern.strip())]

    def _matching(self, pattern: str) -> list[str]:
        if self.files.has(pattern):
            return [pattern]
        if paths := [path for path in self.others if PurePosixPath(path).match(pattern or ".")]:
            return paths
        known = listed(table_files(self.others)[:8])
        raise InputError(f"label_file: there is no {shown(pattern)}. Give a path from the data's folder: {known}.")

    def _assignment(self) -> Assignment:
        """Read the label tables, and return each image's labels and split as far as they give them."""
        if not (paths := self._table_paths()):
            return Assignment(from_folders={place.label: place.label for place in self.tree.places if place.label})
        below = [(place, place.folder.paths()) for place in (*self.tree.places, *self.tree.beside)]
        splits = {path: place.split for place, images in below if place.split for path in images}
        folders = {path: place.label for place, images in below if place.label for path in images}
        finder = ImageFinder(self.files, splits, self.masks)
        reader = TableReader(finder, folders, self.options)
        self.tables = reader.read([path for path in paths if not is_imagenets(path)], bool(self.only_table))
        for split in ("val", "test"):
            flat = [path for place, images in below if place.split == split and not place.label for path in images]
            in_order = [path for path in paths if is_in_order(path) and split_in(PurePosixPath(path).stem)[0] == split]
            if flat and in_order and all(table.split != split for table in self.tables):
                self.tables.append(labels_in_order(self.files, in_order[-1], split, flat))
        if (self.only_table or self.options.label_file) and not self.tables:
            raise InputError(
                f"no column of {listed(paths)} names an image under {self.files.root}. Give the folder that holds "
                f"both as the data, with {option('label_file', 'PATH')}."
            )
        # One without labels, splits or groups only lists what is there.
        self.tables = [t for t in self.tables if t.has_labels or t.split or t.split_column or t.group_columns]
        assignment = assign(self.tables, folders, finder, bool(self.options.label_file), self.listing.notes)
        if self.only_table and all(row.split != "train" for row in assignment.rows):
            for row in assignment.rows:
                row.split = "train"
        return assignment

    def _named_classes(self) -> dict[int, str]:
        folders = [*(table.path.removesuffix(PurePosixPath(table.path).name) for table in self.tables), ""]
        for path in (f"{folder}classes.txt" for folder in folders):
            if self.files.has(path):
                self.used_files.add(path)
                return read_class_names(self.files, path)
        return {}

    def _numbers(self, assignment: Assignment, places: list[Place]) -> dict[str, int]:
        """Settle the classes, and return each label's number."""
        first_rows = {label: row for row in reversed(assignment.rows) for label in row.labels}
        labels = {label: row.place for label, row in first_rows.items()}
        labels |= {assignment.from_folders[place.label or ""]: place.folder.prefix for place in reversed(places)}
        training = {label for row in assignment.rows if row.split == "train" for label in row.labels}
        in_folders = {place.label or "" for place in self.tree.places if place.label and place.is_training}
        by_tables = any(row.labelled_by_table for row in assignment.rows if row.split == "train")
        if (
            in_folders
            and not (by_tables and not assignment.folders_agree)
            and training <= set(map(composed, in_folders))
        ):
            classes = sorted_classes(in_folders)
        elif not (classes := list(dict.fromkeys(name for table in self.tables for name in table.classes))):
            as_they_are = any(table.is_list for table in self.tables)
            self.listing.classes, numbers = number_labels(labels, training, self._named_classes(), as_they_are)
            worded = {
                numbers[label]: name for table in self.tables for label, name in table.names.items() if label in numbers
            }
            if not self.used_files and len(set(worded.values())) == len(set(numbers.values())):
                self.listing.classes = [worded.get(at, str(at)) for at in range(max(worded, default=-1) + 1)]
            return numbers
        self.listing.classes = classes
        # A table may write the folder 00012 as 12.
        known = {str(int(float(name))): at for at, name in enumerate(classes) if NUMBER.fullmatch(name)}
        known |= {composed(name): at for at, name in enumerate(classes)}
        return {label: class_number(known, label, place) for label, place in labels.items()}

    def _row_parts(self, rows: list[Row], numbers: dict[str, int]) -> list[Part]:
        """Cut a split into parts: in the order of its list if it has one, and else in that of its paths."""
        read = partial(_row_samples, self.files, numbers)
        table = rows[0].table
        if not (table and table.is_list and all(row.table is table for row in rows)):
            return in_parts(read, sorted(rows, key=lambda row: row.path.split("/")))
        step = max(_LINES_PER_PART, math.ceil(table.length / _LIST_PARTS))
        pieces: list[list[Row]] = [[] for _ in range(0, table.length, step)]
        for rank, row in sorted(((row.entry.rank, row) for row in rows if row.entry), key=lambda pair: pair[0]):
            pieces[min(rank // step, len(pieces) - 1)].append(row)
        return [partial(read, piece) for piece in pieces]

    def _refuse_unlabelled(self) -> InputError:
        if self.tree.places and not any(place.is_training for place in self.tree.places):
            held_out = listed(sorted({str(place.split) for place in self.tree.places}), "and")
            return InputError(
                f"it has {held_out} images, but no train folder. Add one, or give the folder that holds the class "
                "folders."
            )
        paths = self._table_paths()
        if self.tables:
            used = [path for path in paths if any(table.path == path for table in self.tables)]
            cause = f"no table ({listed(used[:4])}) has a column of labels"
        elif paths:
            cause = f"no table ({listed(paths[:4])}) names any of them"
        else:
            cause = "have no table of labels"
        if unread := [path for path in self.others if path.lower().endswith((".xlsx", ".xls", ".mat", ".parquet"))]:
            cause += f" ({listed(unread[:3], 'and')} cannot be read as one)"
        return InputError(
            f"the training images lie in no class folders, and {cause}. Sort them into one folder for each class, or "
            "add a labels.csv with the columns path and label."
        )

    def _labels_from(self, assignment: Assignment, places: list[Place]) -> str:
        tables = [table for table in self.tables if table.has_labels]
        if assignment.folders_agree and not assignment.moved:
            used = {row.table.path for row in assignment.rows if row.table}
            tables = [table for table in tables if table.path in used]
        if not tables:
            return "folder names"
        column = next((f"{table.label_column} of " for table in tables if table.label_column), "")
        by_folder = places or any(row.labels and not row.labelled_by_table for row in assignment.rows)
        return ("folder names and " if by_folder else "") + column + _names_of(tables)

    def _splits_from(self, assignment: Assignment) -> str:
        for table in self.tables:
            if table.split_column:
                return f"column {table.split_column} of {table.path}"
        return _names_of([table for table in self.tables if table.split]) if assignment.moved else "folder names"

    def _doubt_unused_split_lists(self) -> None:
        """A split file that could not be used would put the data's test images into training."""
        used = {table.path for table in self.tables}
        unused = [path for path in self.others if path not in used][:10_000]
        names = {path: PurePosixPath(path).stem for path in unused if path.count("/") < 3}
        splits = {split_in(name)[0] for name in names.values()}
        has_both_sides = "train" in splits and ("val" in splits or "test" in splits)
        lists = [
            path
            for path, name in names.items()
            if {"split", "splits"} & set(words(name)) or (has_both_sides and split_in(name)[0])
        ]
        if lists:
            self.listing.doubts.append(
                f"{listed(lists[:3], 'and')} may hold the data's own split, but cannot be matched to the images, "
                "so its test images would be trained on. Write the split as a column of a table with their paths"
            )

    def _count_left_out(self, assignment: Assignment, places: list[Place]) -> None:
        """Note every file that training will not see: other kinds, masks, and images without a label."""
        listing = self.listing
        notes = listing.notes
        used = self.used_files | {table.path for table in self.tables}
        kinds = Counter(PurePosixPath(path).suffix.lower() for path in self.others if path not in used)
        listing.left_out.update({f"{kind or 'other'} files": count for kind, count in kinds.most_common()})
        if unread := [f"{count:,} {kind}" for kind, count in kinds.most_common(8) if kind not in _DOCUMENTS]:
            notes.append(f"{listed(unread, 'and')} files are of no kind that is read, and are left out")
        taken = {row.path for row in assignment.rows}
        if masks := [path for path in self.masks if path not in taken]:
            listing.left_out["masks"] = len(masks)
            notes.append(f"{len(masks):,} images, such as {masks[0]}, are taken for masks and left out")
        unused: dict[str | None, list[str]] = defaultdict(list)
        whole = {id(place) for place in places}
        for place in (*self.tree.places, *self.tree.beside):
            if id(place) not in whole:
                unused[place.split] += [path for path in place.folder.paths() if path not in taken]
        for split, paths in unused.items():
            if not paths:
                continue
            listing.left_out["images without a label"] += len(paths)
            scored = split in (None, "train") or listing.parts.get(split or "")
            fate = "are not used" if scored else f"are not used, so that {split} split is never scored"
            notes.append(f"{len(paths):,} images, such as {paths[0]}, are given no label or no split, and {fate}")

    def _add_groups(self, rows: list[Row]) -> None:
        for table in self.tables:
            if table.group_columns:
                groups = {
                    entry.path: tuple(zip(table.group_columns, entry.groups, strict=True)) for entry in table.entries
                }
                for row in rows:
                    row.groups += groups.get(row.path, ())

    def read(self) -> Listing:
        listing = self.listing
        assignment = self._assignment()
        if self.tree.problem and not any(row.labelled_by_table for row in assignment.rows):
            raise InputError(self.tree.problem)
        row_splits = {row.split for row in assignment.rows}
        taken = {row.path for row in assignment.rows}
        # The class folders that no table touches are read whole.
        places = [
            place
            for place in self.tree.places
            if place.label in assignment.from_folders and (place.split or "train") not in row_splits
            if not taken or taken.isdisjoint(place.folder.paths())
        ]
        labelled_splits = {row.split for row in assignment.rows if row.labels} | {
            place.split or "train" for place in places
        }
        if "train" not in labelled_splits:
            raise self._refuse_unlabelled()
        flat = [place.folder.prefix for place in self.tree.places if place.split == "val" and not place.label]
        if flat and "val" not in row_splits | labelled_splits and "train" not in row_splits:
            raise InputError(
                f"{flat[0]} is a flat folder, with no class folders and no label file. Add LOC_val_solution.csv, "
                "ImageNet's devkit or a val_labels.csv (image, class), or sort the images into class folders."
            )
        numbers = self._numbers(assignment, places)
        listing.labels_from = self._labels_from(assignment, places)
        if len(labelled_splits) > 1:
            listing.splits_from = self._splits_from(assignment)
        elif not self.options.label_file:
            self._doubt_unused_split_lists()
        self._add_groups(assignment.rows)
        for split in SPLITS:
            classes = [
                (place, numbers[assignment.from_folders[place.label or ""]])
                for place in places
                if (place.split or "train") == split
            ]
            if classes:
                step = math.ceil(len(classes) / _CLASS_PARTS)
                listing.parts[split] = in_parts(partial(_folder_samples, self.files), classes, step)
            elif rows := [row for row in assignment.rows if row.split == split]:
                listing.parts[split] = self._row_parts(rows, numbers)
        listing.missing = [(path, "there is no such file") for table in self.tables for path in table.missing]
        self._count_left_out(assignment, places)
        return listing


def image_listing(files: FileTree, options: DataOptions, only_table: str | None = None) -> Listing:
    """List the images of a tree, or with `only_table` just those that one table in it names."""
    return _Reader(files, options, only_table).read()
