"""Packing any source into a store of its own, resized for training."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scaling.data.catalog import Data, open_source
from scaling.data.grouping.relating import Findings
from scaling.data.source import Source, Split
from scaling.data.store.shards import MANIFEST, REQUEST, UNFINISHED, StoredSplit, digest_of, open_store
from scaling.data.store.writer import Record, RecordPart, Relate, write_store
from scaling.data.transforms.framing import SMALL_IMAGE, Framing, packed_side
from scaling.data.transforms.images import as_jpeg, shrunk
from scaling.errors import InputError
from scaling.study.claims import exclusively
from scaling.study.files import read_json, write_json
from scaling.study.units import format_bytes

# A part is one worker's task, and what an interrupted pack loses at most. The fingerprint depends on its size.
_PART_ROWS = 8192
# Images are decoded this many at a time.
_BATCH_ROWS = 64


def _is_packed_raw(image_size: int) -> bool:
    return image_size <= SMALL_IMAGE


def _images(split: Split, indices: np.ndarray, image_size: int) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """Yield each image as the pack stores it, raw pixels or a JPEG, with its width and height."""
    is_raw = _is_packed_raw(image_size)
    side = image_size if is_raw else packed_side(image_size)
    if not is_raw and isinstance(split, StoredSplit) and not split.raw:
        # From a file to a JPEG, an image keeps its proportions.
        for content, (width, height) in zip(split.contents(indices), split.sizes(indices).tolist(), strict=True):
            yield shrunk(content, width, height, side)
        return
    framing = Framing(side, squash=True)
    images = split.render(split.load(indices, framing), framing)
    for pixels in images.permute(0, 2, 3, 1).contiguous().numpy():
        yield (pixels.tobytes(), (side, side)) if is_raw else as_jpeg(Image.fromarray(pixels))


def _records(split: Split, start: int, image_size: int) -> Iterator[Record]:
    stop = min(start + _PART_ROWS, len(split))
    for first in range(start, stop, _BATCH_ROWS):
        indices = np.arange(first, min(first + _BATCH_ROWS, stop))
        images = _images(split, indices, image_size)
        for padded, (data, size) in zip(split.labels(indices).tolist(), images, strict=True):
            labels = tuple(label for label in padded if label >= 0)
            if _is_packed_raw(image_size):
                yield Record(labels, size, digest_of(data), pixels=data)
            else:
                yield Record(labels, size, digest_of(data), content=data)
    if isinstance(split, StoredSplit):
        split.release()


def _how_it_was_converted(source: Source) -> dict[str, Any]:
    """Return what `predict` must repeat, to bring a new file to the form of the packed ones."""
    train = source.splits["train"]
    if not isinstance(train, StoredSplit):
        return {"stored_whole": True}
    return {key: train.storage[key] for key in ("ranges", "peaks", "stored_whole")}


def _same_relations(source: Source) -> Relate | None:
    """Reuse the source's groups and cut, which hold for the pack since it keeps the images in their order."""
    relations = source.relations
    if relations is None:
        return None
    return lambda _clue_files, _classes: (relations, Findings(list(source.kept_together)))


def _check_disk_space(source: Source, out: Path, image_size: int) -> None:
    sample = np.unique(np.linspace(0, len(source.splits["train"]) - 1, _BATCH_ROWS).astype(np.int64))
    image_bytes = np.mean([len(data) for data, _ in _images(source.splits["train"], sample, image_size)])
    written = sum(path.stat().st_size for path in out.glob("*.arrow"))
    needed = image_bytes * sum(map(len, source.splits.values())) - written
    existing_folder = next(path for path in (out, *out.parents) if path.exists())
    free = shutil.disk_usage(existing_folder).free
    if needed > free:
        raise InputError(
            f"the pack needs about {format_bytes(needed)}, and {out} has {format_bytes(free)} free. "
            "Choose another disk, or a smaller --image-size."
        )


def _is_free_for(request: dict[str, Any], classes: list[str], out: Path) -> bool:
    """Tell whether `out` is empty, or holds this very pack, finished or not."""
    if out.is_file():
        return False
    has_files = out.is_dir() and any(path.name not in ("lock", "lost+found", UNFINISHED) for path in out.iterdir())
    if not has_files and not (out / REQUEST).exists():
        return True
    earlier = read_json(out / MANIFEST) or read_json(out / REQUEST) or {}
    # The source's fingerprint leaves out its class names. An unfinished pack has recorded none yet.
    return request.items() <= earlier.items() and earlier.get("classes", classes) == classes


def _write_pack(source: Source, out: Path, request: dict[str, Any], workers: int | None) -> None:
    write_json(out / REQUEST, request)
    image_size = request["image_size"]
    parts: dict[str, list[RecordPart]] = {
        name: [partial(_records, split, start, image_size) for start in range(0, len(split), _PART_ROWS)]
        for name, split in source.splits.items()
    }
    header = {
        "name": source.name,
        "encoding": "raw" if _is_packed_raw(image_size) else "jpeg",
        "synthetic": source.synthetic,
        "classes": list(source.classes),
        "notes": [],
        "labels_from": source.labels_from,
        "splits_from": source.splits_from,
        "doubts": source.doubts,
        "packed_from": _how_it_was_converted(source),
    }
    write_store(out, parts, header | request, "packing", workers, _same_relations(source))


def pack_source(
    data: Data, out: str | os.PathLike[str], image_size: int | None = None, workers: int | None = None, **options: Any
) -> Source:
    """Pack a source into the folder `out`, or finish packing it, and return the pack. `options` are `open_source`'s."""
    source = open_source(data, **options)
    out = Path(out).resolve()
    source.warn()
    image_size = image_size or source.image_size
    if isinstance(data, str | os.PathLike) and Path(data).is_dir() and out.is_relative_to(Path(data).resolve()):
        raise InputError(f"{out} is inside the source, which is only ever read. Choose an --out beside it.")
    request = {"source": source.fingerprint, "image_size": image_size}
    train = source.splits["train"]
    if _is_packed_raw(image_size) and isinstance(train, StoredSplit) and not train.storage["square"]:
        # The first releases packed only each image's central square. This key stops such a pack from being reused.
        request["whole_frames"] = True
    if not _is_free_for(request, list(source.classes), out):
        raise InputError(f"{out} already holds other files, or a pack of other data or size. Choose a new --out.")
    if not (out / MANIFEST).exists():
        _check_disk_space(source, out, image_size)
    with exclusively(out):
        if not (out / MANIFEST).exists():
            _write_pack(source, out, request, workers)
    return open_store(out)
