"""What the name of a folder, a file or a column says: a split, mere storage, or masks."""

import re
from functools import lru_cache
from pathlib import Path, PurePath

SPLITS = ("train", "val", "test")
# What people write in a cell for which they have no value.
MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "?", "-", "-1", "-1.0"}
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_ALL_SPLIT_WORDS = _SPLIT_WORDS | {"trainval": "train", "trn": "train", "tst": "test", "holdout": "test"}
_ALL_SPLIT_WORDS |= dict.fromkeys(("eval", "evaluation", "validate"), "val")
# Nobody calls a class by one of these.
_STORAGE = {"images", "image", "imgs", "img", "jpg", "jpgs", "jpeg", "jpegs", "png", "pngs", "data", "dataset", "files"}
_PIECES = {"part", "batch", "shard", "chunk", "fold", "archive", "folder", "upload", "set"}
_FILLERS = _STORAGE | _PIECES | {"all", "raw", "resized", "split", "photos", "pictures", "pics", "x"}
_MASKS = {"mask", "masks", "trimaps", "segmentation", "segmentations", "annotations", "labels", "gt", "groundtruth"}
_JOINED = re.compile(r"^(train|training|test|testing|val|valid|validation)(?=(set|data|images|imgs|list|labels)$)")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Return the words of a name, without its numbers: `trainImages_2` has train and images."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\dA-Za-z_]+", name[:300])
    return tuple(part for word in parts for part in _JOINED.sub(r"\1 ", word.lower()).split())


def split_named(name: str) -> str | None:
    """Return the split if the whole name is a usual word for one, such as `training` or `valid`."""
    return _SPLIT_WORDS.get(name.lower())


def split_in(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the split that a name mentions, and its other words that mean something: `seg_train_set` has seg."""
    parts = " ".join(words(name)).replace("train val", "trainval").replace("hold out", "holdout").split()
    splits = {_ALL_SPLIT_WORDS[word] for word in parts if word in _ALL_SPLIT_WORDS}
    others = tuple(word for word in parts if word not in _ALL_SPLIT_WORDS and word not in _FILLERS)
    return (splits.pop() if len(splits) == 1 else None), others


def plain_split(name: str) -> str | None:
    """Return the split of a name that says nothing else, as `Training Set` and `test_images` do."""
    split, others = split_in(name)
    return None if others else split


def split_of(path: PurePath) -> str | None:
    """Return the split that a file's name shows, or else its folders' names: `data/validation-00001.parquet` is val."""
    for part in reversed(path.parts):
        splits = {split for word in re.findall(r"[a-z]+", part.lower()) if (split := split_named(word))}
        if len(splits) == 1:
            return splits.pop()
    return None


def by_split(files: list[Path], root: Path, notes: list[str]) -> dict[str, list[Path]]:
    """Sort shard files into splits. Where none is named for one, all are training data."""
    splits: dict[str | None, list[Path]] = {}
    for file in files:
        splits.setdefault(split_of(file.relative_to(root)), []).append(file)
    if set(splits) == {None}:
        return {"train": files}
    if others := splits.pop(None, None):
        notes.append(f"{len(others)} files, such as {others[0].name}, have no split in their names, and are not used")
    return {str(split): members for split, members in splits.items()}


def is_storage(name: str) -> bool:
    """Tell a name that only says that images are kept here, such as `images` or `JPEGImages`."""
    return not _STORAGE.isdisjoint(words(name)) and _FILLERS.issuperset(words(name))


def are_storage(names: list[str]) -> bool:
    """Tell whether sibling folders only divide up the files, as `images_001` and `images_002` do."""
    alike = len({words(name) for name in names}) == 1 and not (_STORAGE | _PIECES).isdisjoint(words(names[0]))
    return all(map(is_storage, names)) or (alike and len(names) > 1 and not {"class", "label"} & set(words(names[0])))


def is_masks(name: str) -> bool:
    parts = [word for word in words(name) if word not in _FILLERS and not plain_split(word)]
    return "".join(parts) in _MASKS or (bool(parts) and parts[-1] in ("masks", "segmentations"))
