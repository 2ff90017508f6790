"""Noticing, by the sizes and times of a few files and folders, that a source has changed."""

import hashlib
import os
from dataclasses import dataclass

from scaling.data.readers.file_tree import Folder

# Up to this many files are looked at one by one on every opening. Beyond it, only their folders and tables are.
WATCHED_FILES = 20_000


def stat_digest(paths: list[str]) -> str:
    """Hash the names, sizes and modification times of some paths, which need not exist."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            state = os.stat(path)  # noqa: PTH116
            digest.update(repr((path, state.st_size, state.st_mtime_ns)).encode())
        except (OSError, ValueError):
            digest.update(repr(path).encode())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Watch:
    """Paths to watch. A change in `data` needs a new index, and one in `folders` only a new scan of the source."""

    data: list[str]
    folders: list[str]

    @classmethod
    def of_tree(cls, root: str, top: Folder, tables: list[str]) -> "Watch":
        folders = list(top.walk())[:WATCHED_FILES]
        image_folders = [folder.prefix for folder in folders if folder.images]
        images = top.paths() if top.count <= WATCHED_FILES else image_folders
        return cls([f"{root}/{path}" for path in (*images, *tables)], [f"{root}/{folder.prefix}" for folder in folders])
