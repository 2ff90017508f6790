"""JSON as the rows of a table: JSON lines, a list of records, an object of labels or of lists, and COCO's form."""

import json
from collections.abc import Iterator
from typing import Any

from scaling.data.readers.names import plain_split
from scaling.delimited import Line, Malformed, json_lines, parse_json

Record = dict[str, Any]


def _cell(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) for item in items):
        return json.dumps(value)
    if isinstance(value, list):
        return ";".join(map(_cell, value))
    return "" if value is None else str(value).strip()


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


def _records(document: Any) -> list[Record]:
    """Read a list of records, or an object that maps each image to its label or its record."""
    if isinstance(document, dict):
        document = [
            {"image": image} | (value if isinstance(value, dict) else {"label": value})
            for image, value in document.items()
        ]
    return list(map(_record, document)) if isinstance(document, list) else []


def _under_keys(document: Record) -> list[Record]:
    """Read an object that holds lists of images. A list's key may be its split or its class."""
    records = []
    for key, inner in document.items():
        for record in _records(inner):
            if plain_split(key):
                record = {"split": key} | record
            elif list(record) == ["image"]:
                record["label"] = key
            records.append(record)
    return records


def _coco(document: Record) -> list[Record] | None:
    try:
        names = {category["id"]: category["name"] for category in document["categories"]}
        labels: dict[Any, dict[str, None]] = {}
        for annotation in document["annotations"]:
            labels.setdefault(annotation["image_id"], {})[names[annotation["category_id"]]] = None
        return [
            {"image": image["file_name"], "label": list(labels.get(image["id"], ()))} for image in document["images"]
        ]
    except (KeyError, TypeError):
        return None


def _lines(records: list[tuple[int, Record]], most_columns: int) -> list[Line]:
    names = list(dict.fromkeys(name for _, record in records for name in record))[:most_columns]
    rows = [Line(number, [_cell(record.get(name)) for name in names]) for number, record in records]
    return [line for line in (Line(0, names), *rows) if any(line.cells)]


def json_readings(text: str, most_columns: int) -> Iterator[list[Line]]:
    """Yield each way to read some JSON as a header and rows."""
    try:
        document = parse_json(text)
    except Malformed:
        yield _lines([(number, _record(value)) for number, value in json_lines(text)], most_columns)
        return
    if not isinstance(document, dict):
        readings = [_records(document)]
    elif coco := _coco(document):
        readings = [coco]
    else:
        readings = [_records(document), _under_keys(document)]
    for records in readings:
        yield _lines(list(enumerate(records, 1)), most_columns)
