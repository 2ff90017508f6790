"""Image files in a folder or a zip, labelled by their folders or by tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from scaling.data.options import DataOptions, is_none, option
from scaling.data.readers.assignment import Assignment, Row, assign
from scaling.data.readers.class_names import NUMBER, class_number, composed, names_in, number_labels, sorted_classes
from scaling.data.readers.file_tree import FileTree
from scaling.data.readers.folders import Place, Tree, read_tree, remove_masks
from scaling.data.readers.image_finder import ImageFinder
from scaling.data.readers.imagenet import is_imagenets, is_in_order, labels_in_order
from scaling.data.readers.label_tables import LabelTable, TableReader, table_files
from scaling.data.readers.listing import Listing, Part, Sample, in_parts
from scaling.data.readers.names import SPLITS, split_in, words
from scaling.errors import InputError, listed, shown

_CLASS_PARTS, _LIST_PARTS, _LINES_PER_PART = 256, 64, 4096
_DOCUMENTS = {
    "",
    ".txt",
    ".md",
    ".json",
    ".xml",
    ".csv",
    ".db",
    ".ini",
    ".pdf",
    ".yaml",
    ".yml",
    ".html",
    ".py",
    ".ipynb",
    ".mat",
}


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(PurePosixPath(name).name for name in names))
    return listed(names, "and") if len(names) < 4 else f"{names[0]} and {len(names) - 1} other tables"


def _folder_samples(files: FileTree, classes: list[tuple[Place, int]]) -> Iterator[Sample]:
    return (files.sample(path, (label,)) for place, label in classes for path in place.folder.paths())


def _row_samples(files: FileTree, numbers: dict[str, int], rows: list[Row]) -> Iterator[Sample]:
    for row in rows:
        yield files.sample(row.path, tuple(numbers[label] for label in row.labels))._replace(groups=row.groups)


class _Reader:
    def __init__(self, files: FileTree, options: DataOptions, alone: str | None) -> None:
        self.files, self.options, self.alone, self.listing = files, options, alone, Listing(files.root)
        self.others = [] if alone else files.top.other_paths()
        self.masks = [] if alone else remove_masks(files.top)
        self.tree = Tree() if alone else read_tree(files.top, options.class_depth)
        self.tables: list[LabelTable] = []
        self.used_files: set[str] = set()

    def _table_paths(self) -> list[str]:
        if self.alone or not (wanted := self.options.label_file):
            return [self.alone] if self.alone else table_files(self.others)
        found = []
        for name in [] if is_none(wanted) else [wanted] if self.files.has(wanted) else wanted.split(","):
            name = name.strip()
            if not (
                same := [name] * self.files.has(name) or [p for p in self.others if PurePosixPath(p).match(name or ".")]
            ):
                known = listed(table_files(self.others)[:8])
                raise InputError(f"label_file: there is no {shown(name)}. Give a path from the data's folder: {known}.")
            found += same
        return found

    def _assignment(self) -> Assignment:
        if not (paths := self._table_paths()):
            return Assignment(from_folders={place.label: place.label for place in self.tree.places if place.label})
        below = [(place, place.folder.paths()) for place in (*self.tree.places, *self.tree.beside)]
        splits = {path: place.split for place, own in below if place.split for path in own}
        folders = {path: place.label for place, own in below if place.label for path in own}
        finder = ImageFinder(self.files, splits, self.masks)
        self.tables = TableReader(finder, folders, self.options).read(
            [p for p in paths if not is_imagenets(p)], bool(self.alone)
        )
        for split in ("val", "test"):
            flat = [path for place, own in below if place.split == split and not place.label for path in own]
            in_order = [p for p in paths if is_in_order(p) and split_in(PurePosixPath(p).stem)[0] == split]
            if flat and in_order and all(table.split != split for table in self.tables):
                self.tables.append(labels_in_order(self.files, in_order[-1], split, flat))
        if (self.alone or self.options.label_file) and not self.tables:
            raise InputError(
                f"no column of {listed(paths)} names an image under {self.files.root}. Give the folder that holds "
                f"both as the data, with {option('label_file', 'PATH')}."
            )
        # One without labels, splits or groups only lists what is there.
        self.tables = [
            t for t in self.tables if t.entries[0].labels is not None or t.split or t.split_column or t.group_columns
        ]
        found = assign(self.tables, folders, finder, bool(self.options.label_file), self.listing.notes)
        if self.alone and all(row.split != "train" for row in found.rows):
            for row in found.rows:
                row.split = "train"
        return found

    def _named_classes(self) -> dict[int, str]:
        folders = [*(table.path.removesuffix(PurePosixPath(table.path).name) for table in self.tables), ""]
        for path in (path for folder in folders if self.files.has(path := f"{folder}classes.txt")):
            self.used_files.add(path)
            try:
                return names_in(self.files.text(path))
            except UnicodeDecodeError:
                raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        return {}

    def _numbers(self, found: Assignment, places: list[Place]) -> dict[str, int]:
        """Settle the classes, and return each label's number."""
        firsts = {label: row for row in reversed(found.rows) for label in row.labels}
        labels = {label: row.place for label, row in firsts.items()}
        labels |= {found.from_folders[place.label or ""]: place.folder.prefix for place in reversed(places)}
        training = {label for row in found.rows if row.split == "train" for label in row.labels}
        in_folders = {place.label or "" for place in self.tree.places if place.label and place.split in ("train", None)}
        by_tables = any(row.labelled_by_table for row in found.rows if row.split == "train")
        if in_folders and not (by_tables and not found.folders_agree) and training <= set(map(composed, in_folders)):
            classes = sorted_classes(in_folders)
        elif not (classes := list(dict.fromkeys(name for table in self.tables for name in table.classes))):
            as_they_are = any(table.is_list for table in self.tables)
            self.listing.classes, numbers = number_labels(labels, training, self._named_classes(), as_they_are)
            worded = {numbers[x]: name for table in self.tables for x, name in table.names.items() if x in numbers}
            if not self.used_files and len(set(worded.values())) == len(set(numbers.values())):
                self.listing.classes = [worded.get(at, str(at)) for at in range(max(worded, default=-1) + 1)]
            return numbers
        self.listing.classes = classes
        # A table may write the folder 00012 as 12.
        known = {str(int(float(name))): at for at, name in enumerate(classes) if NUMBER.fullmatch(name)}
        known |= {composed(name): at for at, name in enumerate(classes)}
        return {label: class_number(known, label, place) for label, place in labels.items()}

    def _row_parts(self, rows: list[Row], numbers: dict[str, int]) -> list[Part]:
        read, table = partial(_row_samples, self.files, numbers), rows[0].table
        if not (table and table.is_list and all(row.table is table for row in rows)):
            return in_parts(read, sorted(rows, key=lambda row: row.path.split("/")))
        step = max(_LINES_PER_PART, -(-table.length // _LIST_PARTS))
        pieces: list[list[Row]] = [[] for _ in range(0, table.length, step)]
        for rank, row in sorted(((row.entry.rank, row) for row in rows if row.entry), key=lambda pair: pair[0]):
            pieces[min(rank // step, len(pieces) - 1)].append(row)
        return [partial(read, piece) for piece in pieces]

    def _refuse_unlabelled(self) -> InputError:
        held_out = sorted({place.split or "train" for place in self.tree.places} - {"train"})
        if held_out and all(place.split not in ("train", None) for place in self.tree.places):
            return InputError(
                f"it has {listed(held_out, 'and')} images, but no train folder. Add one, or give the folder that holds "
                "the class folders."
            )
        tables = [path for path in self._table_paths() if not self.tables or path in {t.path for t in self.tables}]
        lacking = "has a column of labels" if self.tables else "names any of them"
        unread = [path for path in self.others if path.lower().endswith((".xlsx", ".xls", ".mat", ".parquet"))]
        return InputError(
            "the training images lie in no class folders, and "
            + (f"no table ({listed(tables[:4])}) {lacking}" if tables else "have no table of labels")
            + (f" ({listed(unread[:3], 'and')} cannot be read as one)" if unread else "")
            + ". Sort them into one folder for each class, or add a labels.csv with the columns path and label."
        )

    def _describe(self, found: Assignment, places: list[Place]) -> None:
        listing, labelling = self.listing, [table for table in self.tables if table.entries[0].labels is not None]
        spoke = {row.table.path for row in found.rows if row.table}
        labelling = [table for table in labelling if table.path in spoke or not found.folders_agree or found.moved]
        column = next((f"{table.label_column} of " for table in labelling if table.label_column), "")
        by_folder = places or any(row.labels and not row.labelled_by_table for row in found.rows)
        sources = ["folder names"] * bool(by_folder or not labelling)
        listing.labels_from = " and ".join(sources + [column + _some([t.path for t in labelling])] * bool(labelling))
        if {*(row.split for row in found.rows if row.labels), *(place.split for place in places)} - {"train", None}:
            columns = [f"column {table.split_column} of {table.path}" for table in self.tables if table.split_column]
            by_name = _some([table.path for table in self.tables if table.split]) if found.moved else "folder names"
            listing.splits_from = next(iter(columns), by_name)
        elif not self.options.label_file:
            unused = [path for path in self.others if path not in {table.path for table in self.tables}]
            names = {path: PurePosixPath(path).stem for path in unused[:10_000] if path.count("/") < 3}
            marks = {split_in(name)[0] for name in names.values()}
            both = {"train", "test"} <= marks or {"train", "val"} <= marks
            if lists := [
                p for p, name in names.items() if {"split", "splits"} & set(words(name)) or (both and split_in(name)[0])
            ]:
                listing.doubts.append(
                    f"{listed(lists[:3], 'and')} may hold the data's own split, but cannot be matched to the images, "
                    "so its test images would be trained on. Write the split as a column of a table with their paths"
                )

    def _count_left_out(self, found: Assignment, places: list[Place]) -> None:
        listing, notes = self.listing, self.listing.notes
        used = self.used_files | {table.path for table in self.tables}
        kinds = Counter(PurePosixPath(path).suffix.lower() for path in self.others if path not in used)
        listing.left_out.update({f"{kind or 'other'} files": count for kind, count in kinds.most_common()})
        if unread := [f"{count:,} {kind}" for kind, count in kinds.most_common(8) if kind not in _DOCUMENTS]:
            notes.append(f"{listed(unread, 'and')} files are of no kind that is read, and are left out")
        taken = {row.path for row in found.rows}
        if masks := [path for path in self.masks if path not in taken]:
            listing.left_out["masks"] = len(masks)
            notes.append(f"{len(masks):,} images, such as {masks[0]}, are taken for masks and left out")
        unused: dict[str | None, list[str]] = defaultdict(list)
        whole = {id(place) for place in places}
        for place in (place for place in (*self.tree.places, *self.tree.beside) if id(place) not in whole):
            unused[place.split] += [path for path in place.folder.paths() if path not in taken]
        for split, paths in ((split, paths) for split, paths in unused.items() if paths):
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
        found, listing = self._assignment(), self.listing
        if self.tree.problem and not any(row.labelled_by_table for row in found.rows):
            raise InputError(self.tree.problem)
        spoken_of = {row.split for row in found.rows}
        taken = {row.path for row in found.rows}
        places = [place for place in self.tree.places if place.label in found.from_folders]
        places = [
            p for p in places if (p.split or "train") not in spoken_of and not (taken and taken & set(p.folder.paths()))
        ]
        if not any(row.labels and row.split == "train" for row in found.rows) and all(
            place.split not in ("train", None) for place in places
        ):
            raise self._refuse_unlabelled()
        flat = [place.folder.prefix for place in self.tree.places if place.split == "val" and not place.label]
        if flat and "val" not in spoken_of | {place.split for place in places} and "train" not in spoken_of:
            raise InputError(
                f"{flat[0]} is a flat folder, with no class folders and no label file. Add LOC_val_solution.csv, "
                "ImageNet's devkit or a val_labels.csv (image, class), or sort the images into class folders."
            )
        numbers = self._numbers(found, places)
        self._describe(found, places)
        listing.group_column = self.options.group_column
        self._add_groups(found.rows)
        for split in SPLITS:
            own = [(p, numbers[found.from_folders[p.label or ""]]) for p in places if (p.split or "train") == split]
            if own:
                step = -(-len(own) // _CLASS_PARTS)
                listing.parts[split] = in_parts(partial(_folder_samples, self.files), own, step)
            elif rows := [row for row in found.rows if row.split == split]:
                listing.parts[split] = self._row_parts(rows, numbers)
        listing.missing = [(entry.path, "there is no such file") for table in self.tables for entry in table.missing]
        self._count_left_out(found, places)
        return listing


def image_listing(files: FileTree, options: DataOptions, alone: str | None = None) -> Listing:
    """List the images of a tree, or with `alone` just those that one table in it names."""
    return _Reader(files, options, alone).read()
