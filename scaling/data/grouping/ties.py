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

# Words that mark a file or a folder as an augmented copy, or as the original of one.
_EDIT_WORDS = (
    r"aug(?:mented|mentation)?|orig(?:inal)?|copy|[hv]?flip(?:ped)?(?:[ _-]?(?:lr|ud|tb|h|v))?|mirror(?:ed)?"
    r"|rot(?:ated?|ation)?|crop(?:ped)?|blur(?:red)?|nois[ey]|bright(?:ness)?|contrast|zoom(?:ed)?|shear(?:ed)?"
    r"|shift(?:ed)?|jitter|resized|scaled"
)
# The names of augmented copies. Each pattern captures the part that an image shares with its copies.
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-z]+", re.I)
_AUGMENTOR = re.compile(r".+?_original_(.+)\.\w+_[0-9a-f-]{36}", re.I)
_EDIT_SUFFIX = re.compile(rf"(.+?)(?:[ _.-]{{1,3}}(?:{_EDIT_WORDS})(?:[ _-]{{0,2}}\(?\d+\)?)?)+", re.I)
# Keras writes aug_SOURCE_RANDOM.
_KERAS = re.compile(r"(aug(?:mented)?_[1-9]\d*)_\d+", re.I)
_EDIT_PREFIX = re.compile(rf"(?:(?:{_EDIT_WORDS})\d*(?: of)?[ _-])+(.+)", re.I)
_ANY_EDIT = re.compile(rf"\.rf\.|{_EDIT_WORDS}", re.I)
# A group word, its number, and later another number, as in patient12_slice3.
_GROUP_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(IN_FILE_NAMES)})[ _-]?(\d+)[^\d].*\d", re.I)
# Fewer folders than this are taken for kinds of images, such as day and night, unless their names are ids.
_MIN_FOLDERS = 3
# The name of every tie of folders starts with this.
FOLDERS = "folders such as"
# Class folders may hold a few images that a table labels otherwise.
_MIN_PURITY = 0.9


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


def column_ties(columns: dict[str, list[str | None]], user_named: bool) -> list[Tie]:
    """Return a tie for each column of groups, larger units first. `user_named` is set under `group_column`."""
    ties: list[Tie] = []
    for name in sorted(columns, key=lambda name: group_rank(name) or 0):
        codes = _codes([None if cell is None or cell.lower() in MISSING else cell for cell in columns[name]])
        # A column with one value only says where all the images come from.
        if codes.max() > 0 or user_named:
            is_first = not ties
            ties.append(Tie(name, codes, required=user_named or (is_first and must_be_kept_whole(name))))
    return ties


@lru_cache(maxsize=2**16)
def _is_uninformative(folder: str) -> bool:
    """Tell a folder that is a split, or that only stores images or their augmented copies."""
    # Asked of two equal siblings, `are_storage` also accepts names such as `batch_3`.
    is_piece = are_storage([folder, folder])
    holds_edits = bool(words(folder)) and all(re.fullmatch(_EDIT_WORDS, word) for word in words(folder))
    return bool(plain_split(folder)) or is_storage(folder) or is_piece or holds_edits


class Paths:
    """Images' paths: their file `stems`, and the distinct `folders` without names of splits, storage or classes.

    `folder_of` is each image's index in `folders`.
    """

    def __init__(self, paths: list[str], classes: Sequence[str]) -> None:
        parts = [path.rpartition("/") for path in paths]
        self.stems = [name.rpartition(".")[0] or name for _, _, name in parts]
        self.folder_of, distinct = pd.factorize(pd.Series([folder for folder, _, _ in parts], dtype=object))
        # Numbers stay in the paths, since one may be a class in one place and a patient in another.
        class_names = {composed(name) for name in classes if not name.isdecimal()}
        self.folders = [
            tuple(
                name
                for name in folder.split("/")
                if name and not _is_uninformative(name) and composed(name) not in class_names
            )
            for folder in distinct
        ]


def _original_stem(stem: str) -> str | None:
    """Return the name of the image that a file is an augmented copy of, if its name says that it is one."""
    if _ANY_EDIT.search(stem):
        for pattern in (_ROBOFLOW, _AUGMENTOR, _KERAS, _EDIT_SUFFIX, _EDIT_PREFIX):
            if match := pattern.fullmatch(stem):
                return match[1]
    return None


def siblings_by_name(paths: Paths, labels: np.ndarray) -> np.ndarray:
    """Return a code that an image shares with its augmented copies, or -1."""
    originals = [_original_stem(stem) for stem in paths.stems]
    if not any(originals):
        return np.full(len(originals), -1)
    images = zip(labels.tolist(), paths.folder_of.tolist(), originals, paths.stems, strict=True)
    keys = [(label, paths.folders[folder], original or stem) for label, folder, original, stem in images]
    codes = _codes(keys)
    is_copy = np.array([original is not None for original in originals])
    # Without a `leaf` beside them, `leaf_crop_1` and `leaf_crop_2` are more likely two leaves than copies of one.
    has_original = np.isin(codes, codes[~is_copy])
    names = zip(paths.stems, originals, strict=True)
    is_numbered = np.array([".rf." in stem or bool(re.search(r"\d", original or stem)) for stem, original in names])
    sibling_codes = codes[is_copy & (has_original | is_numbered)]
    return np.where(np.isin(codes, sibling_codes), codes, -1)


def _are_classes(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether a level of folders only repeats the labels, with one folder for each class."""
    cells = pd.DataFrame({"folder": codes, "label": labels})[codes >= 0].value_counts().reset_index()
    # The counts are in falling order, so this keeps each folder's commonest label.
    commonest = cells.drop_duplicates("folder")
    return bool(commonest["label"].is_unique and commonest["count"].sum() >= _MIN_PURITY * cells["count"].sum())


def _restarts_in_each_class(names: Sequence[str], codes: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether numbered names restart in every class, so that clip1 need not be the same clip in each."""
    if any(map(names_a_person, names)):
        return False
    numbers = [re.findall(r"\d{1,9}", name) for name in names]
    if any(len(in_name) != 1 for in_name in numbers):
        return False
    by_class = defaultdict(set)
    has_code = codes >= 0
    for code, label in set(zip(codes[has_code].tolist(), labels[has_code].tolist(), strict=True)):
        by_class[label].add(int(numbers[code][0]))
    # Every class counts from 0 or 1, without a gap.
    return len(by_class) > 1 and all(min(run) <= 1 and max(run) - min(run) < len(run) for run in by_class.values())


def _by_name(title: str, names: Sequence[str], codes: np.ndarray, labels: np.ndarray, named: bool) -> Iterator[Tie]:
    """Tie the images of one name. If names restart in each class, the tie across classes is only a precaution."""
    if _restarts_in_each_class(names, codes, labels):
        code_and_label = codes * (labels.max() + 1) + labels
        yield Tie(title, np.where(codes < 0, -1, code_and_label), named)
        yield Tie(title, codes, named, precaution=True)
    else:
        yield Tie(title, codes, named)


def folder_ties(paths: Paths, labels: np.ndarray) -> list[Tie]:
    """Return a tie for each level of folders that divides the images into groups, and not into classes or splits."""
    levels: list[list[Tie]] = []
    outer_name_count = 1
    for depth in range(max(map(len, paths.folders))):
        at_depth = [folder[depth] if depth < len(folder) else None for folder in paths.folders]
        name_of_folder, names = pd.factorize(pd.Series(at_depth, dtype=object))
        codes = name_of_folder[paths.folder_of]
        named = are_ids(list(names))
        if len(names) < (2 if named else _MIN_FOLDERS):
            continue
        are_splits = all(split_in(name)[0] for name in names)
        if not named and (are_splits or _are_classes(codes, labels)):
            continue
        title = f"{FOLDERS} {names[0]}"
        if len(names) >= outer_name_count:
            levels.append(list(_by_name(title, list(names), codes, labels, named)))
        else:
            # Inner names repeat (every patient has a study1), so the whole path identifies the group.
            path_codes = _codes([folder[: depth + 1] if depth < len(folder) else None for folder in paths.folders])
            levels.append([Tie(title, path_codes[paths.folder_of], named)])
        outer_name_count = max(outer_name_count, len(names))
    # The inner levels go first, so that they are kept whole even where an outer one cannot be.
    return [tie for level in reversed(levels) for tie in level]


def file_name_ties(paths: Paths, labels: np.ndarray) -> list[Tie]:
    """Return the ties from file names such as `patient12_slice3`, which have a group and then a number within it."""
    matches = map(_GROUP_IN_NAME.search, paths.stems)
    group_of_file = [match[1].lower() + match[2] if match else None for match in matches]
    codes, names = pd.factorize(pd.Series(group_of_file, dtype=object))
    if len(names) < 2:
        return []
    return list(_by_name(f"file names such as {names[0]}", list(names), codes, labels, named=True))
