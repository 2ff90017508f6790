"""Tables whose rows come from several sources: people and a model, or several annotators who disagree."""

import re
from collections import defaultdict
from dataclasses import dataclass

from scaling.data.options import option
from scaling.data.readers.names import words
from scaling.data.readers.table_roles import Columns, Roles, is_yes
from scaling.errors import InputError, listed, shown

_SOURCE_WORDS = {"source", "origin", "provenance", "annotator", "labeler", "labeller", "rater", "reviewer", "worker"}
_SOURCE_WORDS |= {"user", "author", "by", "model", "reader"}
_TRUTH_WORDS = {"truth", "groundtruth", "gt", "gold", "human", "manual", "expert", "actual", "verified"}
_PREDICTION_WORDS = {"pred", "preds", "predicted", "prediction", "predictions", "pseudo", "pseudolabel"}
_MODEL_WORDS = _PREDICTION_WORDS | {"model", "machine", "auto", "automatic", "inference"}
_CONFIDENCE_WORDS = {"confidence", "conf", "score", "probability", "prob"}
# A column with more values than this, such as a caption, names no source, whatever words it holds.
_MOST_SOURCES = 20
_CHOICE = re.compile(r"(?P<labels>.+):(?P<column>[^:=]+)=(?P<values>[^=]*)")


@dataclass(frozen=True)
class SourceChoice:
    """The rows that the user wants: those whose `column` holds one of the `values`."""

    column: str
    values: tuple[str, ...]


def label_column_and_source(wanted: str | None) -> tuple[str | None, SourceChoice | None]:
    """Read `label_column`, which may end in the rows to use, as in `class:annotator=anna,ben`."""
    if not (match := _CHOICE.fullmatch(wanted or "")):
        return wanted, None
    values = tuple(value.strip() for value in match["values"].split(","))
    return match["labels"], SourceChoice(match["column"].strip(), values)


def is_predictions(name: str) -> bool:
    return not _PREDICTION_WORDS.isdisjoint(words(name))


def _from_a_model(name: str, cells: list[str]) -> tuple[list[bool], bool] | None:
    """Return which rows a column marks as a model's output and whether explicitly, or None if it marks none."""
    name_words = set(words(name))
    values = set(cells)
    if name_words & _CONFIDENCE_WORDS and "" in values:
        return [bool(cell) for cell in cells], False
    is_flag = {value.lower() for value in values} <= {"0", "1", "true", "false", "yes", "no", ""}
    if is_flag and name_words & (_MODEL_WORDS | _TRUTH_WORDS):
        marks_a_model = not name_words & _TRUTH_WORDS
        return [is_yes(cell) == marks_a_model for cell in cells], is_predictions(name) and words(name)[0] == "is"
    models = {value for value in values if _MODEL_WORDS.intersection(words(value))}
    truths = {value for value in values - models if _TRUTH_WORDS.intersection(words(value))}
    if len(truths) == 1:
        is_outright = all(map(is_predictions, values - truths))
        return [cell not in truths for cell in cells], is_outright
    if models and len(values - models) == 1:
        return [cell in models for cell in cells], all(map(is_predictions, models))
    return None


def _disagreements(images: list[str], labels: list[tuple[str, ...]], sources: list[str] | list[bool]) -> list[str]:
    """Return the images that two sources give different labels."""
    by_image: dict[str, dict[object, set[str]]] = defaultdict(lambda: defaultdict(set))
    for image, row_labels, source in zip(images, labels, sources, strict=True):
        if row_labels:
            by_image[image][source].update(row_labels)
    return [image for image, by_source in by_image.items() if len(set(map(frozenset, by_source.values()))) > 1]


def _chosen_rows(columns: Columns, choice: SourceChoice) -> list[bool] | None:
    if (place := columns.table.place_of(choice.column)) is None:
        return None
    cells = columns.cells(place)
    if unknown := set(choice.values) - set(cells):
        known = listed(map(shown, sorted(set(cells))[:12]))
        raise InputError(f"label_column: no row has {shown(min(unknown))} in {choice.column}. Use {known}.")
    return [cell in choice.values for cell in cells]


def rows_to_use(
    columns: Columns, roles: Roles, images: list[str], labels: list[tuple[str, ...]], choice: SourceChoice | None
) -> tuple[list[bool] | None, str]:
    """Return a mask of the rows with true labels (None to use all), and a note about the rows left out."""
    if choice:
        return _chosen_rows(columns, choice), ""
    label_names = ",".join(columns.names[place] for place in roles.labels)
    has_repeats = len(set(images)) < len(images)
    others = [place for place in columns.free if place not in roles.labels and place != roles.names]
    others = [place for place in others if len(set(columns.cells(place))) > 1]
    # The column that names the source comes before the confidence that only goes with it.
    for place in sorted(others, key=lambda place: not _CONFIDENCE_WORDS.isdisjoint(words(columns.names[place]))):
        name = columns.names[place]
        cells = columns.cells(place)
        if len(set(cells)) > _MOST_SOURCES and _CONFIDENCE_WORDS.isdisjoint(words(name)):
            continue
        if not (marks := _from_a_model(name, cells)):
            continue
        from_a_model, is_outright = marks
        if all(from_a_model) or not any(from_a_model):
            continue
        if is_outright or (has_repeats and _disagreements(images, labels, from_a_model)):
            kept = shown(cells[from_a_model.index(False)])
            note = f"only the rows whose {name} is {kept} are used: the other {sum(from_a_model):,} are predictions"
            return [not mark for mark in from_a_model], note
    if not has_repeats:
        return None, ""
    for place in others:
        name = columns.names[place]
        cells = columns.cells(place)
        if _SOURCE_WORDS.intersection(words(name)) and (disputed := _disagreements(images, labels, cells)):
            sources = sorted(set(cells))
            raise InputError(
                f"rows that differ in {name} ({listed(sources[:6], 'and')}) give {len(disputed):,} images different "
                f"labels, such as {disputed[0]}. Choose whose are true, as in "
                f"{option('label_column', f'{label_names}:{name}={sources[0]}')}, or list several with commas to give "
                "an image all their labels."
            )
    return None, ""
