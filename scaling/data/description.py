"""What a finished run keeps of its data, so that its model can be used without it."""

from typing import Any

import numpy as np

from scaling.data.source import PixelSplit, Source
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
        "several_labels": split.labels(np.arange(1)).shape[1] > 1,
        "storage": storage,
    }
