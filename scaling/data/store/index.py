"""The index of a user's files: made once, by reading and checking every image, and kept in the cache."""

import gc
import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from PIL import Image

from scaling.data.grouping.relating import relate
from scaling.data.grouping.signatures import thumbnail
from scaling.data.options import DataOptions
from scaling.data.readers.listing import Listing, Part, Sample
from scaling.data.source import Source
from scaling.data.store.relations import Clue, read_clues
from scaling.data.store.shards import MANIFEST, digest_of, open_store
from scaling.data.store.watch import Watch, stat_digest
from scaling.data.store.writer import Record, RecordPart, Skipped, write_store
from scaling.data.transforms.images import MAX_FILE_BYTES, BadImage, examine_with_preview, reads_heic
from scaling.errors import InputError
from scaling.study.claims import exclusively
from scaling.study.files import cache_dir, read_json, write_json

# Increase this whenever some files come to be read differently, so that no older index is trusted.
_READERS_VERSION = 4
# Indexing more parts than this is slow enough to tell the user about.
_ANNOUNCED_PARTS = 16
# Labels are stored as int32.
_MAX_LABEL = 2**31 - 1
# Records the latest index of a source, and the paths that it watches.
_CURRENT = "current.json"


@dataclass(frozen=True)
class Layout:
    """A recognised source: the paths to `watch` for changes, and a function that lists it for a new index."""

    watch: Watch
    listing: Callable[[], Listing]


def _content(root: str, sample: Sample) -> bytes:
    if sample.fault:
        raise BadImage(sample.fault)
    if sample.content is not None:
        return sample.content
    path = sample.file if sample.file.startswith("/") else f"{root}/{sample.file}"
    try:
        state = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(state.st_mode):
            raise FileNotFoundError
        length = state.st_size if sample.length < 0 else sample.length
        if length > MAX_FILE_BYTES:
            raise BadImage(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        # For a small file, a file object costs more than the reading.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.pread(descriptor, length, sample.offset)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        raise BadImage("there is no such file") from None
    except PermissionError as error:
        raise BadImage(error.strerror) from None


@lru_cache(maxsize=2**16)
def _sorted_labels(labels: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted({label for label in labels if label >= 0}))


def _records(root: str, part: Part) -> Iterator[Record | Skipped]:
    for sample in part():
        if not (labels := _sorted_labels(sample.labels)):
            yield Skipped(sample.name)
            continue
        if labels[-1] > _MAX_LABEL:
            raise InputError(f"{sample.name} has the label {labels[-1]}. Number the classes from 0.")
        if sample.pixels is not None:
            pixels = sample.pixels.tobytes()
            clue = Clue(thumbnail(Image.fromarray(sample.pixels)), sample.path, sample.groups)
            side = len(sample.pixels)
            yield Record(labels, (side, side), digest_of(pixels), pixels=pixels, clue=clue)
            continue
        try:
            content = _content(root, sample)
            picture, preview = examine_with_preview(content)
            yield Record(
                labels,
                picture.size,
                digest_of(content),
                content=sample.content,
                place=(sample.file, sample.offset, len(content)),
                span=picture.span,
                light_ink=picture.light_ink,
                clue=Clue(thumbnail(preview), sample.path, sample.groups),
            )
        except BadImage as error:
            yield Skipped(sample.name, str(error))


def write_listing(listing: Listing, name: str, folder: Path) -> None:
    """Check a listing's images and write them as a store. Images that are files are referred to, not copied."""
    parts: dict[str, list[RecordPart]] = {
        split: [partial(_records, str(listing.root), part) for part in split_parts]
        for split, split_parts in listing.parts.items()
    }
    if sum(map(len, parts.values())) > _ANNOUNCED_PARTS:
        print(f"Reading and checking the images of {name}. This happens once.", file=sys.stderr)
    header = {
        "name": name,
        "encoding": "raw" if listing.raw_side else "files",
        "image_size": listing.raw_side,
        "synthetic": False,
        "classes": listing.classes,
        "notes": listing.notes,
        "bad_files": listing.missing,
        "labels_from": listing.labels_from,
        "splits_from": listing.splits_from,
        "doubts": listing.doubts,
        "left_out": dict(listing.left_out),
        "root": str(listing.root),
    }
    write_store(
        folder,
        parts,
        header,
        "checking images",
        relate=lambda clue_files, classes: relate(read_clues(clue_files), classes, listing.group_column),
    )


def _index_name(watch: Watch) -> str:
    name = f"{stat_digest(watch.data)}-{_READERS_VERSION}"
    # Once HEIC can be read, the same files give more images.
    return f"{name}h" if reads_heic() else name


def _current(home: Path) -> str | None:
    """Return the index that was last made, if nothing that it watches has changed since."""
    record = read_json(home / _CURRENT)
    if record is None:
        return None
    watch = Watch(record["data"], record["folders"])
    unchanged = stat_digest(watch.folders) == record["seen"] and _index_name(watch) == record["index"]
    return record["index"] if unchanged and (home / record["index"] / MANIFEST).exists() else None


def _is_current(home: Path, recognise: Callable[[], Layout], index: str) -> bool:
    try:
        return (_current(home) or _index_name(recognise().watch)) == index
    except (InputError, OSError):
        return False


def indexed(path: Path, options: DataOptions, recognise: Callable[[], Layout], refresh: bool = False) -> Source:
    """Open the source at `path` through its index, which is made anew when the files have changed."""
    request = os.fsencode(path) + repr([(name, getattr(options, name)) for name in options.stated_keys]).encode()
    home = cache_dir() / "indexes" / hashlib.sha256(request).hexdigest()[:16]
    index = None if refresh else _current(home)
    if not index:
        with exclusively(home):
            # Another process may have made it while this one waited.
            index = None if refresh else _current(home)
            if not index:
                index = _renew(home, path, recognise(), refresh)
    return replace(open_store(home / index), is_unchanged=partial(_is_current, home, recognise, index))


@contextmanager
def _without_collector() -> Iterator[None]:
    """Pause the garbage collector, which would repeatedly walk the millions of small objects in a listing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _renew(home: Path, path: Path, layout: Layout, refresh: bool) -> str:
    """Make the index of the files as they are now, if it is missing, and delete older ones. Return its name."""
    folders_digest = stat_digest(layout.watch.folders)
    index = _index_name(layout.watch)
    if refresh:
        shutil.rmtree(home / index, ignore_errors=True)
    if not (home / index / MANIFEST).exists():
        with _without_collector():
            listing = layout.listing()
        write_listing(listing, path.name, home / index)
    write_json(home / _CURRENT, {"index": index, "seen": folders_digest} | vars(layout.watch))
    for outdated in home.iterdir():
        if outdated.is_dir() and outdated.name != index:
            shutil.rmtree(outdated)
    return index
