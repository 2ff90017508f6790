"""What each column of a label table is for: label, one-hot or multi-hot labels, split, group, or nothing."""

import re
import shlex
from dataclasses import dataclass

from scaling.data.grouping.group_names import group_rank, may_be_label
from scaling.data.options import DataOptions, is_none, option
from scaling.data.readers.class_names import NUMBER
from scaling.data.readers.label_cells import MINUS_ONE
from scaling.data.readers.names import MISSING, plain_split, words
from scaling.data.readers.split_columns import ask_for_meanings, column_and_meanings, holds_splits, splits_by_value
from scaling.data.readers.table_text import TableText
from scaling.errors import InputError, listed

_YES = {"1", "1.0", "1.00", "true", "yes", "y", "x"}
_NO = {"0", "0.0", "0.00", "false", "no", "n", ""}
# Among equivalent columns, the one whose name comes first here is the label.
_LABEL_NAMES = ("label", "labels", "class", "classes", "classname", "category", "target", "predictionstring")
_LABEL_WORDS = {"label", "labels", "class", "classes", "category", "categories", "target", "targets", "tags"}
_LABEL_WORDS |= {"choice", "choices"}
_NO_LABEL_WORDS = {"fold", "kfold", "width", "height", "size", "x", "y", "w", "h", "xmin", "ymin", "xmax", "ymax"}
_NO_LABEL_WORDS |= {"bbox", "box", "roi", "age", "sex", "gender", "note", "notes", "comment", "comments", "remark"}
_NO_LABEL_WORDS |= {"date", "time", "created", "updated", "url", "path", "filepath", "file", "filename", "source"}
_NO_LABEL_WORDS |= {"license", "author", "caption", "text", "description", "index", "unnamed", "hash", "weight"}
_NO_LABEL_WORDS |= {"pred", "preds", "predicted", "prediction", "predictions", "score", "confidence", "probability"}
_NO_LABEL_WORDS |= {"annotator", "labeler", "labeller", "rater", "reviewer"}
# How an X-ray was taken.
_NO_LABEL_WORDS |= {"frontal", "lateral", "ap", "pa"}
# More columns than this would not fit in a message.
_MOST_OFFERED = 40


@dataclass
class Roles:
    """The columns' roles, by index. With `hot`, each of the `labels` is a class. `names` names numeric labels."""

    labels: list[int]
    hot: bool = False
    names: int | None = None
    splits: list[str | None] | None = None
    split_column: str = ""
    groups: tuple[int, ...] = ()


def is_label_name(column: str) -> bool:
    return not _LABEL_WORDS.isdisjoint(words(column))


def label_columns(wanted: str, names: list[str]) -> list[str]:
    """Read `label_column`, in which commas divide columns unless one has them in its name."""
    return [wanted] if wanted in names else [name.strip() for name in wanted.split(",")]


def is_yes(cell: str) -> bool:
    return cell.lower() in _YES


def one_to_one(first: list[str], second: list[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


class Columns:
    """Works out the roles of a table's columns. `folders` has the class folder of each row's image, or None."""

    def __init__(self, table: TableText, folders: list[str | None], classes: set[str]) -> None:
        self.table = table
        self.names = table.names
        self._rows = table.rows
        self._folders = folders
        self._classes = classes
        self._values = {place: set(self.cells(place)) for place in range(len(self.names)) if place != table.image}
        # The columns that hold something, and have no role yet.
        self.free = [place for place, values in self._values.items() if values != {""}]

    def cells(self, place: int) -> list[str]:
        return [row.cell(place) for row in self._rows]

    def _are_equivalent(self, places: list[int]) -> bool:
        return all(one_to_one(self.cells(places[0]), self.cells(place)) for place in places[1:])

    def _is_named_as_no_label(self, place: int) -> bool:
        return not _NO_LABEL_WORDS.isdisjoint(words(self.names[place]))

    def _plain_name(self, place: int) -> str:
        return "".join(words(self.names[place]))

    def _is_binary(self, place: int) -> bool:
        values = self._values[place]
        return len(values) < 9 and ({cell.lower() for cell in values} <= _YES | _NO | MINUS_ONE)

    def _chosen(self, wanted: str | None, key: str) -> list[int]:
        """Return the column that an option names, if this table has it. Another table may."""
        if (place := self.table.place_of(wanted)) == self.table.image:
            raise InputError(f"{key}: {wanted} is the column that names the images. Give another.")
        return [] if place is None else [place]

    def _flagged_split(self, place: int) -> str | None:
        """Return the split of a column of yes and no, such as `is_valid` or `test`."""
        name = words(self.names[place])
        if name[:1] in (("is",), ("in",)):
            name = name[1:]
        return plain_split(" ".join(name)) if self._is_binary(place) else None

    def _split_columns(self) -> list[int]:
        binary = {place for place in self.free if self._is_binary(place)}
        # One-hot columns are named for classes, which may be "train" or "banana split".
        classes = binary if len(binary) > 2 and not any(map(is_label_name, self.names)) else set()
        classes = {
            place for place in classes if self._plain_name(place) != "split" and words(self.names[place])[:1] != ("is",)
        }
        return [
            place
            for place in self.free
            if place not in classes and self._plain_name(place) not in (*_LABEL_NAMES, "y")
            if self._flagged_split(place) or holds_splits(self.names[place], self._values[place])
        ]

    def _flagged_splits(self, places: list[int]) -> list[str | None]:
        flags = list(map(self._flagged_split, places))
        rest = "test" if "train" in flags else "train"
        marks = zip(*map(self.cells, places), strict=True)
        splits = [next((flag for flag, cell in zip(flags, row, strict=True) if is_yes(cell)), rest) for row in marks]
        # A column called valid may only say that an image is sound.
        if flags == ["val"] and 0 < splits.count("train") < splits.count("val"):
            name = self.names[places[0]]
            raise ask_for_meanings(name, self.cells(places[0]), f"{name} would hold out most of the images")
        return splits

    def _splits(self, option_value: str | None) -> tuple[list[int], list[str | None] | None]:
        """Return the columns that are about splits, and each row's split."""
        likely = self._split_columns()
        wanted, meanings = column_and_meanings(option_value)
        if is_none(wanted):
            return [
                place for place in likely if self._flagged_split(place) or any(map(plain_split, self._values[place]))
            ], None
        used = self._chosen(wanted, "split_column") if wanted else likely
        if not used:
            return likely, None
        taken = list(dict.fromkeys(used + likely))
        name = self.names[used[0]]
        if not meanings and all(map(self._flagged_split, used)):
            return taken, self._flagged_splits(used)
        if not self._are_equivalent(used):
            names = listed(self.names[place] for place in used[:8])
            raise InputError(f"{names} could be the split. Choose, as in {option('split_column', name)}.")
        cells = self.cells(used[0])
        meanings = meanings or splits_by_value(name, cells, lambda at: f"line {self._rows[at].number}")
        return taken, [meanings.get(cell) for cell in cells]

    def _is_categorical(self, place: int) -> bool:
        values = self._values[place]
        fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for cell in list(values)[:50])
        return 1 < len(values) <= max(2, len(self._rows) / 2) and not fractions

    def _repeats_folders(self, place: int) -> bool:
        if all(self._folders) and len(set(self._folders)) > 1:
            # With a folder for each patient, the ages may all differ too, and are still no classes.
            is_chance = self._is_named_as_no_label(place) and self._values[place] - self._classes
            return not is_chance and one_to_one(self.cells(place), list(map(str, self._folders)))
        return not any(self._folders) and not self._is_binary(place) and self._values[place] <= self._classes

    def _is_one_hot(self, places: list[int]) -> bool:
        counts = [sum(map(is_yes, row)) for row in zip(*map(self.cells, places), strict=True)]
        return len(places) > 1 and max(counts) == 1 and sum(counts) >= 0.9 * len(counts)

    def _ambiguous_label_error(self, places: list[int], together: list[int]) -> InputError:
        described = [
            f"{self.names[place]} ({', '.join(sorted(self._values[place])[:3])[:40]}, ...)" for place in places[:8]
        ]
        example = option("label_column", self.names[places[0]])
        message = f"the label could be the column {listed(described)}. Choose, as in {example}."
        if len(together) > 1:
            all_of_them = shlex.quote(",".join(self.names[place] for place in together[:_MOST_OFFERED]))
            message += f" For several labels to an image, list them: {all_of_them}."
        if any(self._folders):
            message += " To use the folder names, set label_file to none."
        return InputError(message)

    def _one_label(self, places: list[int], together: list[int]) -> Roles:
        """Choose the label among columns that are equivalent, or ask the user if they differ."""
        order = {name: rank for rank, name in enumerate((*_LABEL_NAMES, "y"))}
        places = sorted(places, key=lambda place: order.get(self._plain_name(place), len(order)))
        if not self._are_equivalent(places):
            raise self._ambiguous_label_error(places, together)
        return self._with_names(places[0])

    def _with_names(self, place: int) -> Roles:
        def is_numbers(other: int) -> bool:
            return all(map(NUMBER.fullmatch, self._values[other] - {""}))

        worded = (other for other in self.free if not is_numbers(other) and self._is_categorical(other))
        same = (other for other in worded if self._are_equivalent([place, other]))
        return Roles([place], names=next(same, None) if is_numbers(place) else None)

    def _without_header(self) -> Roles:
        if len(self.free) < 2:
            return Roles(self.free)
        rows = [list(filter(None, map(row.cell, self.free))) for row in self._rows]
        if len({len(row) for row in rows}) == 1:
            if (len(self.free) > 2 and all(map(self._is_binary, self.free))) or self._is_one_hot(self.free):
                return Roles(self.free, hot=True)
            # A list of one image's labels has no repeats, and is all names or all numbers.
            kinds = {bool(NUMBER.fullmatch(cell)) for place in self.free for cell in self._values[place]}
            if (
                len(kinds) > 1
                or any(len(set(row)) < len(row) for row in rows)
                or not all(map(self._values_recur, self.free))
            ):
                few = [place for place in self.free if self._values_recur(place)]
                return self._one_label(few, self.free) if few else Roles([])
        return Roles(self.free)

    def _values_recur(self, place: int) -> bool:
        """Tell whether a column's values recur, as labels do in any but a very short table."""
        return len(self._values[place]) < len(self._rows) or len(self._rows) < 20

    def _labels(self, groups: list[int]) -> Roles:
        if same := [place for place in self.free if self._repeats_folders(place)]:
            return self._one_label(same, []) if any(self._folders) else Roles(same[:1])
        if not self.table.has_header:
            return self._without_header()
        named = [place for place in self.free if self.names[place]]
        binary = [place for place in named if self._is_binary(place)]
        if by_name := self._named_as_labels(named):
            are_synonyms = set(map(self._plain_name, by_name)) == {"label", "target"}
            if len(by_name) > 1 and set(by_name) <= set(binary) and not are_synonyms:
                return Roles(by_name, hot=True)
            return self._one_label(by_name, [])
        only_groups = [place for place in groups if not may_be_label(self.names[place])]
        plausible = [place for place in named if place not in only_groups and not self._is_named_as_no_label(place)]
        hot = binary if self._is_one_hot(binary) else [place for place in binary if place in plausible]
        others = [place for place in plausible if place not in hot and self._is_categorical(place)]
        if len(hot) > 1 and not others:
            return Roles(hot, hot=True)
        candidates = others + hot or [place for place in plausible if self._values_recur(place)]
        if not candidates and not any(self._folders):
            candidates = groups
        return self._one_label(candidates, hot) if candidates else Roles([])

    def _named_as_labels(self, places: list[int]) -> list[int]:
        labels = [
            place
            for place in places
            if self._plain_name(place) in _LABEL_NAMES
            or (is_label_name(self.names[place]) and not self._is_named_as_no_label(place))
        ]
        if labels or "x" in map(str.lower, self.names):
            return labels
        # With no x beside it, y is no coordinate.
        return [place for place in places if self.names[place].lower() == "y"]

    def _chosen_labels(self, wanted: str) -> Roles:
        names = label_columns(wanted, self.names)
        places = [place for name in names for place in self._chosen(name, "label_column")]
        if len(names) == 1:
            return self._with_names(places[0]) if places else Roles([])
        hot = all(self._values[place] <= _YES | _NO | MISSING or self._is_binary(place) for place in places)
        return Roles(places, hot=hot)

    def roles(self, options: DataOptions) -> Roles:
        taken, splits = self._splits(options.split_column)
        self.free = [place for place in self.free if place not in taken]
        ranks = {place: rank for place in self.free if (rank := group_rank(self.names[place])) is not None}
        groups = sorted(ranks, key=ranks.__getitem__)
        if options.group_column and not is_none(options.group_column):
            groups = self._chosen(options.group_column, "group_column")
            self.free = [place for place in self.free if place not in groups]
        roles = self._chosen_labels(options.label_column) if options.label_column else self._labels(groups)
        if not is_none(options.group_column):
            roles.groups = tuple(place for place in groups if place not in (*roles.labels, roles.names))
        roles.splits = splits
        roles.split_column = self.names[taken[0]] if splits else ""
        return roles
