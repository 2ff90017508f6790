"""Class folders: `train/cat/1.jpg`, with or without split folders, and flat validation folders with a label file."""

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath

from scaling.data.readers.listing import (
    WATCHED_FILES,
    Layout,
    Listing,
    Part,
    Sample,
    class_number,
    entries,
    find_header,
    sorted_classes,
    split_named,
    text_lines,
    walk,
)
from scaling.data.transforms.images import is_image_name
from scaling.errors import InputError

_KAGGLE_IMAGES = Path("ILSVRC/Data/CLS-LOC")
_DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"
_LABEL_FILES = (
    *("LOC_{split}_solution.csv", "{split}_annotations.txt", "{split}_labels.csv", "{split}_labels.txt"),
    *("{split}.csv", "{split}.txt"),
)
_VALIDATION_LABEL_FILES = (
    "imagenet_2012_validation_synset_labels.txt",
    *(f"{folder}{_DEVKIT_LABELS}" for folder in ("", "data/", "ILSVRC2012_devkit_t12/data/")),
)
_PARTS, _FILES_PER_PART = 256, 4096


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def _images(folder: Path) -> Iterator[Path]:
    return (Path(entry) for entry in walk(folder) if is_image_name(entry.name))


def _class_folders(folder: Path) -> list[Path]:
    """Return the subfolders that hold images. Tiny ImageNet's `val/images` is a flat folder, not a class."""
    found = [sub for sub in _subfolders(folder) if any(is_image_name(entry.name) for entry in walk(sub))]
    return [] if [sub.name for sub in found] in (["images"], ["unknown"]) else found


def _label_file(folder: Path, root: Path, split: str) -> Path | None:
    names = [name.format(split=split) for name in _LABEL_FILES] + list(_VALIDATION_LABEL_FILES) * (split == "val")
    kaggle = root.parents[2:3] if root.parts[-3:] == _KAGGLE_IMAGES.parts else ()
    options = [folder / "labels.csv", *(place / name for place in (folder, root, *kaggle) for name in names)]
    return next((path for path in options if path.is_file()), None)


def _devkit_synsets(labels: Path) -> dict[str, str]:
    # The devkit numbers classes in an order of its own, which is not that of the sorted folders.
    from scipy.io import loadmat

    if not (meta := labels.with_name("meta.mat")).is_file():
        raise InputError(f"{labels} needs the devkit's meta.mat beside it, which says what its numbers mean. Add it.")
    return {str(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in loadmat(meta, simplify_cells=True)["synsets"]}


def _flat_labels(labels: Path, images: list[Path], numbers: dict[str, int]) -> list[int]:
    """Read a label file: a class on each line in the order of the images, or an image's name and then its class."""
    lines = [(number, re.split(r'"?\s*[,;\t]\s*"?', line.strip('"\t'))) for number, line in text_lines(labels)]
    if header := find_header(labels):
        lines = [(number, list(header.cells(line))) for number, line in text_lines(labels) if number > header.line]
    lines = [(number, cells if len(cells) > 1 else cells[0].split(maxsplit=1)) for number, cells in lines]
    if all(len(cells) == 1 for _, cells in lines):
        if len(lines) != len(images):
            raise InputError(f"{labels} has {len(lines)} labels for {len(images)} images. Restore the missing ones.")
        synsets = _devkit_synsets(labels) if labels.name == _DEVKIT_LABELS else {}
        return [class_number(numbers, synsets.get(name, name), f"{labels}: line {line}") for line, (name,) in lines]
    named = {
        PurePath(cells[0]).stem if is_image_name(cells[0]) else cells[0]: (line, cells[1])
        for line, cells in lines
        if len(cells) > 1
    }
    found = []
    for image in images:
        if image.stem not in named:
            raise InputError(f"{labels} has no line for {image.name}. Add one, or remove the image.")
        line, text = named[image.stem]
        # Kaggle's file follows the class with its boxes.
        found.append(
            class_number(numbers, text if text in numbers else text.partition(" ")[0], f"{labels}: line {line}")
        )
    return found


def _flat_parts(folder: Path, root: Path, split: str, numbers: dict[str, int], notes: list[str]) -> list[Part]:
    images, labels = list(_images(folder)), _label_file(folder, root, split)
    if labels is None and split == "val" and images:
        raise InputError(
            f"{folder} is a flat folder, with no class folders and no label file. Put LOC_val_solution.csv, ImageNet's "
            f"devkit or val_labels.csv (image, class) in {root}, or sort the images into class folders."
        )
    if labels is None:
        notes.append(f"{folder.name}/ has no labels, so it is never scored")
        return []
    names = (str(image.relative_to(root)) for image in images)
    samples = [
        Sample(name, (label,), name) for name, label in zip(names, _flat_labels(labels, images, numbers), strict=True)
    ]
    return [
        partial(iter, samples[start : start + _FILES_PER_PART]) for start in range(0, len(samples), _FILES_PER_PART)
    ]


def _class_samples(root: Path, folders: list[tuple[Path, int]]) -> Iterator[Sample]:
    for folder, label in folders:
        for image in _images(folder):
            name = str(image.relative_to(root))
            yield Sample(name, (label,), name)


def _listing(root: Path, splits: dict[str, Path]) -> Listing:
    folders = {split: _class_folders(folder) for split, folder in splits.items()}
    if not folders["train"]:
        raise InputError(
            f"{splits['train']} has no class folders with images in them. Sort the images into one folder per class, "
            "or give tar shards, parquet files or a list file."
        )
    listing = Listing({}, sorted_classes(folder.name for folder in folders["train"]))
    numbers = {name: number for number, name in enumerate(listing.classes or ())}
    for split, found in folders.items():
        if not found:
            listing.parts[split] = _flat_parts(splits[split], root, split, numbers, listing.notes)
            continue
        labelled = [(folder, class_number(numbers, folder.name, folder)) for folder in found]
        step = -(-len(labelled) // _PARTS)
        listing.parts[split] = [
            partial(_class_samples, root, labelled[at : at + step]) for at in range(0, len(found), step)
        ]
        if loose := [entry.name for entry in entries(splits[split]) if is_image_name(entry.name)]:
            listing.notes.append(f"{len(loose)} images, such as {loose[0]}, are in no class folder and are not used")
    return listing


def folder_layout(root: Path) -> Layout:
    root = root / _KAGGLE_IMAGES if (root / _KAGGLE_IMAGES).is_dir() else root
    splits: dict[str, Path] = {}
    for folder in (subfolders := _subfolders(root)):
        if (split := split_named(folder.name)) and splits.setdefault(split, folder) != folder:
            raise InputError(f"{splits[split]} and {folder} are both the {split} split. Keep one.")
    # A "train" among other folders, with no folders of its own, is the class of railway trains.
    if "train" not in splits or (len(subfolders) > len(splits) and not _subfolders(splits["train"])):
        if set(splits) - {"train"} and len(subfolders) == len(splits):
            raise InputError(f"{root} has no train folder. Add one, or give the folder that holds the class folders.")
        splits = {"train": root}
    watched = [path for folder in splits.values() for path in (folder, *_subfolders(folder))]
    watched += filter(None, (_label_file(folder, root, split) for split, folder in splits.items() if split != "train"))
    files = list(
        itertools.islice((image for folder in splits.values() for image in _images(folder)), WATCHED_FILES + 1)
    )
    return Layout(root, watched + (files if len(files) <= WATCHED_FILES else []), partial(_listing, root, splits))
