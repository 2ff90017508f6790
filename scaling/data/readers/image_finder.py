"""Finding the image that a table's cell names, though the name may lack its folder or its extension."""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from typing import TypeVar

from scaling.data.readers.class_names import composed
from scaling.data.readers.file_tree import FileTree, Folder
from scaling.data.readers.folders import split_in_path
from scaling.data.readers.masks import remove_masks
from scaling.data.transforms.images import SUFFIXES

# A table may still have the name of the scan that an image was made from.
_SUFFIXES = (*SUFFIXES, ".dcm")

_Candidate = TypeVar("_Candidate")


def preferred(candidates: list[_Candidate], *preferences: Callable[[_Candidate], object]) -> list[_Candidate]:
    """Keep the candidates that meet each preference in turn, passing over any that none meets."""
    for preference in preferences:
        candidates = list(filter(preference, candidates)) or candidates
    return candidates


def _bare(path: str) -> str:
    path = composed(path)
    return path.rpartition(".")[0] if path.lower().endswith(_SUFFIXES) else path


def _key(path: str) -> str:
    stem = _bare(path.rpartition("/")[2])
    # A spreadsheet drops the zeros in front of a number.
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem.lower()


def _folders_agree(cell: str, path: str) -> bool:
    """Tell whether the folders of either path end with those of the other, as in a table from another machine."""
    path_folders, cell_folders = (f"/{composed(text).lower().lstrip('/')}".rpartition("/")[0] for text in (path, cell))
    return path_folders.endswith(cell_folders) or cell_folders.endswith(path_folders)


def _folder_key(folder: str) -> str:
    return composed(folder.rpartition("/")[2]).lower()


def _with_folder(path: str) -> str:
    return f"{_folder_key(path.rpartition('/')[0])}/{_key(path)}"


def as_path(cell: str) -> str:
    cell = cell.replace("\\", "/")
    return posixpath.normpath(cell) if "./" in cell or "//" in cell else cell


class ImageFinder:
    """Finds the images that cells name. `splits` has the split of each image. `masks` match by full path only."""

    def __init__(self, files: FileTree, splits: dict[str, str], masks: list[str]) -> None:
        self.files = files
        self._splits = splits
        self._masks = masks

    @cached_property
    def _known(self) -> set[str] | None:
        return {*self.files.top.paths(), *self._masks} if self.files.is_listed else None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        remove_masks(self.files.top)
        for path in self.files.top.paths():
            index[_key(path)].append(path)
        return index

    @cached_property
    def _by_folder_and_key(self) -> dict[str, list[str]]:
        """Images by folder and name, since every class folder may have a 1.jpg."""
        index = defaultdict(list)
        folder_key = cache(_folder_key)
        for key, paths in self._by_key.items():
            for path in paths:
                index[f"{folder_key(path.rpartition('/')[0])}/{key}"].append(path)
        return index

    @cached_property
    def _innermost(self) -> dict[str, list[Folder]]:
        index = defaultdict(list)
        for folder in self.files.top.walk():
            if folder.prefix and folder.images:
                index[_with_folder(folder.prefix[:-1])].append(folder)
                index[_key(folder.name)].append(folder)
        return index

    def inside(self, cell: str) -> list[str]:
        """Return the images in the one folder that a cell names, such as a patient's."""
        cell = cell.rstrip("/")
        folders = self._innermost.get(_with_folder(cell) if "/" in cell else _key(cell), [])
        folders = [folder for folder in folders if "/" not in cell or _folders_agree(cell, folder.prefix[:-1])]
        return [folders[0].prefix + name for name in folders[0].images] if len(folders) == 1 else []

    @cached_property
    def _splits_share_names(self) -> bool:
        return any(len(paths) > 1 and len(set(map(self.split, paths))) > 1 for paths in self._by_key.values())

    def split(self, path: str) -> str | None:
        return self._splits.get(path) or split_in_path(path)

    def directly(self, cell: str, folder: str) -> str | None:
        """Return the image at a path that starts from the table's folder, or from the source's."""
        if not cell.lower().endswith(SUFFIXES) or "\0" in cell:
            return None
        if not folder and self._known and cell in self._known:
            return cell
        for path in dict.fromkeys([cell if cell.startswith("/") else as_path(folder + cell), cell]):
            outside = self._known is None or path.startswith(("/", "."))
            if self.files.has(path) if outside else path in (self._known or ()):
                return path
        return None

    def _in_its_folder(self, cell: str) -> list[str]:
        """Return the images that a cell with folders in it could mean."""
        index = self._by_folder_and_key
        paths = index.get(_with_folder(cell)) or index.get(f"/{_key(cell)}", [])
        # An absolute path from another machine may share only its last folder with ours.
        if len(paths) == 1 and cell.startswith("/") and split_in_path(paths[0]) == split_in_path(cell):
            return paths
        return [path for path in paths if _folders_agree(cell, path)]

    def search(self, cell: str, folder: str, split: str | None) -> list[str]:
        """Return the images that a cell of a table in `folder` could mean, on a row of some split."""
        if path := self.directly(cell, folder):
            return [path]
        paths = self._by_key.get(_key(cell), [])
        if paths and "/" in cell:
            paths = self._in_its_folder(cell)
        elif split and self._splits_share_names:
            # An image that is missing from train/ is not the one of its name in test/. But val is often cut from train.
            in_split = [path for path in paths if self.split(path) in (split, None)]
            paths = in_split or [path for path in paths if split == "val" and self.split(path) == "train"]
        if len(paths) < 2:
            return paths
        name = "/" + composed(cell.rpartition("/")[2])
        return preferred(
            paths,
            lambda path: path.startswith(folder),
            lambda path: self.split(path) == split,
            lambda path: f"/{composed(path)}".endswith(name) or f"/{_bare(path)}".endswith(name),
        )
