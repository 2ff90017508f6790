"""What the user is told about a labelling: where it came from, what it leaves out, or why it cannot be trained on."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from scaling.data.readers.label_tables import LabelTable
from scaling.data.readers.labelling import Labelling
from scaling.data.readers.listing import Listing
from scaling.data.readers.names import split_in, words
from scaling.errors import InputError, listed

# Nobody expects these to be read as images, so leaving them out needs no note.
_DOCUMENTS = {"", ".txt", ".md", ".pdf", ".html", ".py", ".ipynb"}
_DOCUMENTS |= {".json", ".xml", ".csv", ".db", ".ini", ".yaml", ".yml", ".mat"}
_UNREAD_TABLES = (".xlsx", ".xls", ".mat", ".parquet")


def _why_training_has_no_labels(labelling: Labelling) -> str:
    places = labelling.tree.places
    if places and not any(place.is_training for place in places):
        held_out = listed(sorted({str(place.split) for place in places}), "and")
        return (
            f"it has {held_out} images, but no train folder. Add one, or give the folder that holds the class folders."
        )
    paths = labelling.table_paths
    if labelling.tables:
        used = [path for path in paths if any(table.path == path for table in labelling.tables)]
        cause = f"no table ({listed(used[:4])}) has a column of labels"
    elif paths:
        cause = f"no table ({listed(paths[:4])}) names any of them"
    else:
        cause = "have no table of labels"
    if unread := [path for path in labelling.other_files if path.lower().endswith(_UNREAD_TABLES)]:
        cause += f" ({listed(unread[:3], 'and')} cannot be read as one)"
    return (
        f"the training images lie in no class folders, and {cause}. Sort them into one folder for each class, or "
        "add a labels.csv with the columns path and label."
    )


def refuse_unusable(labelling: Labelling) -> None:
    tree = labelling.tree
    if tree.problem and not any(row.labelled_by_table for row in labelling.assignment.rows):
        raise InputError(tree.problem)
    if "train" not in labelling.labelled_splits:
        raise InputError(_why_training_has_no_labels(labelling))
    flat = [place.folder.prefix for place in tree.places if place.split == "val" and not place.label]
    if flat and "val" not in labelling.labelled_splits and labelling.row_splits.isdisjoint(("train", "val")):
        raise InputError(
            f"{flat[0]} is a flat folder, with no class folders and no label file. Add LOC_val_solution.csv, "
            "ImageNet's devkit or a val_labels.csv (image, class), or sort the images into class folders."
        )


def _names_of(tables: list[LabelTable]) -> str:
    names = list(dict.fromkeys(PurePosixPath(table.path).name for table in tables))
    return listed(names, "and") if len(names) < 4 else f"{names[0]} and {len(names) - 1} other tables"


def origin_of_labels(labelling: Labelling) -> str:
    assignment = labelling.assignment
    tables = [table for table in labelling.tables if table.has_labels]
    if assignment.folders_agree and not assignment.moved:
        used = {row.table.path for row in assignment.rows if row.table}
        tables = [table for table in tables if table.path in used]
    if not tables:
        return "folder names"
    column = next((f"{table.label_column} of " for table in tables if table.label_column), "")
    if labelling.class_folders or any(row.labels and not row.labelled_by_table for row in assignment.rows):
        return f"folder names and {column}{_names_of(tables)}"
    return f"{column}{_names_of(tables)}"


def origin_of_splits(labelling: Labelling) -> str:
    for table in labelling.tables:
        if table.split_column:
            return f"column {table.split_column} of {table.path}"
    if labelling.assignment.moved:
        return _names_of([table for table in labelling.tables if table.split])
    return "folder names"


def doubts_about_splits(labelling: Labelling) -> list[str]:
    """Flag files that seem to list splits but were not used, since their test images would be trained on."""
    used = {table.path for table in labelling.tables}
    unused = [path for path in labelling.other_files if path not in used][:10_000]
    names = {path: PurePosixPath(path).stem for path in unused if path.count("/") < 3}
    splits = {split_in(name)[0] for name in names.values()}
    has_both_sides = "train" in splits and ("val" in splits or "test" in splits)
    lists = [
        path
        for path, name in names.items()
        if {"split", "splits"} & set(words(name)) or (has_both_sides and split_in(name)[0])
    ]
    if not lists:
        return []
    return [
        f"{listed(lists[:3], 'and')} may hold the data's own split, but cannot be matched to the images, "
        "so its test images would be trained on. Write the split as a column of a table with their paths"
    ]


def _note_other_files(labelling: Labelling, class_file: str | None, listing: Listing) -> None:
    used = {class_file, *(table.path for table in labelling.tables)}
    kinds = Counter(PurePosixPath(path).suffix.lower() for path in labelling.other_files if path not in used)
    listing.left_out.update({f"{kind or 'other'} files": count for kind, count in kinds.most_common()})
    if unread := [f"{count:,} {kind}" for kind, count in kinds.most_common(8) if kind not in _DOCUMENTS]:
        listing.notes.append(f"{listed(unread, 'and')} files cannot be read as images, and are left out")


def _note_unlabelled_images(labelling: Labelling, listing: Listing) -> None:
    read_whole = set(labelling.class_folders)
    by_split: dict[str | None, list[str]] = defaultdict(list)
    for place in labelling.tree.all_places:
        if place not in read_whole:
            by_split[place.split] += [path for path in place.folder.paths() if path not in labelling.row_paths]
    for split, paths in by_split.items():
        if not paths:
            continue
        listing.left_out["images without a label"] += len(paths)
        note = f"{len(paths):,} images, such as {paths[0]}, are given no label or no split, and are not used"
        if split in ("val", "test") and not listing.parts.get(split):
            note += f", so that {split} split is never scored"
        listing.notes.append(note)


def note_left_out(labelling: Labelling, class_file: str | None, listing: Listing) -> None:
    """Note every file that training will not see: other kinds, masks, and images without a label."""
    _note_other_files(labelling, class_file, listing)
    if masks := [path for path in labelling.masks if path not in labelling.row_paths]:
        listing.left_out["masks"] = len(masks)
        listing.notes.append(f"{len(masks):,} images, such as {masks[0]}, are taken for masks and left out")
    _note_unlabelled_images(labelling, listing)
