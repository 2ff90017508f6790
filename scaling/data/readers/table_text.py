"""Parsing a label table into columns: CSV, TSV, JSON, or a plain list with a path and its labels on each line.

A file counts as a table if one of its columns names images. That column also reveals the separator and the header.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from scaling.data.options import option
from scaling.data.readers.image_finder import as_path, preferred
from scaling.data.readers.names import plain_split, words
from scaling.data.readers.split_columns import speaks_of_splits
from scaling.data.readers.table_json import json_readings
from scaling.data.transforms.images import SUFFIXES
from scaling.delimited import Line, csv_lines
from scaling.errors import InputError, listed

TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".lst")
MAX_COLUMNS = 20_000
_SEPARATORS = ("\t", ",", ";", "|")
# What stands for the separator of a plain list, and of JSON.
_SPACES = " "
_JSON = "json"
# The separator, the header and the image column are judged from a sample, since a table may have millions of rows.
_MOST_HEADER_LINES = 10
_FIRST_ROWS = 30
_PROBED_ROWS = 300
_PROBED_COLUMNS = 200
_PROBED_CHARACTERS = 200_000
_IMAGE_WORDS = {"path", "filepath", "file", "filename", "image", "img", "id", "name", "imageid", "imagepath", "fname"}
_ENDINGS = "|".join(re.escape(suffix) for suffix in SUFFIXES)
_LINE = re.compile(rf'"?(?P<file>.{{1,1000}}?(?:{_ENDINGS}))"?(?:[\s,;|]+(?P<labels>.*))?', re.I)
# A path and a class number, or a line number before a path. Nothing but spaces can divide these.
_PLAIN_LINE = re.compile(r'[^\s,;|"]+ \d+|\d+\s+\S+/.*')
_NUMBERS = re.compile(r"-?\d+(\.\d+)?(\s+-?\d+(\.\d+)?)*")


IsImage = Callable[[str], bool]


@dataclass
class TableText:
    """The rows of a table, of which column `image` names the images. Without a header, columns are named 1, 2, ...

    `ranks` are the rows' places among the lines that hold something, of which there are `length`.
    """

    names: list[str]
    has_header: bool
    image: int
    rows: list[Line]
    ranks: list[int]
    length: int

    def place_of(self, name: str | None) -> int | None:
        return place_among(self.names, name)


def place_among(names: list[str], name: str | None) -> int | None:
    """Return the column that an option names, whatever its case and punctuation."""
    if name is None:
        return None
    if name in names:
        return names.index(name)
    wanted, *plain_names = (re.sub(r"[\W_]+", "", text.lower()) for text in (name, *names))
    return plain_names.index(wanted) if wanted in plain_names else None


def _has_only_image_words(name: str) -> bool:
    return bool(words(name)) and _IMAGE_WORDS.issuperset(words(name))


def _list_cells(line: str) -> list[str]:
    """Take a line of a plain list apart into its path and its labels."""
    if match := _LINE.fullmatch(line):
        path = match["file"]
        rest = match["labels"] or ""
    else:
        path = line.split()[0]
        rest = line.removeprefix(path).lstrip()
    rest = rest.strip('",;| ')
    labels = rest.split() if _NUMBERS.fullmatch(rest) else re.split(r'"?\s*[,;|\t]\s*"?', rest)
    return [path, *filter(None, labels)]


def _list_lines(text: str) -> Iterator[Line]:
    """Parse a plain list. Paths and class names may contain spaces, so spaces divide only what looks like columns."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        return
    sample = [line.split() for _, line in lines[:: max(1, len(lines) // _PROBED_ROWS)]]
    has_header = _has_only_image_words(sample[0][0]) and sample[0][0].isidentifier()
    splits = {plain_split(cells[-1]) for cells in sample[1:]}
    ends_in_splits = None not in splits and len(splits) > 1
    in_columns = len(set(map(len, sample))) == 1 and (has_header or ends_in_splits)
    for number, line in lines:
        yield Line(number, line.split() if in_columns or _PLAIN_LINE.fullmatch(line) else _list_cells(line))


def _image_counts(lines: list[Line], is_image: IsImage) -> Counter[int]:
    """Count, for each column, the distinct images that it names in some rows from all over the table."""
    sample = lines[:_FIRST_ROWS] + lines[_FIRST_ROWS :: max(1, len(lines) // _PROBED_ROWS)]
    cells = {(place, cell) for line in sample for place, cell in enumerate(line.cells[:_PROBED_COLUMNS]) if cell}
    return Counter(place for place, cell in sorted(cells) if is_image(as_path(cell)))


def _header(lines: list[Line], image: int, is_image: IsImage) -> tuple[int | None, int]:
    """Return the row of the header, if there is one, and the first row of data. Titles may come before both."""
    cells = [line.cell(image) for line in lines[: _MOST_HEADER_LINES + 1]]
    with_images = (at for at, cell in enumerate(cells) if cell.lower().endswith(SUFFIXES) or is_image(as_path(cell)))
    first_image = next(with_images, None)
    above = cells[:first_image]
    width = max(len(line.cells) for line in lines[(first_image or _MOST_HEADER_LINES) :][:50] or lines)
    least_filled = max(min(2, width), width / 2)
    headers = [
        at
        for at, cell in enumerate(above)
        if sum(map(bool, lines[at].cells)) >= least_filled and not re.search(r"\d", cell)
    ]
    if headers:
        header = preferred(headers, lambda at: _IMAGE_WORDS.intersection(words(cells[at])))[-1]
        return header, header + 1
    # The first rows may name images that are missing.
    return None, next((at for at, cell in enumerate(above) if re.fullmatch(r"\S*\d\S*", cell)), first_image or 0)


def _is_remark(line: Line, is_image: IsImage) -> bool:
    return line.cells[0].startswith("#") and not is_image(line.cells[0])


def _readings(path: str, text: str) -> Iterator[tuple[str, list[Line]]]:
    if path.lower().endswith(("json", "jsonl")):
        for lines in json_readings(text, MAX_COLUMNS + 1):
            yield _JSON, lines
        return
    for separator in _SEPARATORS:
        if separator in text[:_PROBED_CHARACTERS]:
            yield separator, list(csv_lines(text, separator))
    yield _SPACES, list(_list_lines(text))


def _best_reading(path: str, text: str, is_image: IsImage) -> tuple[str, list[Line], Counter[int]] | None:
    """Return the separator that finds the most images, the lines that it gives, and each column's count of images."""
    best = None
    best_score = (0, 0)
    for separator, lines in _readings(path, text):
        if not (counts := _image_counts(lines, is_image)):
            continue
        images = max(counts.values())
        # Of two readings that find the images, one may have the labels in the same cell.
        sample = lines[:_PROBED_ROWS]
        divided = sum(len(line.cells) > 1 for line in sample) if separator in _SEPARATORS else 0
        if (images, divided) > best_score:
            best = separator, lines, counts
            best_score = images, divided
        if divided >= 0.9 * len(sample) and images >= 0.5 * len(lines[:_FIRST_ROWS]):
            break
    return best


def _image_column(table: TableText, counts: dict[int, int]) -> int:
    """Choose the column that names the images. If their names are numbers, any numeric column may seem to."""
    first_rows = table.rows[:_FIRST_ROWS]
    places = preferred(
        sorted(place for place in counts if counts[place] >= 0.8 * max(counts.values())),
        lambda place: "mask" not in words(table.names[place]),
        lambda place: any(row.cell(place).lower().endswith(SUFFIXES) for row in first_rows),
        lambda place: any("/" in as_path(row.cell(place)) for row in first_rows),
        lambda place: _IMAGE_WORDS.intersection(words(table.names[place])) - {"id"},
        lambda place: _has_only_image_words(table.names[place]),
    )
    distinct_columns = {tuple(row.cell(place) for row in table.rows[:_PROBED_ROWS]) for place in places}
    if len(distinct_columns) > 1 and table.has_header:
        names = [table.names[place] for place in places]
        raise InputError(f"{listed(names)} could name the images. Choose, as in {option('image_column', names[0])}.")
    return places[0]


def read_table_text(path: str, text: str, is_image: IsImage, image_column: str | None) -> TableText | None:
    """Return a file's table, or None if no column of it names any image."""
    if not (reading := _best_reading(path, text.replace("\r\n", "\n").replace("\r", "\n"), is_image)):
        return None
    separator, lines, counts = reading
    header, start = (0, 1) if separator == _JSON else _header(lines, counts.most_common(1)[0][0], is_image)
    names = [] if header is None else list(lines[header].cells)
    ranks = [at for at in range(start, len(lines)) if lines[at].cells != names and not _is_remark(lines[at], is_image)]
    rows = [lines[at] for at in ranks]
    width = max((len(row.cells) for row in rows), default=0)
    if width > MAX_COLUMNS:
        raise InputError(f"it has more than the limit of {MAX_COLUMNS:,} columns. List each image's labels by name.")
    # Above a plain list, a header is a remark unless it names every column.
    if separator == _SPACES and names and (len(names) != width or names[0].startswith("#")):
        names = []
    has_header = bool(names)
    names += [""] * (width - len(names)) if has_header else map(str, range(1, width + 1))
    # Only a title or a remark may have reached beyond the table's columns.
    in_columns = {place: count for place, count in counts.items() if place < len(names)}
    if not rows or not in_columns:
        return None
    # The header that we make for JSON is no line of its file.
    length = len(lines) - 1 if separator == _JSON else len(lines)
    table = TableText(names, has_header, 0, rows, ranks, length)
    chosen = table.place_of(image_column)
    table.image = _image_column(table, in_columns) if chosen is None else chosen
    # In a list_eval_partition.txt, the number after an image is no label.
    if not has_header and width == 2 and speaks_of_splits(PurePosixPath(path).stem):
        table.names[1 - table.image] = "split"
    return table
