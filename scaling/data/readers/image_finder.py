"""Finding the image that a table's cell names, though the name may lack its folder or its extension."""

import posixpath
from collections import defaultdict
from functools import cache, cached_property

from scaling.data.readers.class_names import composed
from scaling.data.readers.file_tree import FileTree, Folder
from scaling.data.readers.folders import remove_masks, split_in_path
from scaling.data.transforms.images import SUFFIXES

# A table may still have the name of the scan that an image was made from.
_SUFFIXES = (*SUFFIXES, ".dcm")


def _bare(path: str) -> str:
    path = composed(path)
    return path.rpartition(".")[0] if path.lower().endswith(_SUFFIXES) else path


def _key(path: str) -> str:
    stem = _bare(path.rpartition("/")[2])
    # A spreadsheet drops the zeros in front of a number.
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem.lower()


def _folders_agree(cell: str, path: str) -> bool:
    """Tell whether one's folders end with the other's, as where a table was written on another machine."""
    ours, theirs = (f"/{composed(each).lower().lstrip('/')}".rpartition("/")[0] for each in (path, cell))
    return ours.endswith(theirs) or theirs.endswith(ours)


def _folder_key(folder: str) -> str:
    return composed(folder.rpartition("/")[2]).lower()


def _with_folder(path: str) -> str:
    return f"{_folder_key(path.rpartition('/')[0])}/{_key(path)}"


def as_path(cell: str) -> str:
    cell = cell.replace("\\", "/")
    return posixpath.normpath(cell) if "./" in cell or "//" in cell else cell


class ImageFinder:
    """`splits` gives the split of each image whose folders name one. Only its whole path finds one of the `masks`."""

    def __init__(self, files: FileTree, splits: dict[str, str], masks: list[str]) -> None:
        self.files, self._splits, self._masks = files, splits, masks

    @cached_property
    def _known(self) -> set[str] | None:
        return {*self.files.top.paths(), *self._masks} if self.files.is_listed else None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        remove_masks(self.files.top)
        for path in self.files.top.paths():
            found[_key(path)].append(path)
        return found

    @cached_property
    def _by_folder_and_key(self) -> dict[str, list[str]]:
        """Each of a thousand classes may have a 1.jpg."""
        found, folder_key = defaultdict(list), cache(_folder_key)
        for key, paths in self._by_key.items():
            for path in paths:
                found[f"{folder_key(path.rpartition('/')[0])}/{key}"].append(path)
        return found

    @cached_property
    def _innermost(self) -> dict[str, list[Folder]]:
        found = defaultdict(list)
        for folder in (folder for folder in self.files.top.walk() if folder.prefix and folder.images):
            found[_with_folder(folder.prefix[:-1])].append(folder)
            found[_key(folder.name)].append(folder)
        return found

    def inside(self, cell: str) -> list[str]:
        """Return the images in the one folder that a cell names, such as a patient's."""
        cell = cell.rstrip("/")
        found = self._innermost.get(_with_folder(cell) if "/" in cell else _key(cell), [])
        found = [folder for folder in found if "/" not in cell or _folders_agree(cell, folder.prefix[:-1])]
        return [found[0].prefix + name for name in found[0].images] if len(found) == 1 else []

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

    def search(self, cell: str, folder: str, split: str | None) -> list[str]:
        """Return the images that a cell of a table in `folder` could mean, on a row of some split."""
        if path := self.directly(cell, folder):
            return [path]
        found = self._by_key.get(_key(cell), [])
        if "/" in cell:
            found = found and (
                self._by_folder_and_key.get(_with_folder(cell)) or self._by_folder_and_key.get(f"/{_key(cell)}", [])
            )
            alike = [path for path in found if cell.startswith("/") and split_in_path(path) == split_in_path(cell)]
            found = [path for path in found if _folders_agree(cell, path)] or alike * (len(found) == 1)
        elif split and self._splits_share_names:
            # An image that is missing from train/ is not the one of its name in test/.
            found = [path for path in found if self.split(path) in (split, None)] or (
                [path for path in found if self.split(path) == "train"] if split == "val" else []
            )
        if len(found) < 2:
            return found
        name = composed(cell.rpartition("/")[2])
        for better in (
            lambda path: path.startswith(folder),
            lambda path: self.split(path) == split,
            lambda path: f"/{composed(path)}".endswith(f"/{name}") or f"/{_bare(path)}".endswith(f"/{name}"),
        ):
            found = list(filter(better, found)) or found
        return found
