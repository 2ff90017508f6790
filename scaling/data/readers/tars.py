"""WebDataset tar shards, in which the files of one sample share a name up to its first dot.

Nothing is ever extracted, so a path inside a tar is only a name. Images in a plain tar are read where they lie.
"""

import itertools
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from scaling.data.grouping.group_names import group_rank
from scaling.data.options import is_none
from scaling.data.readers.class_names import read_class_names
from scaling.data.readers.file_tree import FileTree
from scaling.data.readers.listing import Listing, Sample
from scaling.data.readers.names import by_split
from scaling.data.transforms.images import MAX_FILE_BYTES, is_hidden, is_image_name
from scaling.errors import InputError, shown

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_LABEL_KEYS = ("label", "labels", "cls", "class", "target")
# A larger .cls or .json is no label, and is not read into memory.
_MAX_LABEL_BYTES = 1_000_000
# ImageNet-21k comes as one tar for each class, named for it.
_SYNSET = re.compile(r"n\d{8}\.tar")


def _key(member: tarfile.TarInfo) -> str:
    path = PurePosixPath(member.name)
    return str(path.parent / path.name.partition(".")[0])


def _labels(content: bytes, place: str) -> tuple[int, ...]:
    try:
        if place.lower().endswith(".json"):
            record = json.loads(content)
            value: object = next((record[key] for key in _LABEL_KEYS if isinstance(record, dict) and key in record), [])
            words = [str(label) for label in (value if isinstance(value, list) else [value]) if label is not None]
        else:
            words = content.decode().replace(",", " ").split()
        return tuple(map(int, words))
    except (ValueError, RecursionError):
        raise InputError(
            f"{place} holds {shown(content)}, not class numbers. Write a label as a whole number."
        ) from None


def _groups(content: bytes, group_column: str | None) -> tuple[tuple[str, str], ...]:
    """Return the keys of a sample's .json that name its groups, with their values."""
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        return ()
    if not isinstance(record, dict):
        return ()
    keys = [key for key in record if (key == group_column if group_column else group_rank(key) is not None)]
    return tuple((key, str(record[key])) for key in keys if record[key] is not None)


def _members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while member := archive.next():
        # A TarFile would keep every header that it has read.
        archive.members.clear()  # type: ignore[attr-defined]
        hidden = any(is_hidden(part) and part != ".." for part in PurePosixPath(member.name).parts)
        if member.isfile() and not member.issparse() and not hidden:
            yield member


def _samples(root: Path, shard: Path, label: int | None, group_column: str | None) -> Iterator[Sample]:
    file = str(shard.relative_to(root))
    in_place = shard.suffix.lower() == ".tar"
    try:
        with tarfile.open(shard, "r:" if in_place else "r:gz") as archive:
            for _, members in itertools.groupby(_members(archive), _key):
                image = None
                content = None
                labels: tuple[int, ...] = () if label is None else (label,)
                groups: tuple[tuple[str, str], ...] = ()
                for member in members:
                    if image is None and is_image_name(PurePosixPath(member.name).name):
                        image = member
                        if not in_place and member.size <= MAX_FILE_BYTES:
                            content = archive.extractfile(member).read()  # type: ignore[union-attr]
                    elif member.name.lower().endswith((".cls", ".json")) and member.size <= _MAX_LABEL_BYTES:
                        text = archive.extractfile(member).read()  # type: ignore[union-attr]
                        labels = labels or _labels(text, f"{shard}: {member.name}")
                        if member.name.lower().endswith(".json"):
                            groups = _groups(text, group_column)
                if image:
                    name = f"{file}: {image.name}"
                    yield Sample(
                        name, labels, file, image.offset_data, image.size, content, path=image.name, groups=groups
                    )
            # tarfile stops in silence at a damaged or missing header. A whole tar ends in zeros.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends early")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"{shard} is not a whole tar file ({error}). Copy or download it again.") from None


def tar_listing(root: Path, shards: list[Path], group_column: str | None) -> Listing:
    synsets = sorted({shard.stem for shard in shards}) if all(_SYNSET.fullmatch(s.name) for s in shards) else None
    listing = Listing(root, classes=synsets, labels_from="the tar shards", group_column=group_column)
    if not synsets and (root / "classes.txt").is_file():
        listing.classes = list(read_class_names(FileTree(root), "classes.txt").values()) or None
    numbers = {name: at for at, name in enumerate(synsets or ())}
    for split, members in by_split(shards, root, listing.notes).items():
        listing.parts[split] = [
            partial(_samples, root, shard, numbers.get(shard.stem), group_column) for shard in members
        ]
    listing.splits_from = "file names" if len(listing.parts) > 1 else ""

    def first_samples() -> Iterator[Sample]:
        return itertools.islice(itertools.chain.from_iterable(part() for part in listing.parts.get("train", ())), 2000)

    if group_column and not is_none(group_column) and not any(sample.groups for sample in first_samples()):
        raise InputError(f"group_column: no .json in {shards[0].name} has the key {shown(group_column)}. Give another.")
    if not any(sample.labels for sample in first_samples()):
        raise InputError(
            f"the images in {shards[0].name} have no .cls or .json labels beside them, as WebDataset's do. If it is an "
            "archive of folders, unpack it and give the folder."
        )
    return listing
