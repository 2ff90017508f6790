"""Parquet files in Hugging Face's layout: an image column, a label column, and the split in each file's name."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scaling.data.readers.listing import Layout, Listing, Sample, by_split, class_number, sorted_classes
from scaling.errors import InputError, listed

_IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "png", "webp")
_LABEL_COLUMNS = ("label", "fine_label", "labels", "cls", "class", "target")


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as parquet ({str(error)[:200]}). Download it again.") from None


def _column(file: pq.ParquetFile, choices: tuple[str, ...]) -> str | None:
    names = {name.lower(): name for name in file.schema_arrow.names}
    return next((names[choice] for choice in choices if choice in names), None)


def _as_list(label: Any) -> list[Any]:
    return [item for item in (label if isinstance(label, list) else [label]) if item is not None]


def _classes(files: list[Path]) -> list[str] | None:
    """Return the class names that the files declare, or that their labels spell out."""
    names: set[str] = set()
    for path in files:
        with _opened(path) as file:
            if not (column := _column(file, _LABEL_COLUMNS)):
                raise InputError(
                    f"{path} has the columns {listed(file.schema_arrow.names[:20], 'and')}, and no labels. "
                    f"Name the label column {listed(_LABEL_COLUMNS)}."
                )
            declared = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
            feature = declared.get("info", {}).get("features", {}).get(column, {})
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if "names" in feature:
                return list(map(str, feature["names"]))
            for batch in file.iter_batches(columns=[column], use_threads=False):
                found = {name for label in batch[0].to_pylist() for name in _as_list(label)}
                if any(not isinstance(name, str) for name in found):
                    return None
                names |= found
    return sorted_classes(names)


def _samples(root: Path, path: Path, numbers: dict[str, int]) -> Iterator[Sample]:
    with _opened(path) as file:
        images, labels = _column(file, _IMAGE_COLUMNS), _column(file, _LABEL_COLUMNS)
        if images is None:
            raise InputError(f"{path} has no image column. Name it {listed(_IMAGE_COLUMNS)}.")
        batches = file.iter_batches(256, columns=list(filter(None, (images, labels))), use_threads=False)
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            name, image, given = f"{path.relative_to(root)}: row {number}", row[images], _as_list(row.get(labels))
            if any(not isinstance(label, str | int) and label != int(label) for label in given):
                raise InputError(f"{root / name}: the label {given[0]} is not a class. Use whole numbers or names.")
            found = tuple(class_number(numbers, x, root / name) if isinstance(x, str) else int(x) for x in given)
            content = image.get("bytes") if isinstance(image, dict) else image
            yield Sample(name, found, content=content if isinstance(content, bytes) else b"")


def _listing(root: Path, files: list[Path]) -> Listing:
    listing = Listing({})
    splits = by_split(files, root, listing.notes)
    for members in splits.values():
        if len(folders := sorted({str(path.parent.relative_to(root)) for path in members})) > 1:
            raise InputError(
                f"{root} holds several versions of the data: {listed(folders[:8], 'and')}. Give one folder."
            )
    listing.classes = _classes(splits.get("train", []))
    numbers = {name: number for number, name in enumerate(listing.classes or ())}
    listing.parts = {
        split: [partial(_samples, root, path, numbers) for path in paths] for split, paths in splits.items()
    }
    return listing


def parquet_layout(root: Path, files: list[Path]) -> Layout:
    return Layout(root, files, partial(_listing, root, files))
