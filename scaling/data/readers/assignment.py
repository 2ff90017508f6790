"""Giving each image its labels and its split, from the tables and the folders. Tables override folders."""

from collections import Counter
from dataclasses import dataclass, field

from scaling.data.options import option
from scaling.data.readers.class_names import composed, one_spelling
from scaling.data.readers.image_finder import ImageFinder
from scaling.data.readers.label_tables import Entry, LabelTable
from scaling.data.readers.names import SPLITS
from scaling.data.readers.table_roles import one_to_one
from scaling.errors import InputError, listed, shown


@dataclass(slots=True)
class Row:
    """An image in a split. One that only its folder labels has no `table`, and no `line` or `rank` in one."""

    path: str
    labels: tuple[str, ...]
    split: str
    table: LabelTable | None = None
    line: int = 0
    rank: int = 0
    labelled_by_table: bool = False
    groups: tuple[tuple[str, str], ...] = ()

    @property
    def place(self) -> str:
        return f"{self.table.path}: line {self.line}" if self.table else self.path


@dataclass
class Assignment:
    """The labels and splits of images. `rows` cover the splits that tables mention, and the rest follow their folders.

    `from_folders` maps the name of each class folder to its label. `moved` is set if a table puts some image in another
    split than its folders do.
    """

    rows: list[Row] = field(default_factory=list)
    from_folders: dict[str, str] = field(default_factory=dict)
    folders_agree: bool = True
    moved: bool = False


def _disagreement(path: str, first: LabelTable, second: LabelTable, what: str) -> InputError:
    return InputError(
        f"{first.path} and {second.path} give {shown(path)} different {what}. Name the tables to use, as in "
        f"{option('label_file', first.path)}, with commas between several, or a pattern with *."
    )


def _labels(tables: list[LabelTable], notes: list[str]) -> dict[str, tuple[tuple[str, ...], LabelTable]]:
    """Return each image's labels, and the table that gives them. Several rows of one table add up."""
    counts = Counter(label for table in tables for entry in table.entries for label in entry.labels or ())
    spelling = one_spelling(counts, notes)
    by_image: dict[str, tuple[tuple[str, ...], LabelTable]] = {}
    for table in tables:
        entries = [entry for entry in table.entries if entry.labels is not None]
        in_table: dict[str, tuple[str, ...]] = {}
        for entry in entries:
            labels = tuple([spelling[label] for label in entry.labels or ()])
            if entry.path in in_table:
                labels = tuple(dict.fromkeys(in_table[entry.path] + labels))
            in_table[entry.path] = labels
        if repeats := len(entries) - len(in_table):
            notes.append(
                f"{repeats:,} rows of {table.path} name an image again, which counts once, with all its labels"
            )
        for path, labels in in_table.items():
            earlier, earlier_table = by_image.get(path, ((), table))
            if not earlier:
                by_image[path] = labels, table
            elif labels and set(labels) != set(earlier):
                raise _disagreement(path, earlier_table, table, "labels")
    return by_image


def _split_of(entry: Entry, table: LabelTable, table_splits: set[str | None], finder: ImageFinder) -> tuple[int, str]:
    """Return a row's split and its priority: 2 if from a column, 1 if from the table's name, 0 if from folders."""
    if entry.split:
        return 2, entry.split
    by_folder = finder.split(entry.path)
    # A train.csv often labels all the images, the held-out folders' too.
    if table.split and (table.split != "train" or by_folder is None or by_folder in table_splits):
        return 1, table.split
    return 0, by_folder or "train"


def _rows(tables: list[LabelTable], finder: ImageFinder, notes: list[str]) -> list[Row]:
    """Return a row for each image in each of its splits. Only the splits of the highest priority count."""
    labels = _labels(tables, notes)
    table_splits = {table.split for table in tables}
    rows: dict[str, list[Row]] = {}
    # Each image's highest priority so far, and the first table to give it.
    highest: dict[str, tuple[int, LabelTable]] = {}
    for table in tables:
        for entry in table.entries:
            path = entry.path
            priority, split = _split_of(entry, table, table_splits, finder)
            image_labels = labels[path][0] if path in labels else ()
            row = Row(path, image_labels, split, table, entry.line, entry.rank, labelled_by_table=path in labels)
            earlier_priority, earlier_table = highest.get(path, (-1, table))
            if priority > earlier_priority:
                highest[path] = priority, table
                rows[path] = [row]
            elif priority == earlier_priority and all(split != earlier.split for earlier in rows[path]):
                # An image that one table, or two lists, put in two splits is a leak in the data. It is kept.
                if earlier_table is not table and not (table.is_list and earlier_table.is_list):
                    raise _disagreement(path, earlier_table, table, "splits")
                rows[path].append(row)
    return [row for image_rows in rows.values() for row in image_rows]


def _refuse_partial_tables(rows: list[Row], folders: dict[str, str], finder: ImageFinder) -> None:
    """Refuse tables that contradict the folders and cover under half of the images. They may not be labels at all."""
    splits = {finder.split(row.path) for row in rows if row.path in folders}
    covered = sum(row.path in folders for row in rows)
    total = sum(finder.split(path) in splits for path in folders)
    if 2 * covered < total:
        tables = sorted({row.table.path for row in rows if row.table})
        raise InputError(
            f"{listed(tables[:4], 'and')} labels only {covered:,} of the {total:,} images, and not as their folders "
            f"do. Pass {option('label_file', tables[0])} to use just those, or none to use the folder names."
        )


def _folders_in_table_words(
    rows: list[Row], names: dict[str, str], table_word: dict[str, str] | None
) -> dict[str, str]:
    """Map folder names to the table's classes, by `table_word` or else by name, and drop folders with no match."""
    if not any(row.split == "train" for row in rows):
        return names
    table_word = table_word or {label: label for row in rows for label in row.labels}
    return {name: table_word[label] for name, label in names.items() if label in table_word}


def _add_groups(rows: list[Row], tables: list[LabelTable]) -> None:
    for table in tables:
        if table.group_columns:
            groups = {entry.path: tuple(zip(table.group_columns, entry.groups, strict=True)) for entry in table.entries}
            for row in rows:
                row.groups += groups.get(row.path, ())


def assign(
    tables: list[LabelTable], folders: dict[str, str], finder: ImageFinder, chosen: bool, notes: list[str]
) -> Assignment:
    """Combine tables with `folders`, which maps images to class folders. `chosen` tables were named by the user."""
    notes += [note for table in tables for note in table.notes]
    rows = _rows(tables, finder, notes)

    def folder_split(path: str) -> str:
        return finder.split(path) or "train"

    # Where both a table and a folder label an image, they agree if they differ at most in what they call each class.
    labelled_twice = [row for row in rows if row.labels and row.path in folders]
    table_labels = [";".join(row.labels) for row in labelled_twice]
    folder_labels = [composed(folders[row.path]) for row in labelled_twice]
    agree = one_to_one(table_labels, folder_labels) and all(len(row.labels) == 1 for row in labelled_twice)
    moved = any(row.split != folder_split(row.path) for row in rows)
    has_training_list = any(table.is_list and table.split in ("train", None) for table in tables)
    if not agree and not (chosen or has_training_list):
        _refuse_partial_tables(rows, folders, finder)

    # One side's words become the classes, and the other's are translated.
    names = {name: composed(name) for name in set(folders.values())}
    table_names_classes = bool(labelled_twice) and (has_training_list or not agree)
    if table_names_classes:
        table_word = dict(zip(folder_labels, table_labels, strict=True)) if agree else None
        names = _folders_in_table_words(rows, names, table_word)
    else:
        folder_word = dict(zip(table_labels, folder_labels, strict=True))
        for row in rows:
            row.labels = tuple(folder_word.get(label, label) for label in row.labels)
    for row in rows:
        if not row.labelled_by_table and row.path in folders and folders[row.path] in names:
            row.labels = (names[folders[row.path]],)

    # A split that has rows is read from rows alone, so its other images need one too, unless the tables define it.
    tables_define_splits = not agree or moved or has_training_list or chosen
    has_groups = any(table.group_columns for table in tables)
    if not tables_define_splits and not has_groups:
        # These rows only repeat the folders.
        rows = [row for row in rows if row.path not in folders]
    open_splits = set(SPLITS) if has_groups else {folder_split(row.path) for row in rows}
    if tables_define_splits:
        open_splits -= {row.split for row in rows}
    row_paths = {row.path for row in rows}
    rows += [
        Row(path, (names[name],), folder_split(path))
        for path, name in folders.items()
        if path not in row_paths and name in names and folder_split(path) in open_splits
    ]
    _add_groups(rows, tables)
    return Assignment(rows, names, folders_agree=not table_names_classes, moved=moved)
