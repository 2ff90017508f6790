"""Giving each image its labels and its split, from what the tables and the folders say. A table wins."""

from collections import Counter
from dataclasses import dataclass, field

from scaling.data.options import option
from scaling.data.readers.class_names import composed, one_spelling
from scaling.data.readers.image_finder import ImageFinder
from scaling.data.readers.label_tables import Entry, LabelTable
from scaling.data.readers.table_roles import one_to_one
from scaling.errors import InputError, listed, shown


@dataclass(slots=True)
class Row:
    """An image in a split. One that only its folder labels has no `table` and no `entry`."""

    path: str
    labels: tuple[str, ...]
    split: str
    table: LabelTable | None = None
    entry: Entry | None = None
    labelled_by_table: bool = False
    groups: tuple[tuple[str, str], ...] = ()

    @property
    def place(self) -> str:
        return f"{self.table.path}: line {self.entry.line}" if self.table and self.entry else self.path


@dataclass
class Assignment:
    """`rows` cover the splits that tables speak of. The others are as their folders have them.

    `from_folders` maps the names of class folders to labels, and leaves out those that are no classes.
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
    """Return each image's labels. Several rows of one table add up."""
    spelling = one_spelling(
        Counter(x for table in tables for entry in table.entries for x in entry.labels or ()), notes
    )
    found: dict[str, tuple[tuple[str, ...], LabelTable]] = {}
    for table in tables:
        own, repeats = dict[str, tuple[str, ...]](), 0
        respelt = {
            labels: tuple(map(spelling.__getitem__, labels or ())) for labels in {e.labels for e in table.entries}
        }
        for entry in (entry for entry in table.entries if entry.labels is not None):
            if (earlier := own.get(entry.path)) is None:
                own[entry.path] = respelt[entry.labels]
            else:
                own[entry.path], repeats = tuple(dict.fromkeys(earlier + respelt[entry.labels])), repeats + 1
        if repeats:
            notes.append(
                f"{repeats:,} rows of {table.path} name an image again, which counts once, with all its labels"
            )
        for path, labels in own.items():
            theirs, other = found.get(path, ((), table))
            if labels and theirs and set(labels) != set(theirs):
                raise _disagreement(path, other, table, "labels")
            found[path] = (theirs, other) if theirs else (labels, table)
    return found


def _places(tables: list[LabelTable], finder: ImageFinder) -> dict[str, list[tuple[str, LabelTable, Entry]]]:
    """Return each image's split: by a column, or else by its table's name, or else by its folders."""
    found: dict[str, tuple[int, list[tuple[str, LabelTable, Entry]]]] = {}
    named = {table.split for table in tables}
    for table in tables:
        for entry in table.entries:
            own = finder.split(entry.path)
            # A train.csv often labels all the images, the held-out folders' too.
            by_name = None if table.split == "train" and own not in named else table.split
            by_name = by_name or (table.split if own is None else None)
            weight, split = (2, entry.split) if entry.split else (1, by_name) if by_name else (0, own or "train")
            earlier, places = found.get(entry.path, (-1, []))
            if weight > earlier:
                found[entry.path] = weight, [(split, table, entry)]
            elif weight == earlier and all(split != place[0] for place in places):
                # In two lists, or on two rows, it is the data's own leak, which is kept and reported.
                if places[0][1] is not table and not (table.is_list and places[0][1].is_list):
                    raise _disagreement(entry.path, places[0][1], table, "splits")
                places.append((split, table, entry))
    return {path: places for path, (_, places) in found.items()}


def _refuse_few(rows: list[Row], folders: dict[str, str], finder: ImageFinder) -> None:
    """A table that contradicts the folders, and on a few of their images only, may be about something else."""
    splits = {finder.split(row.path) for row in rows if row.path in folders}
    covered = sum(row.path in folders for row in rows)
    total = sum(finder.split(path) in splits for path in folders)
    if 2 * covered < total:
        tables = sorted({row.table.path for row in rows if row.table})
        raise InputError(
            f"{listed(tables[:4], 'and')} labels only {covered:,} of the {total:,} images, and not as their folders "
            f"do. Pass {option('label_file', tables[0])} to use just those, or none to use the folder names."
        )


def assign(
    tables: list[LabelTable], folders: dict[str, str], finder: ImageFinder, chosen: bool, notes: list[str]
) -> Assignment:
    """`folders` has the class folder of each image that lies in one. `chosen` tables were named by the user."""
    notes += [note for table in tables for note in table.notes]
    labels, rows = _labels(tables, notes), []
    for path, places in _places(tables, finder).items():
        known = labels.get(path)
        for split, table, entry in places:
            rows.append(Row(path, known[0] if known else (), split, table, entry, bool(known)))
    both = [row for row in rows if row.labels and row.path in folders]
    theirs, ours = [";".join(row.labels) for row in both], [composed(folders[row.path]) for row in both]
    agree = one_to_one(theirs, ours) and all(len(row.labels) == 1 for row in both)
    by_folder = [finder.split(row.path) or "train" for row in rows]
    moved = by_folder != [row.split for row in rows]
    is_list = any(table.is_list and table.split in ("train", None) for table in tables)
    names = {name: composed(name) for name in set(folders.values())}
    if not agree and not (chosen or is_list):
        _refuse_few(rows, folders, finder)
    if both and (is_list or not agree):
        # The table's labels are the classes. A split that it leaves out keeps its folders where they match.
        matched = dict(zip(ours, theirs, strict=True)) if agree else {x: x for row in rows for x in row.labels}
        has_train = any(row.split == "train" for row in rows)
        names = {name: matched[own] for name, own in names.items() if own in matched} if has_train else names
    else:
        to_folder = dict(zip(theirs, ours, strict=True))
        for row in rows:
            row.labels = tuple(to_folder.get(label, label) for label in row.labels)
    for row in (row for row in rows if row.path not in labels and row.path in folders):
        row.labels = (names[folders[row.path]],) if folders[row.path] in names else ()

    grouped = any(table.group_columns for table in tables)
    if agree and not (moved or is_list or chosen):
        if not grouped:
            # The tables only repeat the folders, which may hold more.
            by_folder = [split for split, row in zip(by_folder, rows, strict=True) if row.path not in folders]
            rows = [row for row in rows if row.path not in folders]
        closed = set[str]()
    else:
        closed = {row.split for row in rows}
    spoken_of = {row.split for row in rows} | set(by_folder)
    spoken_of |= {"train", "val", "test"} if grouped else set()
    taken = {row.path for row in rows}
    rows += [
        Row(path, (names[name],), split)
        for path, name in folders.items()
        if path not in taken and name in names and (split := finder.split(path) or "train") in spoken_of - closed
    ]
    return Assignment(rows, names, agree and not (is_list and both), moved)
