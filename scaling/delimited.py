"""From a file's bytes to rows of cells, for tables of results and tables of labels alike."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import webencodings

from scaling.errors import InputError


class NotText(InputError):
    """Bytes in an encoding that is not read."""


class Malformed(InputError):
    """Text that cannot be taken apart into rows."""


class Line(NamedTuple):
    """A row's cells, and the line of the file on which it starts."""

    number: int
    cells: list[str]

    def cell(self, place: int) -> str:
        """Return a cell, which is empty where the row stops short of it."""
        return self.cells[place] if place < len(self.cells) else ""


def decode(content: bytes) -> str:
    """Return a file's text: UTF-8, or UTF-16 where a byte order mark says so."""
    try:
        text, _ = webencodings.decode(content, "utf-8", errors="strict")
    except UnicodeDecodeError:
        raise NotText("it is not UTF-8 text. Save it as UTF-8, which a spreadsheet calls 'CSV UTF-8'.") from None
    return text


def csv_lines(text: str, delimiter: str) -> Iterator[Line]:
    """Yield the rows that hold something, without the spaces around their cells."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise Malformed(f"line {number} cannot be read ({error}). Look for a quote that is never closed.") from None


def parse_json(text: str, first_line: int = 1) -> Any:
    # pandas' own parser refuses integers past 2**64, as FLOPs often are.
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        number = first_line + getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it is nested too deeply, or has too long a number")
        raise Malformed(f"line {number} is not JSON ({cause}). Write one object on each line, or one list.") from None


def json_lines(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each line that holds something."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield number, parse_json(line, number)
