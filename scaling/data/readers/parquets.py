"""Parquet files in Hugging Face's layout: an image column, a label column, and the split in each file's name."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scaling.data.grouping.group_names import group_rank
from scaling.data.options import DataOptions, is_none, option
from scaling.data.readers.class_names import class_number, sorted_classes
from scaling.data.readers.listing import Listing, Sample
from scaling.data.readers.names import by_split
from scaling.data.readers.split_columns import check_meanings, column_and_meanings, holds_splits, splits_by_value
from scaling.errors import InputError, listed, shown

_IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "png", "webp")
_LABEL_COLUMNS = ("label", "fine_label", "labels", "cls", "class", "target")
_PATH_COLUMNS = ("image_file_path", "image_path", "file_path", "filepath", "path", "file_name", "filename")


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as parquet ({str(error)[:200]}). Download it again.") from None


def _column(file: pq.ParquetFile, wanted: str | None, usual: tuple[str, ...] = ()) -> str | None:
    """Return the `wanted` column, whatever its case. If none is wanted, return the first of the `usual` ones."""
    names = {name.lower(): name for name in file.schema_arrow.names}
    if wanted:
        return names.get(wanted.lower())
    return next((names[name] for name in usual if name in names), None)


def _as_list(label: Any) -> list[Any]:
    """Return a cell's labels. pandas writes a missing number as NaN."""
    items = label if isinstance(label, list) else [label]
    return [item for item in items if item is not None and not (isinstance(item, float) and math.isnan(item))]


def _is_class(label: Any) -> bool:
    if isinstance(label, float | Decimal):
        return math.isfinite(label) and label == int(label)
    return isinstance(label, str | int)


def _classes(files: list[Path], label_column: str | None) -> list[str] | None:
    """Return the class names that the files declare, or that their labels spell out."""
    names: set[str] = set()
    for path in files:
        with _opened(path) as file:
            if not (column := _column(file, label_column, _LABEL_COLUMNS)):
                raise InputError(
                    f"{path} has the columns {listed(file.schema_arrow.names[:20], 'and')}, and no labels. "
                    f"Name their column, as in {option('label_column', file.schema_arrow.names[-1])}."
                )
            declared = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
            feature = declared.get("info", {}).get("features", {}).get(column, {})
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if "names" in feature:
                return list(map(str, feature["names"]))
            for batch in file.iter_batches(columns=[column], use_threads=False):
                labels = {name for label in batch[0].to_pylist() for name in _as_list(label)}
                if any(not isinstance(name, str) for name in labels):
                    return None
                names |= labels
    return sorted_classes(names)


def _group_columns(file: pq.ParquetFile, wanted: str | None, label: str | None) -> list[str]:
    if not wanted:
        return [name for name in file.schema_arrow.names if group_rank(name) is not None and name != label]
    column = _column(file, wanted)
    return [column] if column and not is_none(wanted) else []


def _samples(
    root: Path, path: Path, numbers: dict[str, int], options: DataOptions, keep: list[bool] | None
) -> Iterator[Sample]:
    with _opened(path) as file:
        image_column = _column(file, options.image_column, _IMAGE_COLUMNS)
        if image_column is None:
            raise InputError(f"{path} has no image column. Name it, as in {option('image_column', 'NAME')}.")
        label_column = _column(file, options.label_column, _LABEL_COLUMNS)
        path_column = _column(file, None, _PATH_COLUMNS)
        groups = _group_columns(file, options.group_column, label_column)
        columns = list(dict.fromkeys(filter(None, (image_column, label_column, path_column, *groups))))
        batches = file.iter_batches(256, columns=columns, use_threads=False)
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            if keep and not keep[number]:
                continue
            name = f"{path.relative_to(root)}: row {number}"
            labels = _as_list(row.get(label_column))
            if not all(map(_is_class, labels)):
                raise InputError(
                    f"{root / name}: the label {shown(labels[0])} is not a class. Use whole numbers or names."
                )
            image = row[image_column] if isinstance(row[image_column], dict) else {"bytes": row[image_column]}
            image_path = row.get(path_column) or image.get("path")
            yield Sample(
                name,
                tuple(class_number(numbers, x, root / name) if isinstance(x, str) else int(x) for x in labels),
                content=image["bytes"] if isinstance(image.get("bytes"), bytes) else b"",
                path=image_path if isinstance(image_path, str) else "",
                groups=tuple((column, str(row[column])) for column in groups if row[column] is not None),
            )


def _cells(path: Path, column: str) -> list[str]:
    with _opened(path) as file:
        if not (name := _column(file, column)):
            return [""] * file.metadata.num_rows
        return ["" if cell is None else str(cell) for cell in file.read([name], use_threads=False)[0].to_pylist()]


def _check_column(key: str, wanted: str | None, names: list[str]) -> None:
    if wanted and not is_none(wanted) and wanted.lower() not in map(str.lower, names):
        raise InputError(f"{key}: the files have no column {shown(wanted)}. Use {listed(names[:20])}.")


def _split_column(path: Path, schema: pa.Schema, label: str | None) -> str | None:
    simple = [
        field.name
        for field in schema
        if pa.types.is_integer(field.type) or ("string" in str(field.type) and not pa.types.is_nested(field.type))
    ]
    return next((name for name in simple if name != label and holds_splits(name, set(_cells(path, name)))), None)


def _row_splits(files: dict[Path, str], options: DataOptions, listing: Listing) -> dict[Path, list[str]] | None:
    """Return each row's split ("" to leave it out), or None if no column changes the splits of the files."""
    first = next(iter(files))
    with _opened(first) as file:
        schema = file.schema_arrow
        label = _column(file, options.label_column, _LABEL_COLUMNS)
    listing.labels_from = f"column {label}"
    column, meanings = column_and_meanings(options.split_column)
    _check_column("group_column", options.group_column, schema.names)
    _check_column("split_column", column, schema.names)
    if is_none(column):
        return None
    # In files that are split already, such a column tells of the data that they were made from.
    if not column and len(set(files.values())) == 1:
        column = _split_column(first, schema, label)
    if not column:
        return None
    cells_of = {path: _cells(path, column) for path in files}
    cells = [cell for path in files for cell in cells_of[path]]
    check_meanings(column, set(cells), meanings)
    meanings = meanings or splits_by_value(column, cells, lambda at: f"row {at}")
    # A row with an empty cell stays in the split of its file.
    splits = {path: [meanings.get(cell, "") if cell else files[path] for cell in cells_of[path]] for path in files}
    if all(split == files[path] for path in files for split in splits[path]):
        return None
    listing.splits_from = f"column {column}"
    listing.left_out.update("images without a split" for path in files for split in splits[path] if not split)
    return splits


def parquet_listing(root: Path, files: list[Path], options: DataOptions) -> Listing:
    listing = Listing(root, group_column=options.group_column)
    splits = by_split(files, root, listing.notes)
    for members in splits.values():
        if len(folders := sorted({str(path.parent.relative_to(root)) for path in members})) > 1:
            raise InputError(
                f"{root} holds several versions of the data: {listed(folders[:8], 'and')}. Give one folder."
            )
    listing.classes = _classes(splits.get("train", []), options.label_column)
    listing.splits_from = "file names" if len(splits) > 1 else ""
    numbers = {name: number for number, name in enumerate(listing.classes or ())}
    file_splits = {path: split for split in sorted(splits, key=lambda name: name != "train") for path in splits[split]}
    row_splits = _row_splits(file_splits, options, listing)
    for path, file_split in file_splits.items():
        for split in sorted(set(row_splits[path]) - {""}) if row_splits else [file_split]:
            keep = [row_split == split for row_split in row_splits[path]] if row_splits else None
            listing.parts.setdefault(split, []).append(partial(_samples, root, path, numbers, options, keep))
    return listing
