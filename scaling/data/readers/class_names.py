"""From the labels that people write to numbered classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from scaling.data.readers.file_tree import FileTree
from scaling.errors import InputError, listed, located, shown, suggestion

MAX_CLASSES = 1_000_000
NUMBER = re.compile(r"-?\d{1,9}(?:\.0+)?")


def composed(name: str) -> str:
    """Return a name in Unicode's composed form (NFC). macOS decomposes file names."""
    return unicodedata.normalize("NFC", name)


def sorted_classes(names: Iterable[str]) -> list[str]:
    """Sort class names: by value where all are numbers, so that folders 0 to 10 get the labels 0 to 10."""
    names = sorted(set(names))
    names = sorted(names, key=int) if all(name.isdecimal() and len(name) < 20 for name in names) else names
    return list(dict.fromkeys(map(composed, names)))


def _loose_spelling(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold().rstrip(" .,;:\0"))


def lookalikes(classes: Iterable[str]) -> list[list[str]]:
    """Return the groups of names that differ only in letter case, spaces or a closing mark."""
    groups = defaultdict(list)
    for name in classes:
        groups[_loose_spelling(name)].append(name)
    return [names for names in groups.values() if len(names) > 1]


def one_spelling(counts: Counter[str], notes: list[str]) -> dict[str, str]:
    """Map each typed label to the commonest of its spellings. The letters `a` and `A` stay two classes."""
    spelling = {name: name for name in counts}
    groups = [names for names in lookalikes(counts) if len(_loose_spelling(names[0])) > 1]
    for names in groups:
        spelling |= dict.fromkeys(names, max(names, key=counts.__getitem__))
    if typed := [names for names in groups if len(set(map(composed, names))) > 1]:
        more = f", and likewise {len(typed) - 1} others" if len(typed) > 1 else ""
        notes.append(f"the labels {listed(map(shown, typed[0]), 'and')} are taken for one class{more}")
    return spelling


def class_number(numbers: dict[str, int], name: str, place: object) -> int:
    if (number := numbers.get(composed(name))) is None:
        way_out = suggestion(name, list(numbers)[:5000], otherwise="Check its spelling.")
        raise InputError(
            f"{place}: the class {shown(name)} is not among the {len(numbers)} training classes. "
            f"{way_out} Or add it to the training split, or remove it."
        )
    return number


def read_class_names(files: FileTree, path: str) -> dict[int, str]:
    """Read a `classes.txt`: one name a line, numbered from 0 unless each follows a number of its own."""
    with located(path):
        text = files.text(path)
    lines = [composed(line.strip()) for line in text.splitlines() if line.strip(" \t,;")]
    matches = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})\s*[\s:,;]\s*(.+)", line))]
    numbers = [int(match[1]) for match in matches]
    if len(numbers) == len(lines) and numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1))):
        return {int(match[1]): match[2] for match in matches}
    return dict(enumerate(lines))


def number_labels(
    labels: dict[str, str], training: set[str], named: dict[int, str], as_they_are: bool
) -> tuple[list[str] | None, dict[str, int]]:
    """Return the class names, or None if they are just numbers, and each label's class number.

    `labels` maps each label to where it first occurs, for messages, and `named` is the content of a classes.txt. With
    `as_they_are`, numeric labels keep their values if that leaves few classes empty. Otherwise they count from 0.
    """
    values = {label: int(float(label)) for label in labels if NUMBER.fullmatch(label)}
    if len(values) < len(labels):
        words = [label for label in labels if label not in values]
        if values and not named and min(len(values), len(words)) < 3:
            number = next(iter(values))
            raise InputError(
                f"{labels[number]} has the number {number} for a label, and {labels[words[0]]} has {shown(words[0])}. "
                "Use numbers throughout or names throughout, or list the classes in a classes.txt."
            )
        classes = list(named.values()) or sorted_classes(training)
        numbers = {name: number for number, name in enumerate(classes)}
        return classes, {label: class_number(numbers, label, place) for label, place in labels.items()}
    used = sorted(set(values.values()))
    if named and used:
        if set(labels) <= set(named.values()) and not set(used) <= set(named):
            return list(named.values()), {name: number for number, name in enumerate(named.values())}
        first = 1 if used[0] >= 1 and used[-1] == len(named) else min(named)
        if beyond := [label for label, value in values.items() if not first <= value < first + len(named)]:
            raise InputError(
                f"{labels[beyond[0]]}: a label is {beyond[0]}, beyond the {len(named)} classes of classes.txt, which "
                f"count from {first}. Correct one of them."
            )
        return list(named.values()), {label: value - first for label, value in values.items()}
    if as_they_are and used and used[0] >= 0 and used[-1] < 2 * len(used):
        return None, values
    places = {value: number for number, value in enumerate(used)}
    return list(map(str, used)), {label: places[value] for label, value in values.items()}
