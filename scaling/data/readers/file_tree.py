"""The files under a folder or in a zip, listed once."""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from scaling.data.readers.listing import Sample
from scaling.data.transforms.images import MAX_FILE_BYTES, SUFFIXES, is_hidden
from scaling.delimited import decode
from scaling.errors import InputError

MAX_DEPTH = 16
MAX_TABLE_BYTES = 2_000_000_000
# Our own output may lie among the data, and has pictures of its own.
_OUR_MARKERS = ("study.json", "pack.json")


@dataclass(eq=False)
class Folder:
    """`prefix` is its path from the source, with a closing slash. `images` and `others` are sorted file names."""

    name: str
    prefix: str
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.images) + sum(folder.count for folder in self.folders)

    @property
    def filled(self) -> list["Folder"]:
        """The subfolders that hold images."""
        return [folder for folder in self.folders if folder.count]

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def paths(self) -> list[str]:
        """Return all images below, ordered by name at each level, whatever the order in which a disk lists them."""
        paths = [self.prefix + name for name in self.images]
        paths += [path for folder in self.folders for path in folder.paths()]
        return sorted(paths, key=lambda path: path.split("/")) if self.images and self.filled else paths

    def other_paths(self) -> list[str]:
        return [folder.prefix + name for folder in self.walk() for name in folder.others]

    def add(self, names: list[str]) -> None:
        for name in sorted(names):
            (self.images if name.lower().endswith(SUFFIXES) else self.others).append(name)


def _scan(path: str, name: str, prefix: str, above: tuple[tuple[int, int], ...]) -> Folder:
    folder = Folder(name, prefix)
    state = os.stat(path)  # noqa: PTH116
    # A link may lead back to a folder above it.
    if (identity := (state.st_dev, state.st_ino)) in above:
        return folder
    if len(above) > MAX_DEPTH:
        raise InputError(f"{prefix} is more than {MAX_DEPTH} folders deep. Give a folder that is nearer to the images.")
    with os.scandir(path) as listing:
        entries = [entry for entry in listing if not is_hidden(entry.name) and entry.name != "lost+found"]
    files = [entry.name for entry in entries if not entry.is_dir()]
    folders = [entry.name for entry in entries if entry.is_dir()]
    if not (above and any(marker in files for marker in _OUR_MARKERS)):
        folder.add(files)
        folder.folders = [_scan(f"{path}/{sub}", sub, f"{prefix}{sub}/", (*above, identity)) for sub in sorted(folders)]
    return folder


class FileTree:
    """A folder on disk. Paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def top(self) -> Folder:
        return _scan(str(self.root), self.root.name, "", ())

    @property
    def is_listed(self) -> bool:
        return "top" in vars(self)

    def has(self, path: str) -> bool:
        return os.path.isfile(os.path.join(self.root, path))  # noqa: PTH113, PTH118

    def _read(self, path: str, limit: int) -> bytes | None:
        return (self.root / path).read_bytes() if (self.root / path).stat().st_size <= limit else None

    def text(self, path: str) -> str:
        if (content := self._read(path, MAX_TABLE_BYTES)) is None:
            raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES // 10**9} GB. Cut it in several.")
        return decode(content)

    def sample(self, path: str, labels: tuple[int, ...]) -> Sample:
        return Sample(path, labels, path, path=path)


@lru_cache(maxsize=1)
def _archive(path: Path, modified: int, process: int) -> zipfile.ZipFile:
    """Open a zip once in each process, since forked ones would share its place in the file."""
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Copy or download it again.") from None


class ZipTree(FileTree):
    """The inside of a zip. Nothing is extracted, so a path in it is only a name."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.parent)
        self._key = path, path.stat().st_mtime_ns
        self._members = {}
        for member in _archive(*self._key, os.getpid()).infolist():
            parts = PurePosixPath(member.filename.replace("\\", "/").lstrip("/")).parts
            if not member.is_dir() and not any(map(is_hidden, parts)):
                self._members["/".join(parts)] = member
        self.top = self._folder(path.stem, "", list(self._members))

    def _folder(self, name: str, prefix: str, paths: list[str]) -> Folder:
        if prefix.count("/") > MAX_DEPTH:
            raise InputError(f"{prefix} is more than {MAX_DEPTH} folders deep. Zip a folder nearer to the images.")
        folder = Folder(name, prefix)
        below: dict[str, list[str]] = {}
        for head, slash, rest in (path.partition("/") for path in paths):
            below.setdefault(head if slash else "", []).append(rest or head)
        folder.add(below.pop("", []))
        folder.folders = [self._folder(sub, f"{prefix}{sub}/", below[sub]) for sub in sorted(below)]
        return folder

    def has(self, path: str) -> bool:
        return path in self._members

    def _read(self, path: str, limit: int) -> bytes | None:
        try:
            member = self._members[path]
            return _archive(*self._key, os.getpid()).read(member) if member.file_size <= limit else None
        except InputError:
            raise
        except Exception as error:  # Each compression raises its own kind, and so does a password.
            raise InputError(f"{path} cannot be read from the zip ({error}). Unzip it, and give the folder.") from None

    def sample(self, path: str, labels: tuple[int, ...]) -> Sample:
        if not self.has(path):
            return Sample(path, labels, fault="there is no such file")
        content = self._read(path, MAX_FILE_BYTES)
        fault = "it is larger than the limit" if content is None else ""
        return Sample(path, labels, content=content, fault=fault, path=path)
