"""What a finished run keeps of its data, so that its model can be used without it."""

from typing import Any

from scaling.data.source import PixelSplit, Source, is_multi_label
from scaling.data.store.shards import StoredSplit


def describe(source: Source) -> dict[str, Any]:
    """Return the `classes`, whether an image may have `several_labels`, and how `storage` changed the images."""
    split = source.splits["train"]
    storage: dict[str, Any] = {}
    if isinstance(split, StoredSplit):
        storage = split.storage
    elif isinstance(split, PixelSplit):
        storage = {"stored_size": source.image_size}
    return {
        "classes": list(source.classes),
        "several_labels": is_multi_label(split),
        "storage": storage,
    }
