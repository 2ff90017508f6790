"""What a source holds, and what is wrong with it."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from scaling.data.catalog import Data, open_source
from scaling.data.copies import copies_across_splits, overlap_of_test, under_two_classes
from scaling.data.guard import doubts_about, how_it_was_read
from scaling.data.keyed_random import key
from scaling.data.source import Source, shuffled
from scaling.data.subsets import label_chunks
from scaling.data.synthetic.shapes import GeneratedSplit
from scaling.data.transforms.framing import Framing
from scaling.errors import listed
from scaling.study.files import cache_dir

_SHEET_CLASSES, _SHEET_COLUMNS, _TILE, _CAPTION = 20, 10, 64, 170


@dataclass(frozen=True)
class DataReport:
    """`splits` counts the images as they came, and `used` as runs get them, with validation and test cut out.

    `duplicates` counts, for two splits, the images of the second that have an exact or a near copy in the first.
    Of the test images, `leaked_images` have a copy in another split, and `shared_group_images` more have their group
    there. They lie in `test_groups` groups.
    `imbalance` is the largest training class over the smallest that has images. `doubts` would stop a run, and
    `left_out` counts the other files by kind.
    """

    name: str
    synthetic: bool
    fingerprint: str
    image_size: int
    classes: list[str]
    splits: dict[str, int]
    used: dict[str, int]
    class_counts: list[int]
    imbalance: float
    multi_label: bool
    bad_files: list[str]
    bad_file_causes: list[str]
    duplicates: dict[str, int]
    notes: list[str]
    contact_sheet: str
    reading: str = ""
    doubts: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    under_two_classes: int = 0
    leaked_images: int = 0
    shared_group_images: int = 0
    test_groups: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def _class_counts(source: Source) -> tuple[np.ndarray, bool]:
    train, classes = source.splits["train"], len(source.classes)
    if isinstance(train, GeneratedSplit):
        return np.full(classes, len(train) // classes), False
    counts, multi_label = np.zeros(classes, np.int64), False
    for _, labels in label_chunks(train):
        counts += np.bincount(labels[labels >= 0], minlength=classes)
        multi_label |= labels.shape[1] > 1
    return counts, multi_label


def contact_sheet(source: Source) -> Image.Image:
    """Return a row of training images for each class, or for twenty classes spread over all."""
    train = source.splits["train"]
    sample = shuffled(train, key("sheet"), 0, min(len(train), 100_000))
    labels, framing = sample.labels(np.arange(len(sample)))[:, 0], Framing(min(_TILE, source.image_size))
    present = np.unique(labels)
    rows = [present[at] for at in np.unique(np.linspace(0, len(present) - 1, _SHEET_CLASSES).astype(int))]
    sheet = Image.new("RGB", (_CAPTION + _SHEET_COLUMNS * (_TILE + 2), 24 + len(rows) * (_TILE + 2)), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((4, 4), source.name[:80] + " (synthetic)" * source.synthetic, "black", font_size=14)
    for row, label in enumerate(rows):
        top = 24 + row * (_TILE + 2)
        pen.text((4, top + 24), source.classes[label].encode(errors="replace").decode()[:26], "black", font_size=12)
        pixels = sample.render(sample.load(np.flatnonzero(labels == label)[:_SHEET_COLUMNS], framing), framing)
        for column, tile in enumerate(pixels.permute(0, 2, 3, 1).numpy()):
            enlarged = Image.fromarray(tile).resize((_TILE, _TILE), Image.Resampling.NEAREST)
            sheet.paste(enlarged, (_CAPTION + column * (_TILE + 2), top))
    return sheet


def check_source(
    data: Data, sheet: str | os.PathLike[str] | None = None, refresh: bool = False, **options: Any
) -> DataReport:
    """Describe a source, and save its contact sheet: to `sheet`, or else in the cache."""
    source = open_source(data, refresh, **options)
    used = {"train": source.train, "val": source.val, "test": source.test}
    counts, multi_label = _class_counts(source)
    notes = list(source.notes)
    if empty := [source.classes[label] for label in np.flatnonzero(counts == 0)]:
        notes.append(f"{len(empty)} classes, such as {empty[0]}, have no training image")
    torn, between = under_two_classes(source)
    if torn:
        notes.append(f"{torn:,} images lie under two classes, such as {listed(between, 'and')}, and are used with both")
    path = Path(sheet or cache_dir() / "sheets" / f"{source.fingerprint}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(source).save(path, "PNG")
    overlap = overlap_of_test(source)
    return DataReport(
        name=source.name,
        synthetic=source.synthetic,
        fingerprint=source.fingerprint,
        image_size=source.image_size,
        classes=list(source.classes),
        splits={name: len(split) for name, split in source.splits.items()},
        used={name: len(split) for name, split in used.items()},
        class_counts=counts.tolist(),
        imbalance=float(counts.max() / counts[counts > 0].min()),
        multi_label=multi_label,
        bad_files=[name for name, _ in source.bad_files],
        bad_file_causes=[cause for _, cause in source.bad_files],
        duplicates=copies_across_splits(source),
        notes=notes,
        contact_sheet=str(path),
        reading=how_it_was_read(source),
        doubts=doubts_about(source),
        left_out=dict(source.left_out),
        under_two_classes=torn,
        leaked_images=int(overlap.is_copy.sum()),
        shared_group_images=int(overlap.shares_group.sum()),
        test_groups=len(np.unique(overlap.groups)),
    )
