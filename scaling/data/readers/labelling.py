"""Which image has which labels and split: what the folders say, joined with what the label tables say."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from scaling.data.options import DataOptions, is_none, option
from scaling.data.readers.assignment import Assignment, assign
from scaling.data.readers.file_tree import FileTree
from scaling.data.readers.folders import Place, Tree, read_tree
from scaling.data.readers.image_finder import ImageFinder
from scaling.data.readers.imagenet import is_imagenets, tables_in_order
from scaling.data.readers.label_tables import LabelTable, TableReader, table_files
from scaling.data.readers.masks import remove_masks
from scaling.errors import InputError, listed, shown


@dataclass
class Labelling:
    """How a source's images are labelled: by a row of the `assignment`, or by lying in one of the `class_folders`.

    `other_files` are the files that are not images. `table_paths` were tried as label tables, and `tables` are in use.
    """

    files: FileTree
    tree: Tree
    masks: list[str]
    other_files: list[str]
    table_paths: list[str]
    tables: list[LabelTable]
    assignment: Assignment

    @cached_property
    def row_paths(self) -> set[str]:
        return {row.path for row in self.assignment.rows}

    @cached_property
    def row_splits(self) -> set[str]:
        return {row.split for row in self.assignment.rows}

    @cached_property
    def class_folders(self) -> list[Place]:
        """The class folders that no table touches, which are read whole."""
        return [
            place
            for place in self.tree.places
            if place.label in self.assignment.from_folders and (place.split or "train") not in self.row_splits
            if not self.row_paths or self.row_paths.isdisjoint(place.folder.paths())
        ]

    @property
    def labelled_splits(self) -> set[str]:
        of_rows = {row.split for row in self.assignment.rows if row.labels}
        return of_rows | {place.split or "train" for place in self.class_folders}

    def label_of(self, class_folder: Place) -> str:
        return self.assignment.from_folders[class_folder.label or ""]


def _matching(files: FileTree, other_files: list[str], pattern: str) -> list[str]:
    if files.has(pattern):
        return [pattern]
    if paths := [path for path in other_files if PurePosixPath(path).match(pattern or ".")]:
        return paths
    known = listed(table_files(other_files)[:8])
    raise InputError(f"label_file: there is no {shown(pattern)}. Give a path from the data's folder: {known}.")


def find_tables(files: FileTree, other_files: list[str], label_file: str | None) -> list[str]:
    """`label_file` is a path, `none`, or patterns with commas between them. By default any table may hold labels."""
    if not label_file:
        return table_files(other_files)
    if is_none(label_file):
        return []
    patterns = [label_file] if files.has(label_file) else label_file.split(",")
    return [path for pattern in patterns for path in _matching(files, other_files, pattern.strip())]


def _read_tables(labelling: Labelling, options: DataOptions, is_alone: bool, notes: list[str]) -> None:
    files = labelling.files
    tree = labelling.tree
    paths = labelling.table_paths
    contents = [(place, place.folder.paths()) for place in tree.all_places]
    folder_splits = {path: place.split for place, images in contents if place.split for path in images}
    folder_labels = {path: place.label for place, images in contents if place.label for path in images}
    finder = ImageFinder(files, folder_splits, labelling.masks)

    reader = TableReader(finder, folder_labels, options)
    tables = reader.read([path for path in paths if not is_imagenets(path)], is_alone)
    tables += tables_in_order(files, tree, paths, tables)
    if (is_alone or options.label_file) and not tables:
        raise InputError(
            f"no column of {listed(paths)} names an image under {files.root}. Give the folder that holds "
            f"both as the data, with {option('label_file', 'PATH')}."
        )
    # A table without labels, splits or groups adds nothing.
    labelling.tables = [t for t in tables if t.has_labels or t.split or t.split_column or t.group_columns]
    labelling.assignment = assign(labelling.tables, folder_labels, finder, bool(options.label_file), notes)


def label_tree(files: FileTree, options: DataOptions, notes: list[str]) -> Labelling:
    other_files = files.top.other_paths()
    masks = remove_masks(files.top)
    tree = read_tree(files.top, options.class_depth)
    table_paths = find_tables(files, other_files, options.label_file)
    by_folders = Assignment(from_folders={place.label: place.label for place in tree.places if place.label})
    labelling = Labelling(files, tree, masks, other_files, table_paths, tables=[], assignment=by_folders)
    if table_paths:
        _read_tables(labelling, options, is_alone=False, notes=notes)
    return labelling


def label_by_one_table(files: FileTree, path: str, options: DataOptions, notes: list[str]) -> Labelling:
    """Label images from a table that the user gave as the data, ignoring the class folders around it."""
    labelling = Labelling(files, Tree(), [], [], table_paths=[path], tables=[], assignment=Assignment())
    _read_tables(labelling, options, is_alone=True, notes=notes)
    rows = labelling.assignment.rows
    if all(row.split != "train" for row in rows):
        for row in rows:
            row.split = "train"
    return labelling
