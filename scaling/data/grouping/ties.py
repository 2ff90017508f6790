"""What the columns, the folders and the file names of a source say about which images belong together."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from scaling.data.grouping.group_names import (
    IN_FILE_NAMES,
    are_ids,
    group_rank,
    must_be_kept_whole,
    names_a_person,
)
from scaling.data.readers.class_names import composed
from scaling.data.readers.names import MISSING, are_storage, is_storage, plain_split, split_in, words

_CHANGES = (
    r"aug(?:mented|mentation)?|orig(?:inal)?|copy|[hv]?flip(?:ped)?(?:[ _-]?(?:lr|ud|tb|h|v))?|mirror(?:ed)?"
    r"|rot(?:ated?|ation)?|crop(?:ped)?|blur(?:red)?|nois[ey]|bright(?:ness)?|contrast|zoom(?:ed)?|shear(?:ed)?"
    r"|shift(?:ed)?|jitter|resized|scaled"
)
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-z]+", re.I)
_AUGMENTOR = re.compile(r".+?_original_(.+)\.\w+_[0-9a-f-]{36}", re.I)
_CHANGED_AFTER = re.compile(rf"(.+?)(?:[ _.-]{{1,3}}(?:{_CHANGES})(?:[ _-]{{0,2}}\(?\d+\)?)?)+", re.I)
# Keras writes aug_SOURCE_RANDOM.
_KERAS = re.compile(r"(aug(?:mented)?_[1-9]\d*)_\d+", re.I)
_CHANGED_BEFORE = re.compile(rf"(?:(?:{_CHANGES})\d*(?: of)?[ _-])+(.+)", re.I)
_ANY_CHANGE = re.compile(rf"\.rf\.|{_CHANGES}", re.I)
_GROUP_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(IN_FILE_NAMES)})[ _-]?(\d+)[^\d].*\d", re.I)
# Fewer folders than this are taken for kinds of images, such as day and night, unless their names are ids.
_FEWEST_FOLDERS = 3
FOLDERS = "folders such as"
# Class folders may hold a few images that a table labels otherwise.
_LEAST_PURITY = 0.9


@dataclass(frozen=True)
class Tie:
    """One way to group images, such as by patient. Images with the same code belong together, and -1 means no group.

    `name` follows "groups of" in messages. A tie is `named` if a word such as "patient" shows that it is a group. A cut
    that cannot keep a `required` tie whole is refused. A `precaution` is kept whole in a cut, but is no evidence that
    its images are related.
    """

    name: str
    codes: np.ndarray
    named: bool = True
    required: bool = False
    precaution: bool = False


def _codes(keys: Sequence[object]) -> np.ndarray:
    """Number some keys, with -1 for None."""
    return pd.factorize(pd.Series(keys, dtype=object))[0]


def column_ties(columns: dict[str, list[str | None]], chosen: bool) -> list[Tie]:
    """Return a tie for each column of groups, the most binding first. A `chosen` column was named by the user."""
    ties: list[Tie] = []
    for name in sorted(columns, key=lambda name: group_rank(name) or 0):
        codes = _codes([None if cell is None or cell.lower() in MISSING else cell for cell in columns[name]])
        # A column with one value only says where all the images come from.
        if codes.max() > 0 or chosen:
            ties.append(Tie(name, codes, required=chosen or (not ties and must_be_kept_whole(name))))
    return ties


@lru_cache(maxsize=2**16)
def _is_uninformative(folder: str) -> bool:
    """Tell a folder that is a split, or that only stores images or their augmented copies."""
    is_piece = are_storage([folder, folder])
    is_changed = bool(words(folder)) and all(re.fullmatch(_CHANGES, word) for word in words(folder))
    return bool(plain_split(folder)) or is_storage(folder) or is_piece or is_changed


class Paths:
    """Images' paths: their file `stems`, and the distinct `folders` without names of splits, storage or classes."""

    def __init__(self, paths: list[str], classes: Sequence[str]) -> None:
        parts = [path.rpartition("/") for path in paths]
        self.stems = [name.rpartition(".")[0] or name for _, _, name in parts]
        self.folder_of, distinct = pd.factorize(pd.Series([folder for folder, _, _ in parts], dtype=object))
        # A number may be a class in one place and a patient in another.
        worded = {composed(name) for name in classes if not name.isdecimal()}
        self.folders = [
            tuple(
                name
                for name in folder.split("/")
                if name and not _is_uninformative(name) and composed(name) not in worded
            )
            for folder in distinct
        ]


def _source_stem(stem: str) -> str | None:
    """Return the name of the image that a file is an augmented copy of, if its name says that it is one."""
    if _ANY_CHANGE.search(stem):
        for pattern in (_ROBOFLOW, _AUGMENTOR, _KERAS, _CHANGED_AFTER, _CHANGED_BEFORE):
            if match := pattern.fullmatch(stem):
                return match[1]
    return None


def siblings_by_name(paths: Paths, labels: np.ndarray) -> np.ndarray:
    """Return a code that an image shares with its augmented copies, or -1."""
    sources = [_source_stem(stem) for stem in paths.stems]
    if not any(sources):
        return np.full(len(sources), -1)
    images = zip(labels.tolist(), paths.folder_of.tolist(), sources, paths.stems, strict=True)
    keys = [(label, paths.folders[folder], source or stem) for label, folder, source, stem in images]
    codes = _codes(keys)
    is_copy = np.array([source is not None for source in sources])
    # Without a `leaf` beside them, `leaf_crop_1` and `leaf_crop_2` are more likely two leaves than copies of one.
    has_original = np.isin(codes, codes[~is_copy])
    names = zip(paths.stems, sources, strict=True)
    is_numbered = np.array([".rf." in stem or bool(re.search(r"\d", source or stem)) for stem, source in names])
    return np.where(np.isin(codes, codes[is_copy & (has_original | is_numbered)]), codes, -1)


def _are_classes(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether a level of folders only repeats the labels, with one folder for each class."""
    cells = pd.DataFrame({"folder": codes, "label": labels})[codes >= 0].value_counts().reset_index()
    commonest = cells.drop_duplicates("folder")
    return bool(commonest["label"].is_unique and commonest["count"].sum() >= _LEAST_PURITY * cells["count"].sum())


def _is_counted_anew(names: Sequence[str], codes: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether numbered names restart in every class, so that clip1 need not be the same clip in each."""
    if any(map(names_a_person, names)):
        return False
    numbers = [re.findall(r"\d{1,9}", name) for name in names]
    if any(len(in_name) != 1 for in_name in numbers):
        return False
    by_class = defaultdict(set)
    for code, label in np.unique(np.stack([codes, labels])[:, codes >= 0], axis=1).T.tolist():
        by_class[label].add(int(numbers[code][0]))
    # Every class counts from 0 or 1, without a gap.
    return len(by_class) > 1 and all(min(run) <= 1 and max(run) - min(run) < len(run) for run in by_class.values())


def _by_name(title: str, names: Sequence[str], codes: np.ndarray, labels: np.ndarray, named: bool) -> Iterator[Tie]:
    """Tie the images of one name, whatever their classes."""
    if _is_counted_anew(names, codes, labels):
        yield Tie(title, np.where(codes < 0, -1, codes * (labels.max() + 1) + labels), named)
        yield Tie(title, codes, named, precaution=True)
    else:
        yield Tie(title, codes, named)


def folder_ties(paths: Paths, labels: np.ndarray) -> list[Tie]:
    """Return a tie for each level of folders that is neither the classes nor a wrapper."""
    levels: list[list[Tie]] = []
    outer_names = 1
    for depth in range(max(map(len, paths.folders))):
        heads = pd.Series([folder[depth] if depth < len(folder) else None for folder in paths.folders], dtype=object)
        name_of_folder, names = pd.factorize(heads)
        codes = name_of_folder[paths.folder_of]
        named = are_ids(list(names))
        are_splits = all(split_in(name)[0] for name in names) and not named
        if len(names) < (2 if named else _FEWEST_FOLDERS) or are_splits or (not named and _are_classes(codes, labels)):
            continue
        title = f"{FOLDERS} {names[0]}"
        if len(names) >= outer_names:
            levels.append(list(_by_name(title, list(names), codes, labels, named)))
        else:
            # Inner names repeat (every patient has a study1), so the whole path identifies the group.
            whole = _codes([folder[: depth + 1] if depth < len(folder) else None for folder in paths.folders])
            levels.append([Tie(title, whole[paths.folder_of], named)])
        outer_names = max(outer_names, len(names))
    # The inner levels go first, so that they are kept whole even where an outer one cannot be.
    return [tie for level in reversed(levels) for tie in level]


def file_name_ties(paths: Paths, labels: np.ndarray) -> list[Tie]:
    """Return the ties from file names such as `patient12_slice3`, which have a group and then a number within it."""
    matches = map(_GROUP_IN_NAME.search, paths.stems)
    codes, names = pd.factorize(pd.Series([match and match[1].lower() + match[2] for match in matches], dtype=object))
    if len(names) < 2:
        return []
    return list(_by_name(f"file names such as {names[0]}", list(names), codes, labels, named=True))
