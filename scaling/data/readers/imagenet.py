"""ImageNet's own ways to label its flat validation folder."""

from pathlib import PurePosixPath

from scaling.data.readers.file_tree import FileTree, ZipTree
from scaling.data.readers.folders import Tree
from scaling.data.readers.label_tables import Entry, LabelTable
from scaling.data.readers.names import split_in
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


def _labels_in_order(files: FileTree, path: str, split: str, images: list[str]) -> LabelTable:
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


def tables_in_order(files: FileTree, tree: Tree, paths: list[str], tables: list[LabelTable]) -> list[LabelTable]:
    """Label a flat held-out folder from a file that has only a class on each line, in the order of the images."""
    paths = [path for path in paths if is_imagenets(path) or PurePosixPath(path).name.lower() in _MAY_BE_IN_ORDER]
    in_order = []
    for split in ("val", "test"):
        lists = [path for path in paths if split_in(PurePosixPath(path).stem)[0] == split]
        if not lists or any(table.split == split for table in tables):
            continue
        flat = [place for place in tree.all_places if place.split == split and not place.label]
        if images := [path for place in flat for path in place.folder.paths()]:
            in_order.append(_labels_in_order(files, lists[-1], split, images))
    return in_order
