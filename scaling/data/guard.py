"""A one-line summary of how a source was read, and checks that stop a run on data that seems misread."""

import re

import numpy as np

from scaling.data.keyed_random import key
from scaling.data.readers.names import is_masks, is_storage, plain_split
from scaling.data.source import Source, is_multi_label, shuffled
from scaling.data.store.shards import StoredSplit
from scaling.errors import InputError, listed

# The summary is one line, so it names only the first few classes and kinds of left-out file, and shortens long names.
_NAMED_CLASSES = 4
_NAMED_KINDS = 8
_NAME_CHARACTERS = 30
# A sample of this many is enough to see whether the labels vary.
_SAMPLED_LABELS = 20_000
# With this many classes or more, one that is named like a split, or any named like storage, raises no doubt.
_CLASSES_TO_TRUST_SPLIT_NAME = 30
_CLASSES_TO_TRUST_STORAGE_NAMES = 10
# The plural s of a kind of file, which ends the phrase or comes before "without".
_PLURAL = re.compile(r"s(?= without|$)")
_CHECK_LAYOUTS = "Check the labels against the layouts in docs/data.md"


def _classes_phrase(source: Source) -> str:
    names = [name[:_NAME_CHARACTERS] for name in source.classes[:_NAMED_CLASSES]]
    if len(source.classes) > _NAMED_CLASSES:
        names.append("...")
    noun = "classes" if len(source.classes) > 1 else "class"
    phrase = f"{len(source.classes):,} {noun} ({', '.join(names)})"
    multi_label = is_multi_label(source.splits["train"])
    if multi_label:
        phrase += ", several to an image"
    if source.labels_from:
        phrase += f", from {source.labels_from}" if multi_label else f" from {source.labels_from}"
    return phrase


def _splits_phrase(source: Source) -> str:
    phrases = [f"{len(source.train):,} train, {len(source.val):,} val and {len(source.test):,} test images"]
    if source.splits_from:
        phrases.append(f"split by {source.splits_from}")
    if set(source.splits) == {"train", "val"}:
        phrases.append("its val as test")
    if len(source.splits) < 3:
        cut = "val and test cut from train" if len(source.splits) == 1 else "val cut from train"
        if source.relations is None and isinstance(source.splits["train"], StoredSplit):
            cut += " at random, since this pack has no record of related images"
        elif source.kept_together:
            # Names that end in an example, like "folders such as p01", go last.
            group_names = sorted(source.kept_together, key=lambda name: " such as " in name)
            cut += f" by whole groups of {listed(group_names, 'and')}"
        phrases.append(cut)
    return ", ".join(phrases)


def _left_out_phrase(source: Source) -> str:
    counts = dict(source.left_out)
    if source.bad_files:
        counts["unreadable images"] = len(source.bad_files)
    kinds = [f"{count:,} {_PLURAL.sub('', kind) if count == 1 else kind}" for kind, count in counts.items()]
    if len(kinds) > _NAMED_KINDS:
        kinds = [*kinds[:_NAMED_KINDS], "more"]
    return f"left out {listed(kinds, 'and')}" if kinds else ""


def how_it_was_read(source: Source) -> str:
    """Name the classes, the counts, where the labels and the splits came from, and what was left out."""
    phrases = [_classes_phrase(source), _splits_phrase(source), _left_out_phrase(source)]
    return f"{source.name}: {'; '.join(phrase for phrase in phrases if phrase)}."


def _constant_label_doubts(source: Source) -> list[str]:
    classes = source.classes
    if len(classes) == 1:
        return [f"there is only one class, {classes[0]}, so any model would score 100%"]
    train = source.splits["train"]
    sample = shuffled(train, key("guard"), 0, min(len(train), _SAMPLED_LABELS))
    labels = sample.labels(np.arange(len(sample)))
    if (labels == labels[0]).all():
        common = listed((classes[label] for label in labels[0][:5] if label >= 0), "and")
        return [f"all training images have the same labels ({common}), so any model would score 100%"]
    return []


def _class_name_doubts(source: Source) -> list[str]:
    classes = source.classes
    doubts = []
    like_splits = [name for name in classes if plain_split(name)]
    # A single class called "train" may mean the vehicle.
    has_other_than_train = any(name.lower() != "train" for name in like_splits)
    if len(like_splits) > 1 or (has_other_than_train and len(classes) < _CLASSES_TO_TRUST_SPLIT_NAME):
        doubts.append(f"the classes {listed(like_splits[:_NAMED_CLASSES], 'and')} are named like splits")
    like_storage = [name for name in classes if is_storage(name) or (is_masks(name) and name.lower() != "mask")]
    are_folder_names = "folder names" in source.labels_from
    if like_storage and are_folder_names and len(classes) < _CLASSES_TO_TRUST_STORAGE_NAMES:
        doubts.append(f"the classes {listed(like_storage, 'and')} are named like folders that only hold files")
    return doubts


def doubts_about(source: Source) -> list[str]:
    """Return the signs of a misreading, each with what to do about it."""
    label_doubts = [*_constant_label_doubts(source), *_class_name_doubts(source)]
    return [*source.doubts, *(f"{doubt}. {_CHECK_LAYOUTS}" for doubt in label_doubts)]


def guard(source: Source) -> None:
    if doubts := doubts_about(source):
        raise InputError(
            f"{source.name} seems misread: {doubts[0]}, or go on as it is with --set trust_data=true. It was read as "
            f"{how_it_was_read(source).removeprefix(f'{source.name}: ')}"
        )
