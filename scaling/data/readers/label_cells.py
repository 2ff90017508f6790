"""The labels in a table's cells: words with separators, lists, JSON from a labelling tool, and -1."""

import ast
import json
import re
from contextlib import suppress

from scaling.data.options import is_none, option
from scaling.data.readers.class_names import NUMBER
from scaling.data.readers.names import MISSING, words
from scaling.errors import InputError, shown

MINUS_ONE = {"-1", "-1.0", "-1.00"}
# The keys that hold labels, or lead to them, in the JSON of Label Studio, VIA and their kin. The first present counts.
_LABEL_KEYS = ["choices", "choice", "labels", "label", "classes", "class", "class_name", "category", "categories"]
_LABEL_KEYS += ["tags", "taxonomy", "rectanglelabels", "polygonlabels", "brushlabels", "result", "value", "name"]
# Longer cells are no list of labels, and Python's parser is not made for them.
_LONGEST_LITERAL = 10_000


def _separator(cells: set[str], column: str, wanted: str | None) -> str:
    """Return the pattern that divides a cell's labels. Spaces and commas do so only where the labels show it."""
    if is_none(wanted):
        return "(?!)"  # This matches nowhere.
    if wanted:
        return r"\s+" if wanted.lower() == "space" else re.escape(wanted)
    pieces = {piece.strip() for cell in cells for piece in re.split("[;|]", cell)} - {""}
    for mark, name in ((r"\s*,\s*", ","), (r"[\s,]+", "space")):
        several = {piece: parts for piece in pieces if len(parts := re.split(mark, piece)) > 1}
        tokens = {part for parts in several.values() for part in parts}
        if several and (tokens <= pieces or all(map(NUMBER.fullmatch, tokens))):
            return f"[;|]|{mark}"
        made_of_others = [piece for piece, parts in several.items() if pieces.issuperset(parts)]
        is_plural = column.lower().endswith("s") and not column.lower().endswith("ss")
        recombined = is_plural and len(several) > len(tokens)
        if len(made_of_others) > len(several) / 10 or recombined:
            raise InputError(
                f"{shown(min(made_of_others or several))} could be one class or several. Pass "
                f"{option('label_separator', name)} for several, or none for one."
            )
    return "[;|]"


def _structure(cell: str) -> object:
    """Return what a cell holds as JSON, or as pandas writes Python's lists and dicts, or else None."""
    # Spreadsheets and editors put in other kinds of space than JSON allows.
    cell = " ".join(cell.split())
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(cell[:_LONGEST_LITERAL])
    return None


def _labels_in(value: object) -> list[str]:
    """Return the labels in some JSON, or raise LookupError if nothing shows which of its parts they are."""
    if isinstance(value, list | tuple | set):
        items = sorted(value, key=str) if isinstance(value, set) else value
        return [label for item in items for label in _labels_in(item)]
    if not isinstance(value, dict):
        return [] if value is None else [str(value).strip()]
    key = next((key for key in _LABEL_KEYS if key in value), None)
    if key == "taxonomy":
        # Each is a path from the root, and its end is the class.
        return _labels_in([path[-1] if isinstance(path, list) else path for path in value[key]])
    if key:
        return _labels_in(value[key])
    if all(mark in (0, 1) for mark in value.values()):
        return [str(name) for name, mark in value.items() if mark]
    inner = list(value.values())
    if len(inner) > 1 or isinstance(inner[0], float):
        raise LookupError
    return _labels_in(inner[0])


def _from_structure(cell: str, column: str) -> tuple[str, ...]:
    with suppress(LookupError, TypeError, RecursionError):
        if (structure := _structure(cell)) is not None:
            return tuple(dict.fromkeys(_labels_in(structure)))
    raise InputError(
        f"the column {column} holds {shown(cell)}, and nothing shows which part of it is the label. Write the classes "
        f"as plain names, with ; between several, or choose another column, as in {option('label_column', 'NAME')}."
    )


def _as_vectors(cells: set[str]) -> dict[str, tuple[str, ...]] | None:
    """If all cells are equally long vectors such as `[0, 1, 0]`, return the positions of the ones in each."""
    if not all(re.fullmatch(r"\[\s*[01](\.0*)?([\s,]+[01](\.0*)?)+\s*\]", cell) for cell in cells):
        return None
    vectors = {cell: [float(mark) for mark in re.split(r"[\s,]+", cell[1:-1].strip())] for cell in cells}
    if len({len(vector) for vector in vectors.values()}) != 1:
        return None
    return {cell: tuple(str(at) for at, mark in enumerate(vector) if mark) for cell, vector in vectors.items()}


def _minus_one_is_a_class(labels: set[str]) -> bool:
    """Tell whether -1 is a class, as among -1 and 1 or from -2 to 2. Beside 0, 1, 2 it means no label."""
    others = labels - MISSING - MINUS_ONE
    if not others or not all(map(NUMBER.fullmatch, others)):
        return False
    values = set(map(float, others))
    return values == {1} or min(values) < 0


def parse_labels(cells: set[str], column: str, wanted_separator: str | None) -> dict[str, tuple[str, ...]]:
    """Return the labels in each of a column's distinct cells."""
    if vectors := _as_vectors(cells - {""}):
        return vectors | {"": ()}
    parsed = {}
    texts = {}
    for cell in cells:
        is_list = cell.startswith("[") and cell.endswith("]")
        if re.match(r"""[\[\s]*\{\s*["'}]""", cell) or (is_list and "[" in cell[1:]):
            parsed[cell] = _from_structure(cell, column)
        elif is_list:
            texts[cell] = ";".join(part.strip(" '\"") for part in cell[1:-1].split(","))
        elif "".join(words(column)) == "predictionstring":
            # Kaggle follows the class with its boxes.
            texts[cell] = cell.partition(" ")[0]
        else:
            texts[cell] = cell
    separator = _separator(set(texts.values()), column, wanted_separator)
    parsed |= {cell: tuple(part.strip() for part in re.split(separator, text)) for cell, text in texts.items()}
    no_labels = MISSING | MINUS_ONE
    if _minus_one_is_a_class({label.lower() for labels in parsed.values() for label in labels}):
        no_labels -= MINUS_ONE
    return {cell: tuple(label for label in labels if label.lower() not in no_labels) for cell, labels in parsed.items()}
