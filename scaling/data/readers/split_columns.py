"""Recognising a column of splits, and working out which split each of its values means."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from scaling.data.options import option
from scaling.data.readers.names import MISSING, SPLITS, plain_split, split_in, split_named, words
from scaling.errors import InputError, listed, shown

# A column with this many distinct values holds no splits, unless its name is "split".
_MOST_VALUES = 12
# Clothes have a usage too, and a scan has a phase, so under these names the values must look like splits.
_WEAK_NAMES = {"set", "subset", "usage", "phase", "dataset"}


def speaks_of_splits(name: str) -> bool:
    """Tell whether a name is about splits in general, as `split_id`, `list_eval_partition` and `train_test` are."""
    name_words = set(words(name))
    mentioned = set(map(split_named, name_words)) - {None}
    says_so = not name_words.isdisjoint(("split", "splits", "datasplit", "splitname", "partition", "partitions"))
    return {"train", "test"} <= mentioned or (says_so and len(mentioned) != 1)


def holds_splits(name: str, values: Collection[str]) -> bool:
    values = [value for value in values if value.lower() not in MISSING]
    if not values or len(values) >= _MOST_VALUES:
        return bool(values) and "".join(words(name)) == "split"
    named = list(filter(None, map(plain_split, values)))
    if len(named) == len(values) or ("train" in named and len(set(named)) > 1) or speaks_of_splits(name):
        return True
    coded = len(values) in (2, 3) and all(map(str.isdecimal, values))
    return "".join(words(name)) in _WEAK_NAMES and (coded or any(split_in(value)[0] for value in values))


def column_and_meanings(wanted: str | None) -> tuple[str | None, dict[str, str]]:
    """Read `split_column`: a column's name, perhaps with the split of each value, as in `fold:0=train,1=test`."""
    column, _, pairs = (wanted or "").rpartition(":")
    if not column or "=" not in pairs:
        return wanted, {}
    meanings = {}
    for value, _, name in (pair.rpartition("=") for pair in pairs.split(",")):
        if not value.strip() or (split := split_named(name.strip())) is None:
            raise InputError(f"split_column: {shown(wanted)} must be written as in {column}:0=train,1=val,2=test.")
        meanings[value.strip()] = split
    return column.strip(), meanings


def ask_for_meanings(column: str, cells: Sequence[str], cause: str) -> InputError:
    """Return an error that asks which split each value means. Codes vary: CelebA trains on 0, and CUB on 1."""
    counts = Counter(cell for cell in cells if cell.lower() not in MISSING)
    values = sorted(counts, key=lambda value: (counts[value] < max(counts.values()), value))[:_MOST_VALUES]
    guess = {value: split for value in values if (split := plain_split(value))}
    unknown = [value for value in values if value not in guess]
    lacking = [split for split in ("train", "test", "val") if split not in guess.values()][: len(unknown)]
    guess |= dict(zip(unknown, sorted(lacking, key=SPLITS.index), strict=False))
    example = f"{column}:" + ",".join(f"{value}={split}" for value, split in guess.items())
    return InputError(
        f"{cause}. It has {listed((f'{counts[value]:,} of {shown(value)}' for value in values), 'and')}. Say what each "
        f"means, as in {option('split_column', example)}, which is only a guess. Images with other values are left "
        "out. If it is not a split, set split_column to none."
    )


def splits_by_value(column: str, cells: Sequence[str], place: Callable[[int], str]) -> dict[str, str]:
    """Return the split that each value names, or ask the user. `place` names a cell in a message."""
    splits = {value: split for value in set(cells) if (split := split_in(value)[0])}
    for at, cell in enumerate(cells):
        if cell not in splits and cell.lower() not in MISSING:
            raise ask_for_meanings(column, cells, f"{place(at)}: {column} is {shown(cell)}, which names no split")
    return splits


def check_meanings(column: str, values: set[str], meanings: dict[str, str]) -> None:
    """Refuse a meaning for a value that never occurs, since a mistyped value would leave its split out."""
    if unknown := [value for value in meanings if value not in values]:
        known = listed(map(shown, sorted(values)[:_MOST_VALUES]))
        raise InputError(f"split_column: {column} is never {shown(unknown[0])}. Use {known}.")
