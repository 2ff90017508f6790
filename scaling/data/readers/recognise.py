"""Telling what kind of source a path holds."""

import re
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath

from scaling.data.options import DataOptions
from scaling.data.readers.arrays import npz_listing
from scaling.data.readers.file_tree import FileTree, Folder, ZipTree
from scaling.data.readers.image_files import image_listing
from scaling.data.readers.imagenet import KAGGLE_IMAGES, KAGGLE_LABELS
from scaling.data.readers.label_tables import table_files
from scaling.data.readers.labelling import find_tables
from scaling.data.readers.listing import Listing
from scaling.data.readers.parquets import parquet_listing
from scaling.data.readers.table_text import TABLE_SUFFIXES
from scaling.data.readers.tars import TAR_SUFFIXES, tar_listing
from scaling.data.store.index import Layout
from scaling.data.store.watch import WATCHED_FILES, Watch
from scaling.errors import InputError, listed

# Shards and archives are looked for this many folders deep.
_SHARD_DEPTH = 3
# Fewer images than this beside shards or an archive are taken for illustrations.
_FEW_IMAGES = 20
# What to tell the user about files of a known format that is not read, by a pattern for their names.
_ADVICE = {
    r"(data_batch_\d|test_batch)(\.bin)?|batches\.meta.*|cifar-10-.*": (
        "these are CIFAR's pickled batches, and nothing is ever unpickled. Use `data: cifar10`"
    ),
    r"meta|cifar-100-.*": "these are CIFAR-100's pickled batches, and nothing is ever unpickled. Use `data: cifar100`",
    r".*idx[13][-.]ubyte.*": "MNIST's idx files are not read. Use `data: fashion-mnist`, or pass a torchvision Dataset",
    r".*\.(pkl|pickle|pt|pth)": "a pickle can run code, so it is never opened. Load it in Python, and pass the arrays",
    r".*\.(npy|h5|hdf5|mat|arrow)": "these arrays are not read. Load them in Python, and pass (images, labels)",
    r".*\.(zip|7z|rar|tar\.bz2|tar\.xz)": "only a single zip can be read as it is. Unpack them, and give the folder",
}


def _unknown(paths: list[str]) -> InputError:
    names = [PurePosixPath(path).name.lower() for path in paths[:10_000]]
    kinds = Counter(PurePosixPath(name).suffix or "other" for name in names).most_common(5)
    holds = listed((f"{count:,} {kind}" for kind, count in kinds), "and") + " files" if kinds else "no files"
    advice = (text for pattern, text in _ADVICE.items() if any(re.fullmatch(pattern, name) for name in names))
    usual = f"it holds {holds}, and no images. Convert them to PNG or JPEG, or see docs/data.md for the layouts"
    return InputError(f"{next(advice, usual)}.")


def _refuse_options(options: DataOptions, kind: str, taken: tuple[str, ...] = ()) -> None:
    if refused := [name for name in options.stated_keys if name not in taken]:
        raise InputError(f"{refused[0]} has no meaning for {kind}. Remove it.")


def _zip_listing(path: Path, options: DataOptions) -> Listing:
    if not (files := ZipTree(path)).top.count:
        raise InputError(
            f"this zip has no image files. Unzip it, and give the folder. Inside, {_unknown(files.top.other_paths())}"
        )
    return image_listing(files, options)


def _containers(root: Path, paths: list[str], options: DataOptions, folders: list[str]) -> Layout | None:
    """Recognise files that hold many images each."""

    def ending(*suffixes: str) -> list[Path]:
        return [
            root / path for path in sorted(paths, key=lambda path: path.split("/")) if path.lower().endswith(suffixes)
        ]

    if files := ending(".parquet"):
        _refuse_options(options, "parquet files", ("image_column", "label_column", "split_column", "group_column"))
        listing = partial(parquet_listing, root, files, options)
    elif files := ending(*TAR_SUFFIXES):
        _refuse_options(options, "tar shards", ("group_column",))
        listing = partial(tar_listing, root, files, options.group_column)
    elif len(files := ending(".npz") or ending(".zip")) > 1:
        names = listed([file.name for file in files[:5]], "and")
        raise InputError(f"it holds {names}. Give one of them, or unpack them all and give the folder.")
    elif not files:
        return None
    elif files[0].suffix.lower() == ".npz":
        _refuse_options(options, "an .npz file", ("group_column",))
        listing = partial(npz_listing, files[0], options.group_column)
    else:
        listing = partial(_zip_listing, files[0], options)
    return Layout(Watch([*map(str, files), str(root / "classes.txt")], folders), listing)


def _one_table(path: Path, options: DataOptions) -> Layout:
    listing = image_listing(FileTree(path.parent), options, path.name)
    samples = (sample for parts in listing.parts.values() for part in parts for sample in part())
    # The images of a short table are watched one by one, and so are missing ones, which may turn up.
    images = [sample.file for sample in islice(samples, WATCHED_FILES + 1)]
    if len(images) > WATCHED_FILES:
        images = []
    names = [path.name, "classes.txt", *images, *(name for name, _ in listing.missing[:1000])]
    return Layout(Watch([str(path.parent / name) for name in names], []), lambda: listing)


def _has_only_illustrations(top: Folder) -> bool:
    """Tell a few images that lie at the top, or in one plain folder, from a small data set."""
    return top.count < _FEW_IMAGES and len(top.filled) <= 1 and not any(folder.filled for folder in top.filled)


def recognise(path: Path, options: DataOptions) -> Layout:
    if path.is_file():
        if path.suffix.lower() in TABLE_SUFFIXES:
            return _one_table(path, options)
        if layout := _containers(path.parent, [path.name], options, []):
            return layout
        raise _unknown([path.name])
    if (path / KAGGLE_IMAGES).is_dir():
        path = path / KAGGLE_IMAGES
    files = FileTree(path)
    if path.as_posix().endswith(KAGGLE_IMAGES) and files.has(solution := f"../../../{KAGGLE_LABELS}"):
        # Of Kaggle's many other tables, some hold boxes and some only count the images.
        files.top.others.append(solution)
    others = files.top.other_paths()
    class_files = [other for other in others if other.endswith(("classes.txt", "meta.mat"))]
    watch = Watch.of_tree(str(path), files.top, table_files(others) + class_files)
    if _has_only_illustrations(files.top):
        shallow = [other for other in others if other.count("/") <= _SHARD_DEPTH]
        if layout := _containers(path, shallow, options, watch.folders):
            return layout
    if not files.top.count and not table_files(others):
        raise _unknown(others)
    if options.label_file:
        # A table that the user names may lie anywhere, and have any name.
        for table in find_tables(files, others, options.label_file):
            watch.data.extend([f"{path}/{table}", f"{path}/{PurePosixPath(table).with_name('classes.txt')}"])
    return Layout(watch, partial(_folder_listing, files, options))


def _folder_listing(files: FileTree, options: DataOptions) -> Listing:
    try:
        return image_listing(files, options)
    except InputError:
        # A list may name images that lie elsewhere, so only now is it sure that there are none.
        if not files.top.count:
            raise _unknown(files.top.other_paths()) from None
        raise
