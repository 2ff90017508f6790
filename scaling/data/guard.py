"""A one-line summary of how a source was read, and checks that stop a run on data that seems misread."""

import re

import numpy as np

from scaling.data.keyed_random import key
from scaling.data.readers.names import is_masks, is_storage, plain_split
from scaling.data.source import Source, shuffled
from scaling.data.store.shards import StoredSplit
from scaling.errors import InputError, listed

# The reading is one line, so it names only the first few of each.
_NAMED_CLASSES = 4
_NAMED_KINDS = 8
# A sample of this many is enough to see whether the labels vary.
_SAMPLED_LABELS = 20_000
_PLURAL = re.compile(r"s(?= without|$)")


def _classes_phrase(source: Source) -> str:
    names = [name[:30] for name in source.classes[:_NAMED_CLASSES]]
    if len(source.classes) > _NAMED_CLASSES:
        names.append("...")
    noun = "classes" if len(source.classes) > 1 else "class"
    phrase = f"{len(source.classes):,} {noun} ({', '.join(names)})"
    is_multi_label = source.splits["train"].labels(np.arange(1)).shape[1] > 1
    if is_multi_label:
        phrase += ", several to an image"
    if source.labels_from:
        phrase += f", from {source.labels_from}" if is_multi_label else f" from {source.labels_from}"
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
            ties = sorted(source.kept_together, key=lambda name: " such as " in name)
            cut += f" by whole groups of {listed(ties, 'and')}"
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


def doubts_about(source: Source) -> list[str]:
    """Return the signs of a misreading, each with what to do about it."""
    doubts = list(source.doubts)
    classes = source.classes
    train = source.splits["train"]
    sample = shuffled(train, key("guard"), 0, min(len(train), _SAMPLED_LABELS))
    labels = sample.labels(np.arange(len(sample)))
    layouts = "Check the labels against the layouts in docs/data.md"
    if len(classes) == 1:
        doubts.append(f"there is only one class, {classes[0]}, so any model would score 100%. {layouts}")
    elif (labels == labels[0]).all():
        common = listed((classes[label] for label in labels[0][:5] if label >= 0), "and")
        doubts.append(f"all training images have the same labels ({common}), so any model would score 100%. {layouts}")
    # A single class called "train" may mean the vehicle.
    splits = [name for name in classes if plain_split(name)]
    if len(splits) > 1 or (splits and len(classes) < 30 and splits[0].lower() != "train"):
        doubts.append(f"the classes {listed(splits[:4], 'and')} are named like splits. {layouts}")
    stores = [name for name in classes if is_storage(name) or (is_masks(name) and name.lower() != "mask")]
    if stores and len(classes) < 10 and "folder names" in source.labels_from:
        doubts.append(f"the classes {listed(stores, 'and')} are named like folders that only hold files. {layouts}")
    return doubts


def guard(source: Source) -> None:
    if doubts := doubts_about(source):
        raise InputError(
            f"{source.name} seems misread: {doubts[0]}, or go on as it is with --set trust_data=true. It was read as "
            f"{how_it_was_read(source).removeprefix(f'{source.name}: ')}"
        )
