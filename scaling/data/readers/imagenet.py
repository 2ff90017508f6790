"""ImageNet's own ways to label its flat validation folder."""

from pathlib import PurePosixPath

from scaling.data.readers.file_tree import FileTree, ZipTree
from scaling.data.readers.label_tables import Entry, LabelTable
from scaling.errors import InputError, located

KAGGLE_IMAGES = "ILSVRC/Data/CLS-LOC"
KAGGLE_LABELS = "LOC_val_solution.csv"
_DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"
_IN_ORDER = (_DEVKIT_LABELS, "imagenet_2012_validation_synset_labels.txt")
_MAY_BE_IN_ORDER = ("val_labels.txt", "val.txt", "test_labels.txt", "test.txt")


def _devkit_synsets(files: FileTree, labels: str) -> dict[str, str]:
    # The devkit numbers classes in an order of its own, which is not that of the sorted folders.
    from scipy.io import loadmat

    meta = (files.root / labels).with_name("meta.mat")
    if isinstance(files, ZipTree) or not meta.is_file():
        raise InputError(f"{labels} needs the devkit's meta.mat beside it, which says what its numbers mean. Add it.")
    return {str(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in loadmat(meta, simplify_cells=True)["synsets"]}


def is_imagenets(path: str) -> bool:
    return PurePosixPath(path).name in _IN_ORDER


def is_in_order(path: str) -> bool:
    """Tell by its name whether a file may hold just one class per line, in the order of the images."""
    return is_imagenets(path) or PurePosixPath(path).name.lower() in _MAY_BE_IN_ORDER


def labels_in_order(files: FileTree, path: str, split: str, images: list[str]) -> LabelTable:
    with located(path):
        text = files.text(path)
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(lines) != len(images):
        raise InputError(f"{path} has {len(lines)} labels for {len(images)} images. Restore the missing ones.")
    synsets = _devkit_synsets(files, path) if path.endswith(_DEVKIT_LABELS) else {}
    entries = [
        Entry(image, (synsets.get(name, name),), None, (), line)
        for image, (line, name) in zip(images, lines, strict=True)
    ]
    return LabelTable(path, split, len(lines), False, entries)
