"""Saying in one line how data was read, and stopping at what is almost surely a misreading."""

import re

import numpy as np

from scaling.data.keyed_random import key
from scaling.data.readers.names import is_masks, is_storage, plain_split
from scaling.data.source import Source, shuffled
from scaling.data.store.shards import StoredSplit
from scaling.errors import InputError, listed

_NAMED_CLASSES, _PROBED_LABELS = 4, 20_000
_PLURAL = re.compile(r"s(?= without|$)")


def _how_it_was_split(source: Source) -> list[str]:
    phrases = [f"split by {source.splits_from}"] if source.splits_from else []
    if set(source.splits) == {"train", "val"}:
        phrases.append("its val as test")
    if cut := " and ".join(("val", "test")[: 3 - len(source.splits)]):
        ties = sorted(source.kept_together, key=lambda name: " such as " in name)
        whole = f" by whole groups of {listed(ties, 'and')}" if ties else ""
        if source.relations is None and isinstance(source.splits["train"], StoredSplit):
            whole = " at random, since this pack has no record of related images"
        phrases.append(f"{cut} cut from train{whole}")
    return phrases


def how_it_was_read(source: Source) -> str:
    """Name the classes, the counts, where the labels and the splits came from, and what was left out."""
    classes = source.classes
    names = ", ".join(name[:30] for name in classes[:_NAMED_CLASSES]) + ", ..." * (len(classes) > _NAMED_CLASSES)
    several = ", several to an image," * (source.splits["train"].labels(np.arange(1)).shape[1] > 1)
    counts = f"{len(source.train):,} train, {len(source.val):,} val and {len(source.test):,} test images"
    splits = _how_it_was_split(source)
    left_out = dict(source.left_out) | ({"unreadable images": len(source.bad_files)} if source.bad_files else {})
    kinds = [f"{count:,} {_PLURAL.sub('', kind) if count == 1 else kind}" for kind, count in left_out.items()]
    parts = [
        f"{len(classes):,} class{'es' * (len(classes) > 1)} ({names}){several}"
        + f" from {source.labels_from}" * bool(source.labels_from),
        ", ".join([counts, *splits]),
        *[f"left out {listed([*kinds[:8], *['more'] * (len(kinds) > 8)], 'and')}"] * bool(kinds),
    ]
    return f"{source.name}: {'; '.join(parts).replace(',;', ';')}."


def doubts_about(source: Source) -> list[str]:
    """Return the signs of a misreading, each with what to do about it."""
    found, classes, train = list(source.doubts), source.classes, source.splits["train"]
    sample = shuffled(train, key("guard"), 0, min(len(train), _PROBED_LABELS))
    labels = sample.labels(np.arange(len(sample)))
    layouts = "Check the labels against the layouts in docs/data.md"
    if len(classes) == 1:
        found.append(f"there is only one class, {classes[0]}, so any model would score 100%. {layouts}")
    elif (labels == labels[0]).all():
        common = listed((classes[label] for label in labels[0][:5] if label >= 0), "and")
        found.append(f"all training images have the same labels ({common}), so any model would score 100%. {layouts}")
    # By itself, "train" may be the railway's.
    splits = [name for name in classes if plain_split(name)]
    if len(splits) > 1 or (splits and len(classes) < 30 and splits[0].lower() != "train"):
        found.append(f"the classes {listed(splits[:4], 'and')} are named like splits. {layouts}")
    stores = [name for name in classes if is_storage(name) or (is_masks(name) and name.lower() != "mask")]
    if stores and len(classes) < 10 and "folder names" in source.labels_from:
        found.append(f"the classes {listed(stores, 'and')} are named like folders that only hold files. {layouts}")
    return found


def guard(source: Source) -> None:
    if found := doubts_about(source):
        raise InputError(
            f"{source.name} seems misread: {found[0]}, or go on as it is with --set trust_data=true. It was read as "
            f"{how_it_was_read(source).removeprefix(f'{source.name}: ')}"
        )
