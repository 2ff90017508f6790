"""JSON as the rows of a table: JSON lines, a list of records, an object of labels or of lists, and COCO's form."""

import json
from collections.abc import Iterator
from typing import Any

from scaling.data.readers.names import plain_split
from scaling.errors import InputError

# A line's number, and its cells.
Row = tuple[int, list[str]]
Record = dict[str, Any]


class NoTable(InputError):
    """A file that cannot be taken apart into rows, so that nobody knows whether it holds labels."""


def _cell(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) for item in items):
        return json.dumps(value)
    return ";".join(map(_cell, value)) if isinstance(value, list) else "" if value is None else str(value).strip()


def _record(item: Any, prefix: str = "") -> Record:
    """Return an item's values by column. Those of an inner object are named as in `objects.category`."""
    if isinstance(item, list):
        return {str(place): value for place, value in enumerate(item, 1)}
    if not isinstance(item, dict):
        return {"image": item}
    record: Record = {}
    for key, value in item.items():
        # Label Studio writes one choice as text, and several as an object, under the same key.
        is_inner = isinstance(value, dict) and not prefix and list(value) != ["choices"]
        record |= _record(value, f"{key}.") if is_inner else {prefix + key: value}
    return record


def _records(found: Any) -> list[Record]:
    """Read a list of records, or an object that maps each image to its label or its record."""
    if isinstance(found, dict):
        found = [{"image": key, **(v if isinstance(v, dict) else {"label": v})} for key, v in found.items()]
    return list(map(_record, found)) if isinstance(found, list) else []


def _under_keys(found: Record) -> list[Record]:
    """Read an object of lists, each of which holds the images of a split, those of a class, or all of them."""
    records = []
    for key, inner in found.items():
        for record in _records(inner):
            records.append({"split": key} | record if plain_split(key) else record)
            if not plain_split(key) and list(record) == ["image"]:
                record["label"] = key
    return records


def _coco(found: Record) -> list[Record] | None:
    try:
        names = {category["id"]: category["name"] for category in found["categories"]}
        labels: dict[Any, dict[str, None]] = {}
        for annotation in found["annotations"]:
            labels.setdefault(annotation["image_id"], {})[names[annotation["category_id"]]] = None
        return [{"image": each["file_name"], "label": list(labels.get(each["id"], ()))} for each in found["images"]]
    except (KeyError, TypeError):
        return None


def _rows(records: list[tuple[int, Record]], most_columns: int) -> list[Row]:
    names = list(dict.fromkeys(name for _, record in records for name in record))[:most_columns]
    return [(0, names), *((number, [_cell(record.get(name)) for name in names]) for number, record in records)]


def _lines(text: str) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            yield from [(number, _record(json.loads(line)))] if line.strip() else []
        except (ValueError, RecursionError):
            raise NoTable(f"line {number} is not JSON. Write one object on each line.") from None


def json_readings(text: str, most_columns: int) -> Iterator[list[Row]]:
    """Yield each way to read some JSON as a header and rows."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        yield _rows(list(_lines(text)), most_columns)
        return
    if not isinstance(found, dict):
        readings = [_records(found)]
    else:
        readings = [coco] if (coco := _coco(found)) else [_records(found), _under_keys(found)]
    for records in readings:
        yield _rows(list(enumerate(records, 1)), most_columns)
