"""The text of a label table as columns: CSV, TSV, JSON lines, or a plain list of a path and its labels on each line.

A file is one if a column of it names images. That column also shows the separator, and where the header is.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from scaling.data.options import option
from scaling.data.readers.image_finder import as_path
from scaling.data.readers.names import plain_split, words
from scaling.data.readers.split_columns import speaks_of_splits
from scaling.data.readers.table_json import NoTable, Row, json_readings
from scaling.data.transforms.images import SUFFIXES
from scaling.errors import InputError, listed

TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".lst")
MAX_COLUMNS = 20_000
_SEPARATORS = ("\t", ",", ";", "|")
_MOST_HEADER_LINES, _PROBED_ROWS = 10, 300
_IMAGE_WORDS = {"path", "filepath", "file", "filename", "image", "img", "id", "name", "imageid", "imagepath", "fname"}
_ENDINGS = "|".join(re.escape(suffix) for suffix in SUFFIXES)
_LINE = re.compile(rf'"?(?P<file>.{{1,1000}}?(?:{_ENDINGS}))"?(?:[\s,;|]+(?P<labels>.*))?', re.I)
# A path and a class number, or a line number before a path. Nothing but spaces can divide these.
_PLAIN_LINE = re.compile(r'[^\s,;|"]+ \d+|\d+\s+\S+/.*')
_NUMBERS = re.compile(r"-?\d+(\.\d+)?(\s+-?\d+(\.\d+)?)*")


@dataclass
class TableText:
    """The rows of a table. Without a header, its columns are named by their places, from 1.

    `ranks` count only the lines that hold something, of which there are `length`.
    """

    path: str
    names: list[str]
    has_header: bool
    image: int
    lines: list[int]
    rows: list[list[str]]
    ranks: list[int]
    length: int

    def place_of(self, name: str | None) -> int | None:
        return place_among(self.names, name)


def place_among(names: list[str], name: str | None) -> int | None:
    """Return the column that an option names, whatever its case and punctuation."""
    if name is None or name in names:
        return None if name is None else names.index(name)
    wanted, *plain = (re.sub(r"[\W_]+", "", each.lower()) for each in (name, *names))
    return plain.index(wanted) if wanted in plain else None


def is_image_column(name: str) -> bool:
    return not _IMAGE_WORDS.isdisjoint(words(name))


def _separated(text: str, separator: str) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise NoTable(f"line {line} cannot be read ({error}). Check its quotes.") from None


def _spaced(text: str) -> Iterator[Row]:
    """Paths and class names may have spaces in them, so those divide cells only where the table shows columns."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    sample = [line.split() for _, line in lines[:: max(1, len(lines) // _PROBED_ROWS)]]
    ends = {plain_split(cells[-1]) for cells in sample[1:]}
    has_header = bool(sample) and _IMAGE_WORDS.issuperset(words(sample[0][0]) or [""]) and sample[0][0].isidentifier()
    in_columns = len({len(cells) for cells in sample}) == 1 and (has_header or (None not in ends and len(ends) > 1))
    for number, line in lines:
        if in_columns or _PLAIN_LINE.fullmatch(line):
            yield number, line.split()
            continue
        match = _LINE.fullmatch(line)
        name, rest = (match["file"], match["labels"] or "") if match else (*line.split(maxsplit=1), "")[:2]
        rest = rest.strip('",;| ')
        cells = rest.split() if _NUMBERS.fullmatch(rest) else re.split(r'"?\s*[,;|\t]\s*"?', rest)
        yield number, [name, *filter(None, cells)]


def _probe(rows: list[Row], is_image: Callable[[str], bool]) -> dict[int, int]:
    """Count, for each column, the distinct images that it names in some rows from all over the table."""
    sample = rows[:30] + rows[30 :: max(1, len(rows) // _PROBED_ROWS)]
    cells = {(place, cell) for _, row in sample for place, cell in enumerate(row[:200]) if cell}
    counts: dict[int, int] = {}
    for place, cell in cells:
        if is_image(as_path(cell)):
            counts[place] = counts.get(place, 0) + 1
    return counts


def _header(rows: list[Row], image: int, is_image: Callable[[str], bool]) -> tuple[int | None, int]:
    """Return the row of the header, if there is one, and the first row of data. Titles may come before both."""
    cells = [row[image] if image < len(row) else "" for _, row in rows[: _MOST_HEADER_LINES + 1]]
    first = next(
        (at for at, cell in enumerate(cells) if cell.lower().endswith(SUFFIXES) or is_image(as_path(cell))), None
    )
    width = max(len(row) for _, row in rows[(first or _MOST_HEADER_LINES) :][:50] or rows)
    headers = [
        at
        for at in range(len(cells) if first is None else first)
        if sum(map(bool, rows[at][1])) >= max(min(2, width), width / 2) and not re.search(r"\d", cells[at])
    ]
    named = [at for at in headers if is_image_column(cells[at])]
    header = next(reversed(named or headers), None)
    if header is None:
        return None, next((at for at, cell in enumerate(cells[:first]) if re.fullmatch(r"\S*\d\S*", cell)), first or 0)
    return header, header + 1


def _is_remark(row: list[str], is_image: Callable[[str], bool]) -> bool:
    return row[0].startswith("#") and not is_image(row[0])


def _readings(path: str, text: str) -> Iterator[tuple[str, list[Row]]]:
    if path.lower().endswith(("json", "jsonl")):
        yield from (("json", rows) for rows in json_readings(text, MAX_COLUMNS + 1))
        return
    start = text[:200_000]
    for separator in (separator for separator in _SEPARATORS if separator in start):
        yield separator, list(_separated(text, separator))
    yield " ", list(_spaced(text))


def _image_column(table: TableText, counts: dict[int, int]) -> int:
    """Where images are numbered, any column of numbers may seem to name some."""
    places = sorted(place for place in counts if counts[place] >= 0.8 * max(counts.values()))
    for better in (
        lambda place: "mask" not in words(table.names[place]),
        lambda place: any(row[place].lower().endswith(SUFFIXES) for row in table.rows[:30] if place < len(row)),
        lambda place: any("/" in as_path(row[place]) for row in table.rows[:30] if place < len(row)),
        lambda place: _IMAGE_WORDS.intersection(words(table.names[place])) - {"id"},
        lambda place: _IMAGE_WORDS.issuperset(words(table.names[place]) or [""]),
    ):
        places = list(filter(better, places)) or places
    columns = {tuple(row[place] if place < len(row) else "" for row in table.rows[:300]) for place in places}
    if len(columns) > 1:
        if not table.has_header:
            return places[0]
        names = [table.names[place] for place in places]
        raise InputError(f"{listed(names)} could name the images. Choose, as in {option('image_column', names[0])}.")
    return places[0]


def read_table_text(path: str, text: str, is_image: Callable[[str], bool], wanted: str | None) -> TableText | None:
    """Return a file's table, or None if no column of it names any image. `wanted` is the name of that column."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    best: tuple[tuple[int, int], str, list[Row], dict[int, int]] | None = None
    for separator, rows in _readings(path, text):
        rows = [(line, row) for line, row in rows if any(row)]
        if not (counts := _probe(rows, is_image)):
            continue
        # Of two readings that find the images, one may have the labels in the same cell.
        score = max(counts.values()), sum(len(row) > 1 for _, row in rows[:_PROBED_ROWS]) * (separator in _SEPARATORS)
        if best is None or score > best[0]:
            best = score, separator, rows, counts
        if separator != " " and score[1] >= 0.9 * len(rows[:_PROBED_ROWS]) and score[0] >= 0.5 * len(rows[:30]):
            break
    if best is None:
        return None
    _, separator, rows, counts = best
    header, start = (0, 1) if separator == "json" else _header(rows, max(counts, key=counts.__getitem__), is_image)
    names = list(rows[header][1]) if header is not None else []
    kept = [at for at in range(start, len(rows)) if rows[at][1] != names and not _is_remark(rows[at][1], is_image)]
    width = max((len(rows[at][1]) for at in kept), default=0)
    if width > MAX_COLUMNS:
        raise InputError(f"it has more than the limit of {MAX_COLUMNS:,} columns. List each image's labels by name.")
    # Above a plain list, a header is a remark unless it names every column.
    if separator == " " and (len(names) != width or (header is not None and names[0].startswith("#"))):
        names = []
    has_header = bool(names)
    names += [""] * (width - len(names)) if has_header else map(str, range(1, width + 1))
    offset = separator == "json"
    table = TableText(
        path, names, has_header, 0, [rows[at][0] for at in kept], [rows[at][1] for at in kept], kept, len(rows) - offset
    )
    if not kept:
        return None
    # Only a title or a remark may have reached beyond the table's columns.
    counts = {place: count for place, count in counts.items() if place < len(names)}
    if not counts:
        return None
    table.image = _image_column(table, counts) if (chosen := table.place_of(wanted)) is None else chosen
    # In a list_eval_partition.txt, the number after an image is no label.
    if not has_header and width == 2 and speaks_of_splits(PurePosixPath(path).stem):
        table.names[1 - table.image] = "split"
    return table
