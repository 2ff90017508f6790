"""Telling segmentation masks from images, so that they do not become a class or examples of one."""

import re

from scaling.data.readers.file_tree import Folder
from scaling.data.readers.names import is_masks, is_storage

_MASK_ENDING = re.compile(r"[ _.-](mask|segmentation|seg|gt)([ _-]?\d+)?$", re.I)


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def _masked_stem(path: str) -> str:
    """Return the stem of the image that a mask is named after."""
    return _MASK_ENDING.sub("", _stem(path))


def _holds_masks(folder: Folder, parent: Folder) -> bool:
    """Tell whether a folder holds masks. A class may be called `mask` too, so matching images are also required."""
    if not is_masks(folder.name):
        return False
    siblings = [other for other in parent.filled if not is_masks(other.name)]
    if len(parent.images) >= folder.count or any(is_storage(other.name) for other in siblings):
        return True
    if folder.name.lower() == "mask" and not folder.filled:
        return False
    stems = {_stem(path) for other in siblings for path in other.paths()}
    mask_stems = [_masked_stem(path) for path in folder.paths()]
    # Where every class numbers its files from 0, names say nothing.
    distinct = bool(folder.filled) or not all(map(str.isdecimal, mask_stems))
    return distinct and sum(stem in stems for stem in mask_stems) >= 0.9 * len(mask_stems)


def remove_masks(folder: Folder) -> list[str]:
    """Take the segmentation masks out of a tree, and return them."""
    masks = [sub for sub in folder.filled if _holds_masks(sub, folder)]
    removed = [path for sub in masks for path in sub.paths()]
    for inner in (inner for sub in masks for inner in sub.walk()):
        inner.images = []
    if re.search("[ _.-](mask|seg|gt)", "/".join(folder.images).lower()):
        stems = set(map(_stem, folder.images))
        named = {name for name in folder.images if _MASK_ENDING.search(_stem(name)) and _masked_stem(name) in stems}
        folder.images = [name for name in folder.images if name not in named]
        removed += [folder.prefix + name for name in sorted(named)]
    return removed + [path for sub in folder.folders for path in remove_masks(sub)]
