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
from scaling.data.source import Source, is_multi_label, shuffled
from scaling.data.subsets import label_chunks
from scaling.data.synthetic.shapes import GeneratedSplit
from scaling.data.transforms.framing import Framing
from scaling.errors import listed
from scaling.study.files import cache_dir

# The contact sheet fits on a screen. Its classes are those found in a sample of the training images.
_SHEET_CLASSES = 20
_SHEET_COLUMNS = 10
_SHEET_SAMPLE = 100_000
_TILE_PIXELS = 64
_CELL_PIXELS = _TILE_PIXELS + 2
_CAPTION_PIXELS = 170
_TITLE_PIXELS = 24
_CAPTION_CHARACTERS = 26
_TITLE_CHARACTERS = 80


@dataclass(frozen=True)
class DataReport:
    """What `scaling data check` reports about a source.

    `splits` counts the images of each split as supplied, and `used` after missing splits are cut from train.
    `duplicates` counts, for each pair of splits, the images of the second with an exact or near copy in the first.
    `leaked_images` test images have a copy in another split, and another `shared_group_images` share a group with one.
    `imbalance` is the size of the largest training class over that of the smallest non-empty one. `doubts` are signs of
    a misreading, which would stop a run. `left_out` counts unused files by kind.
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


def _exact_class_counts(source: Source) -> np.ndarray:
    """Count the training images of each class over the whole split, however large it is."""
    train = source.splits["train"]
    classes = len(source.classes)
    if isinstance(train, GeneratedSplit):
        return np.full(classes, len(train) // classes)
    counts = np.zeros(classes, np.int64)
    for _, labels in label_chunks(train):
        counts += np.bincount(labels[labels >= 0], minlength=classes)
    return counts


def contact_sheet(source: Source) -> Image.Image:
    """Return a row of training images for each class, or for twenty classes spread over all."""
    train = source.splits["train"]
    sample = shuffled(train, key("sheet"), 0, min(len(train), _SHEET_SAMPLE))
    labels = sample.labels(np.arange(len(sample)))[:, 0]
    framing = Framing(min(_TILE_PIXELS, source.image_size))
    present = np.unique(labels)
    row_labels = present[np.unique(np.linspace(0, len(present) - 1, _SHEET_CLASSES).astype(int))]
    size = (_CAPTION_PIXELS + _SHEET_COLUMNS * _CELL_PIXELS, _TITLE_PIXELS + len(row_labels) * _CELL_PIXELS)
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    title = source.name[:_TITLE_CHARACTERS]
    if source.synthetic:
        title += " (synthetic)"
    pen.text((4, 4), title, "black", font_size=14)
    for row, label in enumerate(row_labels):
        top = _TITLE_PIXELS + row * _CELL_PIXELS
        caption = source.classes[label].encode(errors="replace").decode()[:_CAPTION_CHARACTERS]
        pen.text((4, top + 24), caption, "black", font_size=12)
        examples = np.flatnonzero(labels == label)[:_SHEET_COLUMNS]
        pixels = sample.render(sample.load(examples, framing), framing)
        for column, tile in enumerate(pixels.permute(0, 2, 3, 1).numpy()):
            enlarged = Image.fromarray(tile).resize((_TILE_PIXELS, _TILE_PIXELS), Image.Resampling.NEAREST)
            sheet.paste(enlarged, (_CAPTION_PIXELS + column * _CELL_PIXELS, top))
    return sheet


def check_source(
    data: Data, sheet: str | os.PathLike[str] | None = None, refresh: bool = False, **options: Any
) -> DataReport:
    """Describe a source, and save its contact sheet: to `sheet`, or else in the cache."""
    source = open_source(data, refresh, **options)
    used = source.used_splits
    counts = _exact_class_counts(source)
    notes = list(source.notes)
    if empty := [source.classes[label] for label in np.flatnonzero(counts == 0)]:
        notes.append(f"{len(empty)} classes, such as {empty[0]}, have no training image")
    conflicts, example_classes = under_two_classes(source)
    if conflicts:
        example = listed(example_classes, "and")
        notes.append(f"{conflicts:,} images lie under two classes, such as {example}, and are used with both")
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
        multi_label=is_multi_label(source.splits["train"]),
        bad_files=[name for name, _ in source.bad_files],
        bad_file_causes=[cause for _, cause in source.bad_files],
        duplicates=copies_across_splits(source),
        notes=notes,
        contact_sheet=str(path),
        reading=how_it_was_read(source),
        doubts=doubts_about(source),
        left_out=dict(source.left_out),
        under_two_classes=conflicts,
        leaked_images=int(overlap.is_copy.sum()),
        shared_group_images=int(overlap.shares_group.sum()),
        test_groups=len(np.unique(overlap.groups)),
    )
