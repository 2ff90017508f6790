"""List files: on each line an image's path and then its labels, as VTAB-1k and Caffe have them."""

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from scaling.data.readers.listing import (
    MOST_HEADER_LINES,
    WATCHED_FILES,
    Layout,
    Listing,
    Sample,
    class_number,
    entries,
    find_header,
    named_classes,
    sorted_classes,
    split_named,
    text_lines,
)
from scaling.data.transforms.images import SUFFIXES
from scaling.errors import InputError, shown

LIST_SUFFIXES = (".txt", ".csv", ".tsv")
_VTAB = {"train800": "train", "val200": "val"}
_ENDINGS = "|".join(re.escape(suffix) for suffix in SUFFIXES)
_LINE = re.compile(rf'"?(?P<file>.{{1,1000}}?(?:{_ENDINGS}))"?(?:[\s,;|]+(?P<labels>.*))?', re.I)
_NUMBERS = re.compile(r"-?\d{1,9}(?:\.0)?(?:[\s,;|]+-?\d{1,9}(?:\.0)?)*")
_PARTS, _LINES_PER_PART = 64, 4096


def _rows(path: Path, start: int = 0, stop: int | None = None) -> Iterator[tuple[str, str, str]]:
    """Yield each line's place, file and labels. Lines above the first image are a title or a header."""
    begun, header = start > 0, find_header(path)
    for number, line in itertools.islice(text_lines(path), start, stop):
        place = f"{path}: line {number}"
        if line.startswith("#") or (header and number <= header.line):
            continue
        if header and (cells := header.cells(line))[0].lower().endswith(SUFFIXES):
            yield place, cells[0].replace("\\", "/"), cells[1]
        elif not header and (match := _LINE.fullmatch(line.strip())):
            begun = True
            labels = re.sub(r'"?\s*[,;|\t]\s*"?', ";", (match["labels"] or "").strip('",;| '))
            yield place, match["file"].replace("\\", "/"), labels
        elif begun or header or number > MOST_HEADER_LINES:
            raise InputError(f"{place}: {shown(line)} is not an image's path and its labels. Correct or remove it.")


def _names(labels: str) -> list[str]:
    return [name.strip() for name in re.split(r"[;|]", labels) if name.strip()]


def _samples(path: Path, start: int, stop: int, numbers: dict[str, int] | None) -> Iterator[Sample]:
    for place, file, labels in _rows(path, start, stop):
        if numbers is not None:
            yield Sample(file, tuple(class_number(numbers, name, place) for name in _names(labels)), file)
        elif labels and not _NUMBERS.fullmatch(labels):
            raise InputError(f"{place}: {shown(labels)} is not a number, as the training labels are. Correct it.")
        else:
            yield Sample(file, tuple(int(float(label)) for label in re.findall(r"[-\d.]+", labels)), file)


def _listing(root: Path, lists: dict[str, Path]) -> Listing:
    numbered = named = ""
    names: set[str] = set()
    for place, _, labels in _rows(lists["train"]):
        if _NUMBERS.fullmatch(labels):
            numbered = numbered or f"{place} has a number"
        elif labels:
            named = named or f"{place} has {shown(labels)}"
            names.update(_names(labels))
        if numbered and named:
            raise InputError(f"{numbered} for a label, and {named}. Use numbers throughout, or names throughout.")
    classes = named_classes(root) or (sorted_classes(names) if names else None)
    numbers = {name: number for number, name in enumerate(classes or ())} if names else None
    listing = Listing({}, classes)
    for split, path in lists.items():
        count = sum(1 for _ in text_lines(path))
        step = max(_LINES_PER_PART, -(-count // _PARTS))
        listing.parts[split] = [partial(_samples, path, at, at + step, numbers) for at in range(0, count, step)]
    return listing


def list_layout(path: Path) -> Layout | None:
    """Recognise one list file, or a folder with `train.txt` or `train800.txt` and their kin."""
    root, lists = (path.parent, {"train": path}) if path.is_file() else (path, {})
    for file in (Path(entry) for entry in entries(path) if entry.is_file()) if path.is_dir() else ():
        split = _VTAB.get(file.stem) or split_named(file.stem)
        if split and file.suffix.lower() in LIST_SUFFIXES and (split not in lists or file.stem in _VTAB):
            lists[split] = file
    if "train" not in lists:
        return None
    files = [root / file for each in lists.values() for _, file, _ in itertools.islice(_rows(each), WATCHED_FILES + 1)]
    # ImageNet folders often have a train.txt beside them whose paths start inside train/.
    if path.is_dir() and (root / "train").is_dir() and not any(file.exists() for file in files[:20]):
        return None
    watched = [*lists.values(), root / "classes.txt", *(files if len(files) <= WATCHED_FILES else ())]
    return Layout(root, watched, partial(_listing, root, lists))
