"""Reading and writing a store's `Relations`, and the clues (thumbnails, paths, columns) that they are found from."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from scaling.data.grouping.relating import Clues
from scaling.data.grouping.signatures import HALF, signatures
from scaling.data.source import Relations
from scaling.errors import InputError
from scaling.study.files import replacing

RELATIONS = "relations.arrow"
# This prefix keeps the names of a user's group columns from clashing with the file's own columns.
_COLUMN_PREFIX = "column:"
# Thumbnails become floats this many at a time, which bounds the memory.
_CHUNK = 4096


class Clue(NamedTuple):
    """What may tie an image to others: its `thumbnail`, its `path`, and its `groups` as (column, value)."""

    thumbnail: bytes
    path: str
    groups: tuple[tuple[str, str], ...]


def _write(path: Path, table: pa.Table) -> None:
    with replacing(path) as partial:
        feather.write_feather(table, str(partial), compression="uncompressed")


def write_clues(path: Path, clues: Sequence[Clue], labels: list[tuple[int, ...]], digests: list[int]) -> None:
    chunks = (clues[start : start + _CHUNK] for start in range(0, len(clues), _CHUNK))
    image_signatures = np.concatenate([signatures([clue.thumbnail for clue in chunk]) for chunk in chunks])
    columns = {
        "labels": pa.array(labels, pa.list_(pa.int32())),
        "digest": pa.array(digests, pa.uint64()),
        "signature": pa.FixedSizeListArray.from_arrays(pa.array(image_signatures.ravel()), 2 * HALF),
        # A file's name need not be valid Unicode.
        "path": pa.array([clue.path.encode(errors="backslashreplace") for clue in clues], pa.large_string()),
    }
    groups = [dict(clue.groups) for clue in clues]
    for name in dict.fromkeys(name for cells in groups for name in cells):
        columns[_COLUMN_PREFIX + name] = pa.array([cells.get(name) for cells in groups], pa.large_string())
    _write(path, pa.table(columns))


def read_clues(files: dict[str, list[Path]]) -> Clues:
    """Join the files of each split, given in the order train, val, test."""
    tables = {split: [feather.read_table(path, memory_map=True) for path in paths] for split, paths in files.items()}
    rows = pa.concat_tables([table for pieces in tables.values() for table in pieces], promote_options="default")
    counts = pc.list_value_length(rows["labels"]).to_numpy()
    labels = np.full((len(rows), counts.max()), -1, np.int32)
    is_label = np.arange(counts.max()) < counts[:, None]
    labels[is_label] = pc.list_flatten(rows["labels"]).to_numpy()
    return Clues(
        split_sizes={split: sum(map(len, pieces)) for split, pieces in tables.items()},
        labels=labels,
        digests=rows["digest"].to_numpy(),
        signatures=pc.list_flatten(rows["signature"]).to_numpy().reshape(len(rows), -1),
        paths=rows["path"].to_pylist(),
        columns={
            name.removeprefix(_COLUMN_PREFIX): rows[name].to_pylist()
            for name in rows.column_names
            if name.startswith(_COLUMN_PREFIX)
        },
    )


def write_relations(folder: Path, relations: Relations) -> None:
    _write(folder / RELATIONS, pa.table(asdict(relations)))


def read_relations(folder: Path) -> Relations:
    try:
        table = feather.read_table(folder / RELATIONS, memory_map=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{folder / RELATIONS} is missing or damaged ({error}). Delete {folder} and make it again."
        ) from None
    return Relations(**{name: table[name].to_numpy() for name in table.column_names})
