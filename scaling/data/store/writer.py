"""Writing a store in parallel parts, so that an interrupted write can resume.

A part is one worker's task. It ends by writing a receipt: a JSON summary of its images, which marks it as done.
The manifest is made from the receipts.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from rich.console import Console
from rich.progress import track

from scaling.data.grouping.relating import Findings
from scaling.data.readers.class_names import MAX_CLASSES, lookalikes
from scaling.data.readers.names import SPLITS
from scaling.data.source import Relations
from scaling.data.store.relations import Clue, write_clues, write_relations
from scaling.data.store.shards import FORMAT, MANIFEST, UNFINISHED, WITHOUT_RELATIONS, shard_path
from scaling.data.stream import make_loader
from scaling.data.transforms.depth import USUAL_RANGES, value_range
from scaling.data.transforms.images import Span
from scaling.errors import InputError, listed
from scaling.study.files import PARTIAL, read_json, replacing, write_json
from scaling.study.resources import usable_cores

# A shard is held in memory while it is written, and ends at either limit.
_SHARD_ROWS = 65_536
_SHARD_BYTES = 200_000_000
# A source's default image size is that of its images, up to the paper's.
_LARGEST_DEFAULT_SIZE = 224
_SMALLEST_DEFAULT_SIZE = 4


@dataclass(slots=True)
class Record:
    """One image for a store: raw `pixels`, a file's `content`, or the `place` of a file (path, offset, length).

    `span` and `light_ink` are as in `Examined`.
    """

    labels: tuple[int, ...]
    size: tuple[int, int]
    digest: int
    pixels: bytes | None = None
    content: bytes | None = None
    place: tuple[str, int, int] = ("", 0, 0)
    span: Span | None = None
    light_ink: bool = False
    clue: Clue | None = None


@dataclass(frozen=True)
class Skipped:
    """An image that is left out. An empty `cause` means that it has no label."""

    name: str
    cause: str = ""


RecordPart = Callable[[], Iterable[Record | Skipped]]
# Finds a store's relations, given each split's clue files and the class names.
Relate = Callable[[dict[str, list[Path]], list[str]], tuple[Relations, Findings]]


def _list_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def _write_shard(path: Path, records: list[Record]) -> None:
    max_labels = max(len(record.labels) for record in records)
    labels = [record.labels + (-1,) * (max_labels - len(record.labels)) for record in records]
    columns = {
        "labels": _list_column(np.array(labels, np.int32)),
        "size": _list_column(np.array([record.size for record in records], np.int32)),
        "digest": pa.array([record.digest for record in records], pa.uint64()),
    }
    if records[0].pixels is not None:
        pixels = np.frombuffer(b"".join(record.pixels or b"" for record in records), np.uint8)
        columns["pixels"] = _list_column(pixels.reshape(len(records), -1))
    else:
        files, offsets, lengths = zip(*(record.place for record in records), strict=True)
        columns["content"] = pa.array([record.content for record in records], pa.large_binary())
        columns["file"] = pa.array(list(map(os.fsencode, files)), pa.binary())
        columns["offset"] = pa.array(offsets, pa.int64())
        columns["length"] = pa.array(lengths, pa.int64())
    batch = pa.record_batch(columns)
    with replacing(path) as partial, partial.open("wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


@dataclass
class _LeftOut:
    """What a part skips: the [name, cause] of each `bad` image, and the number of `unlabelled` ones."""

    bad: list[list[str]] = field(default_factory=list)
    unlabelled: int = 0


def _shards(items: Iterable[Record | Skipped], left_out: _LeftOut) -> Iterator[list[Record]]:
    """Yield the records a shard at a time, and add the other items to `left_out`."""
    records = []
    size = 0
    for item in items:
        if isinstance(item, Skipped):
            if item.cause:
                left_out.bad.append([item.name, item.cause])
            else:
                left_out.unlabelled += 1
            continue
        records.append(item)
        size += len(item.pixels or item.content or b"")
        if len(records) >= _SHARD_ROWS or size >= _SHARD_BYTES:
            yield records
            records = []
            size = 0
    if records:
        yield records


def _extremes(spans: list[Span]) -> list[Span]:
    """Reduce the spans of each kind (int or float) to two: from the lowest value to the lowest and the highest peak."""
    extremes = []
    for kind in USUAL_RANGES:
        if of_kind := [span for span in spans if span[0] == kind]:
            _, lows, peaks = zip(*of_kind, strict=True)
            extremes += [(kind, min(lows), min(peaks)), (kind, min(lows), max(peaks))]
    return extremes


def _receipt_path(folder: Path, split: str, number: int) -> Path:
    return folder / UNFINISHED / f"{split}-{number}.json"


def _clue_file(folder: Path, split: str, number: int, piece: int) -> Path:
    return folder / UNFINISHED / f"{split}-{number}-{piece}.arrow"


def _write_part(folder: Path, split: str, number: int, part: RecordPart) -> None:
    """Write a part's shards, and last of all the receipt that says it is done."""
    left_out = _LeftOut()
    digest = hashlib.sha256()
    spans: list[Span] = []
    rows = []
    sides = set()
    light_ink = 0
    oblong = 0
    highest_label = 0
    max_labels = 1
    for piece, records in enumerate(_shards(part(), left_out)):
        _write_shard(shard_path(folder, split, number, piece), records)
        if clues := [record.clue for record in records if record.clue]:
            labels = [record.labels for record in records]
            write_clues(_clue_file(folder, split, number, piece), clues, labels, [record.digest for record in records])
        rows.append(len(records))
        spans = _extremes([*spans, *(record.span for record in records if record.span)])
        light_ink += sum(record.light_ink for record in records)
        oblong += sum(record.size[0] != record.size[1] for record in records)
        digest.update(repr([(record.digest, record.labels) for record in records]).encode())
        sides |= {min(*record.size, _LARGEST_DEFAULT_SIZE) for record in records}
        highest_label = max(highest_label, *(max(record.labels) for record in records))
        max_labels = max(max_labels, *(len(record.labels) for record in records))
    receipt = {
        "rows": rows,
        "digest": digest.hexdigest(),
        "sides": sorted(sides),
        "highest": highest_label,
        "most": max_labels,
        "light_ink": light_ink,
        "oblong": oblong,
        "bad": left_out.bad,
        "unlabelled": left_out.unlabelled,
        "spans": spans,
    }
    write_json(_receipt_path(folder, split, number), receipt)


def _write_parts(folder: Path, parts: dict[str, list[RecordPart]], workers: int | None, progress_title: str) -> None:
    missing = [
        (split, number, part)
        for split, split_parts in parts.items()
        for number, part in enumerate(split_parts)
        if not _receipt_path(folder, split, number).exists()
    ]

    def write(task: int) -> Exception | None:
        try:
            _write_part(folder, *missing[task])
        except (InputError, OSError) as error:
            # Handed back, since the loader would bury a raised one in a traceback.
            return error
        return None

    workers = min(workers or usable_cores(), len(missing))
    results = make_loader(write, range(len(missing)), workers if workers > 1 else 0, torch.device("cpu"))
    console = Console(stderr=True)
    for error in track(results, progress_title, console=console, transient=True, disable=not console.is_terminal):
        if error:
            raise error


def _classes(names: list[str] | None, highest_label: int) -> list[str]:
    if names and highest_label >= len(names):
        raise InputError(f"a label is {highest_label}, beyond the {len(names):,} classes. Number the classes from 0.")
    if not names and highest_label >= MAX_CLASSES:
        raise InputError(
            f"a label is {highest_label}, beyond the {MAX_CLASSES:,} classes that a source may have. "
            "Number the classes from 0."
        )
    return names or [str(number) for number in range(highest_label + 1)]


def _deep_scales(receipts: list[dict[str, Any]]) -> tuple[dict[str, tuple[float, float]], dict[str, list[float]]]:
    """Return, by kind of image over 8 bits, its black-to-white range if unusual, and its lowest and highest peak."""
    spans = _extremes([span for receipt in receipts for span in receipt.get("spans", ())])
    peaks = {kind: [peak for other, _, peak in spans if other == kind] for kind, _, _ in spans}
    ranges = {kind: value_range(low, max(peaks[kind]), floats=kind == "float") for kind, low, _ in spans}
    unusual_ranges = {kind: ranges[kind] for kind in ranges if ranges[kind] != USUAL_RANGES[kind]}
    return unusual_ranges, peaks


def _with_relations(folder: Path, manifest: dict[str, Any], relate: Relate) -> dict[str, Any]:
    """Write how a store's images are related, and return its manifest with what follows from that."""
    shards = {split: manifest["splits"][split] for split in SPLITS if split in manifest["splits"]}
    clue_files = {
        split: [_clue_file(folder, split, part, piece) for part, piece, _ in shards[split]] for split in shards
    }
    relations, findings = relate(clue_files, manifest["classes"])
    write_relations(folder, relations)
    fingerprint = manifest["fingerprint"]
    if len(shards) < len(SPLITS):
        # Runs on another cut of the same images have other results.
        fingerprint = hashlib.sha256(fingerprint.encode() + relations.roles.tobytes()).hexdigest()[:16]
    return manifest | {
        "format": FORMAT,
        "fingerprint": fingerprint,
        "images_fingerprint": manifest["fingerprint"],
        "kept_together": findings.kept_together,
        "notes": [*manifest["notes"], *findings.notes],
    }


def _summary(receipts_by_split: dict[str, list[dict[str, Any]]], header: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest's entries that follow from the images. Its notes and bad files include the header's."""
    splits = {}
    used_receipts = []
    bad = list(header.get("bad_files", ()))
    notes = list(header["notes"])
    fingerprint = hashlib.sha256()
    for split, receipts in sorted(receipts_by_split.items()):
        bad += [item for receipt in receipts for item in receipt["bad"]]
        shards = [
            [number, piece, rows]
            for number, receipt in enumerate(receipts)
            for piece, rows in enumerate(receipt["rows"])
        ]
        if unlabelled := sum(receipt["unlabelled"] for receipt in receipts):
            outcome = " and are left out" if shards else ", so it is never scored"
            notes.append(f"{unlabelled:,} images of the {split} split have no label{outcome}")
        if shards:
            splits[split] = shards
            used_receipts += receipts
            fingerprint.update(repr((split, [receipt["digest"] for receipt in receipts])).encode())
    if "train" not in splits:
        reasons = [*(f"{name}: {cause}" for name, cause in bad[:3]), *notes] or ["no file is named for the train split"]
        raise InputError(
            f"there are no labelled training images ({'; '.join(reasons)}). See docs/data.md for the layouts."
        )
    classes = _classes(header["classes"], max(receipt["highest"] for receipt in used_receipts))
    notes += [
        f"the classes {listed(map(ascii, alike), 'and')} are kept apart. If they are one, spell them alike"
        for alike in lookalikes(classes)[:5]
    ]
    ranges, peaks = _deep_scales(used_receipts)
    if ranges:
        # The ranges decide which pixels the files give, so they are part of the fingerprint.
        fingerprint.update(repr(ranges).encode())
        notes += [f"values from {low:g} to {high:g} are taken as black to white" for low, high in ranges.values()]
    if light_ink := sum(receipt.get("light_ink", 0) for receipt in used_receipts):
        # Earlier releases put white behind these images. Their pixels differ now, so the fingerprint must too.
        fingerprint.update(b"light ink")
        notes.append(f"{light_ink:,} transparent images would not show on white, and get a dark ground")
    sides = {side for receipt in used_receipts for side in receipt["sides"]}
    return {
        "classes": classes,
        "fingerprint": fingerprint.hexdigest()[:16],
        "image_size": header.get("image_size") or max(_SMALLEST_DEFAULT_SIZE, *sides),
        "most_labels": max(receipt["most"] for receipt in used_receipts),
        "splits": splits,
        "bad_files": bad,
        "notes": notes,
        "ranges": ranges,
        "peaks": peaks,
        "square": not any(receipt.get("oblong", 1) for receipt in used_receipts),
    }


def write_store(
    folder: Path,
    parts: dict[str, list[RecordPart]],
    header: dict[str, Any],
    progress_title: str,
    workers: int | None = None,
    relate: Relate | None = None,
) -> None:
    """Write the parts that `folder` lacks, then its manifest: `header`, and what the images turned out to be."""
    _write_parts(folder, parts, workers, progress_title)
    receipts = {
        split: [read_json(_receipt_path(folder, split, number)) for number in range(len(split_parts))]
        for split, split_parts in parts.items()
    }
    manifest = {"format": WITHOUT_RELATIONS} | header | _summary(receipts, header)
    if relate:
        manifest = _with_relations(folder, manifest, relate)
    write_json(folder / MANIFEST, manifest)
    for leftover in (*folder.glob(f".*{PARTIAL}"), *folder.glob(f"{UNFINISHED}/*")):
        leftover.unlink()
    (folder / UNFINISHED).rmdir()
