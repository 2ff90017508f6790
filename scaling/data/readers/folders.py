"""Working out from a tree of folders alone which are splits, which are classes, and which only wrap others.

A wrapper is a level that says nothing of its images, such as `images/`, `part_001/` or the top folder of a zip.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import PurePosixPath

from scaling.data.grouping.group_names import are_ids, names_a_group, names_a_person
from scaling.data.options import option
from scaling.data.readers.class_names import composed
from scaling.data.readers.file_tree import Folder
from scaling.data.readers.names import are_storage, is_storage, plain_split, split_in, split_named
from scaling.errors import InputError, listed

# With at most this many subfolders each on average, most folders hold just one.
_ABOUT_ONE = 1.5


@dataclass(frozen=True)
class Place:
    """A folder's images, with the split and the class that its path gives them."""

    folder: Folder
    split: str | None
    label: str | None

    @property
    def is_training(self) -> bool:
        return self.split in ("train", None)


@dataclass
class Tree:
    """The folders that hold images. Those `beside` are in no split or class, and a `problem` is an ambiguity."""

    places: list[Place] = field(default_factory=list)
    beside: list[Place] = field(default_factory=list)
    problem: str = ""

    @property
    def all_places(self) -> list[Place]:
        return self.places + self.beside


def _holds_classes(folder: Folder, split: str, sibling_names: set[str]) -> bool:
    """Tell a lone split from a class of that name: train/{cat,dog} beside docs/, or test/cat beside cat/ and dog/."""
    return len(folder.filled) > 1 if split == "train" else bool(_names(folder) & sibling_names)


def _split_folders(folders: list[Folder]) -> dict[Folder, str]:
    """Return the sibling folders that are splits, with the split of each. A lone `train` may be a class."""
    named = {folder: split_in(folder.name) for folder in folders}
    # Splits share the rest of their names, as seg_train and seg_test do. The plainest such wording is tried first.
    wordings = {other_words for split, other_words in named.values() if split}
    for wording in sorted(wordings, key=lambda wording: (len(wording), wording)):
        splits = {folder: split for folder, (split, other_words) in named.items() if split and other_words == wording}
        # Beside train, a train_extra or a train2 is something else.
        exact = {split_named(folder.name) for folder in splits}
        splits = {folder: split for folder, split in splits.items() if split_named(folder.name) or split not in exact}
        if "train" in splits.values() and len(set(splits.values())) > 1:
            return splits
        # Without both a training and a held-out split, only plain names count, and only where they cannot be classes.
        if wording:
            continue
        sibling_names = {folder.name for folder in folders if folder not in splits}
        if all(map(is_storage, sibling_names)):
            return splits
        if all(_holds_classes(folder, split, sibling_names) for folder, split in splits.items()):
            return splits
    return {}


def _train_may_be_a_class(folders: list[Folder], splits: dict[Folder, str]) -> bool:
    """Tell a layout such as {bus,car,train}/CLIP, where a lone `train` has the same shape as its siblings."""
    siblings = [folder for folder in folders if folder not in splits]
    are_alike = all(len(folder.filled) > 1 and not is_storage(folder.name) for folder in siblings)
    return list(splits.values()) == ["train"] and len(siblings) > 1 and are_alike


def _names(folder: Folder) -> set[str]:
    return {sub.name for sub in folder.filled}


def _inner_names(folders: list[Folder]) -> list[str]:
    """Return the subfolders' names if they could be classes: they are few, recur, and have no images beside them."""
    names = sorted(set.union(*map(_names, folders)))
    occur_twice_on_average = sum(len(folder.filled) for folder in folders) >= 2 * len(names)
    recur = occur_twice_on_average and len(names) < len(folders)
    are_splits = any(_split_folders(folder.filled) for folder in folders)
    could_be = len(names) > 1 and recur and not (are_storage(names) or are_splits)
    return names if could_be and not any(folder.images for folder in folders) else []


def _rival_classes(folders: list[Folder]) -> list[str]:
    """Return the subfolders' names if they are as likely to be the classes as the folders' own names are."""
    inner = [_names(folder) for folder in folders]
    names = sorted(set.intersection(*inner))
    half_of_the_fullest = max(map(len, inner)) / 2
    mostly_shared = len(folders) > 1 and len(names) > max(1, half_of_the_fullest) and not are_storage(names)
    if not mostly_shared:
        # As in alice/sick and bob/healthy, where most hold just one.
        names = _inner_names(folders) if sum(map(len, inner)) <= _ABOUT_ONE * len(inner) else []
    if not names or any(folder.images for folder in folders) or _split_folders(folders[0].filled):
        return []
    if are_ids(names) and not are_ids([folder.name for folder in folders]):
        # In cat/001 and dog/001, the numbers are clips and not classes.
        return []
    return names


def _are_groups_above_classes(folders: list[Folder]) -> bool:
    """Tell whether the names clearly show a layout such as PATIENT/CLASS, and not CLASS/VIDEO."""
    outer = [folder.name for folder in folders]
    inner = sorted(set.union(*map(_names, folders)))
    if len(inner) < 2 or any(folder.images or _split_folders(folder.filled) for folder in folders):
        return False
    if are_storage(inner) or are_ids(inner):
        return False
    if all(map(names_a_person, outer)) and all(map(names_a_group, outer)):
        return len(inner) < sum(len(folder.filled) for folder in folders)
    if not _inner_names(folders) or not all(re.search(r"\d", name) for name in outer):
        return False
    if all(map(str.isdecimal, outer)):
        # Classes that are numbers count from 0 or 1.
        return max(map(int, outer)) > 2 * len(outer)
    return are_ids(outer)


def _innermost_groups(folder: Folder) -> list[Folder]:
    """Return the subfolders, or the deepest level of ids where ids are nested, as in SITE/PATIENT."""
    folders = folder.filled
    while are_ids([sub.name for sub in folders]) and not any(sub.images for sub in folders):
        below = [inner for sub in folders for inner in sub.filled]
        if not are_ids([inner.name for inner in below]):
            break
        folders = below
    return folders


def _without_subfolders(folder: Folder) -> Folder:
    return replace(folder, folders=[])


class _Reader:
    def __init__(self, class_depth: int | None) -> None:
        self.tree = Tree()
        self.class_depth = class_depth
        self._classes_below_groups: set[str] = set()

    def _set_aside(self, parent: Folder, folders: list[Folder], split: str | None) -> None:
        self.tree.beside += [
            Place(folder, split, None) for folder in (_without_subfolders(parent), *folders) if folder.count
        ]

    def _refuse(self, problem: str) -> None:
        # Kept for later, since a table of labels would settle it.
        self.tree.problem = self.tree.problem or problem

    def read(self, folder: Folder, split: str | None, depth: int = 1) -> None:
        """Place the images under a folder, by what its subfolders are. `depth` counts the levels of classes."""
        folders = folder.filled
        stores = [sub for sub in folders if is_storage(sub.name) and len(sub.filled) > 1]
        if not folders:
            self.tree.places.append(Place(folder, split, None))
        elif split is None and (splits := self._splits_in(folder)):
            # train/ and val/
            self._read_splits(folder, splits, depth)
        elif groups := self._groups_above_classes(folder, depth):
            # PATIENT/CLASS
            self._read_groups(folder, groups, split)
        elif self._are_wrappers(folder, split):
            # images_001/ and images_002/
            self._read_wrappers(folder, split, depth)
        elif len(stores) == 1:
            # images/CLASS, beside other folders
            self._set_aside(folder, [sub for sub in folders if sub not in stores], split)
            self.read(stores[0], split, depth)
        else:
            self._read_classes(folder, split, depth)

    def _splits_in(self, folder: Folder) -> dict[Folder, str]:
        splits = _split_folders(folder.filled)
        if _train_may_be_a_class(folder.filled, splits):
            if self.class_depth:
                return {}
            (train,) = splits
            siblings = listed([sub.name for sub in folder.filled if sub is not train][:3], "and")
            self._refuse(
                f"{train.prefix} could be the training split, or a class beside {siblings}. Give that folder as the "
                f"data for the first, or pass {option('class_depth', 1)} for the second."
            )
        return splits

    def _read_wrappers(self, folder: Folder, split: str | None, depth: int) -> None:
        if any(len(sub.filled) > 1 for sub in folder.filled):
            # The classes lie further down, so loose images here belong to none.
            self._set_aside(folder, [], split)
        elif folder.images:
            self.tree.places.append(Place(_without_subfolders(folder), split, None))
        for sub in folder.filled:
            self.read(sub, split, depth)

    def _groups_above_classes(self, folder: Folder, depth: int) -> list[Folder]:
        if self.class_depth:
            return folder.filled if depth + 1 == self.class_depth and _inner_names(folder.filled) else []
        folders = _innermost_groups(folder)
        classes = self._classes_below_groups
        # A held-out split may have too few patients to show it, and follows the training split.
        as_in_training = all(sub.name not in classes and sub.filled and _names(sub) <= classes for sub in folders)
        return folders if as_in_training or _are_groups_above_classes(folders) else []

    def _read_groups(self, folder: Folder, groups: list[Folder], split: str | None) -> None:
        self._set_aside(folder, [], split)
        for group in groups:
            self._set_aside(group, [], split)
            self._classes_below_groups |= _names(group)
            self.tree.places += [Place(sub, split, sub.name) for sub in group.filled]

    def _read_splits(self, folder: Folder, splits: dict[Folder, str], depth: int) -> None:
        usual: dict[str, Folder] = {}
        for sub, split in splits.items():
            if split_named(sub.name) and usual.setdefault(split, sub) is not sub:
                raise InputError(f"{usual[split].prefix} and {sub.prefix} are both the {split} split. Keep one.")
        for sub in sorted(splits, key=lambda sub: splits[sub] != "train"):
            self.read(sub, splits[sub], depth)
        others = [sub for sub in folder.filled if sub not in splits]
        if "train" in splits.values() or not others:
            self._set_aside(folder, others, None)
        else:
            self.read(replace(folder, folders=others), "train", depth)

    def _are_wrappers(self, folder: Folder, split: str | None) -> bool:
        """Tell whether a folder's subfolders are all named like storage, or are a single one that is no class."""
        first, *more = folder.filled
        if are_storage([sub.name for sub in folder.filled]):
            return True
        # A lone subfolder that is named like a known class is that class, as in val/cat.
        if more or composed(first.name) in {composed(place.label or "") for place in self.tree.places}:
            return False
        # Keras wants one more folder around unlabelled images.
        unlabelled = split not in (None, "train") and first.name.lower() in ("unknown", "unlabeled", "unlabelled")
        return bool(first.filled) or unlabelled or first.name == folder.name or plain_split(first.name) is not None

    def _read_classes(self, folder: Folder, split: str | None, depth: int) -> None:
        folders = folder.filled
        self._set_aside(folder, [], split)
        if depth < (self.class_depth or 1):
            for sub in folders:
                self.read(sub, split, depth + 1)
            return
        if not self.class_depth and (inner := _rival_classes(folders)):
            self._refuse(
                f"in {folder.prefix or 'the folder'}, the classes could be "
                f"{listed([sub.name for sub in folders[:3]], 'and')}, or {listed(inner[:3], 'and')}, which lie in "
                f"those. Pass {option('class_depth', 1)} for the first, or 2 for the second, or give just one of the "
                "folders."
            )
        for sub in folders:
            splits = _split_folders(sub.filled) if split is None else {}
            if not splits:
                self.tree.places.append(Place(sub, split, sub.name))
                continue
            if any(len(part.filled) > 1 and not are_storage(sorted(_names(part))) for part in splits):
                self._refuse(
                    f"{sub.prefix} is a whole data set, with splits and classes. Give that folder, or another."
                )
            self.tree.places += [Place(part, splits[part], sub.name) for part in splits]
            self._set_aside(sub, [part for part in sub.filled if part not in splits], None)


def read_tree(top: Folder, class_depth: int | None) -> Tree:
    """Return the split and the class of every folder of images. `class_depth` is the user's option."""
    reader = _Reader(class_depth)
    if top.count:
        reader.read(top, None)
    return reader.tree


@lru_cache(maxsize=4096)
def _split_of_folder(folder: str) -> str | None:
    return next(filter(None, map(plain_split, PurePosixPath(folder).parts)), None)


def split_in_path(path: str) -> str | None:
    """Return the split of the outermost folder on a path that is named for one, and for nothing else."""
    return _split_of_folder(path.rstrip("/").rpartition("/")[0])
