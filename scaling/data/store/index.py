"""The index of a user's files: made once, by reading and checking every image, and kept in the cache."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from scaling.data.readers.listing import Layout, Part, Sample
from scaling.data.source import Source
from scaling.data.store.shards import FORMAT, MANIFEST, open_store
from scaling.data.store.writer import Record, RecordPart, Skipped, digest_of, write_store
from scaling.data.transforms.images import MAX_FILE_BYTES, BadImage, checked_size
from scaling.errors import InputError
from scaling.study.claims import exclusively
from scaling.study.files import cache_dir

_ANNOUNCED_PARTS = 16


def _signature(layout: Layout) -> str:
    digest = hashlib.sha256(str(FORMAT).encode())
    for path in layout.watched:
        state = path.stat() if path.exists() else None
        digest.update(repr((str(path), state and (state.st_size, state.st_mtime_ns))).encode())
    return digest.hexdigest()[:16]


def _content(root: Path, sample: Sample) -> bytes:
    if sample.content is not None:
        return sample.content
    path = root / sample.file
    try:
        if not path.is_file():
            raise BadImage("there is no such file")
        length = path.stat().st_size if sample.length < 0 else sample.length
        if length > MAX_FILE_BYTES:
            raise BadImage(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        with path.open("rb") as file:
            file.seek(sample.offset)
            return file.read(length)
    except PermissionError as error:
        raise BadImage(error.strerror) from None


def _records(root: Path, part: Part) -> Iterator[Record | Skipped]:
    for sample in part():
        if not (labels := tuple(sorted({label for label in sample.labels if label >= 0}))):
            yield Skipped(sample.name)
            continue
        if labels[-1] >= 2**31:
            raise InputError(f"{sample.name} has the label {labels[-1]}. Number the classes from 0.")
        try:
            content = _content(root, sample)
            place = sample.file, sample.offset, len(content)
            yield Record(labels, checked_size(content), digest_of(content), content=sample.content, place=place)
        except BadImage as error:
            yield Skipped(sample.name, str(error))


def indexed(path: Path, layout: Layout, name: str, refresh: bool = False) -> Source:
    """Open the source at `path` through its index, which is made anew when the files have changed."""
    home = cache_dir() / "indexes" / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    folder = home / _signature(layout)
    if refresh or not (folder / MANIFEST).exists():
        with exclusively(home):
            if refresh:
                (folder / MANIFEST).unlink(missing_ok=True)
            if not (folder / MANIFEST).exists():
                _build(path, layout, folder)
    return replace(open_store(folder, layout.root), name=name)


def _build(path: Path, layout: Layout, folder: Path) -> None:
    listing = layout.listing()
    parts: dict[str, list[RecordPart]] = {
        split: [partial(_records, layout.root, part) for part in own] for split, own in listing.parts.items()
    }
    if sum(map(len, parts.values())) > _ANNOUNCED_PARTS:
        print(f"Reading and checking the images of {path}. This happens once.", file=sys.stderr)
    header = {"name": path.name, "encoding": "files", "synthetic": False, "classes": listing.classes}
    write_store(folder, parts, header | {"notes": listing.notes}, "checking images")
    for outdated in folder.parent.iterdir():
        if outdated.is_dir() and outdated != folder:
            shutil.rmtree(outdated)
