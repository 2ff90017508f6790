"""A search's journal is read back as settings, and may be someone else's. It may name only what the user does."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scaling.errors import InputError, shown
from scaling.search.journal import Journal
from scaling.study.run import SHAPE_KEYS
from scaling.study.trust import trusts_all
from scaling.workflows.posing import Asked

# What the search chooses by itself. None of these can name code, a file or an address.
_HARMLESS_KEYS = {
    *SHAPE_KEYS,
    *("family", "image_size", "pre_logits", "freeze", "layer_decay", "batch_size", "warmup_steps"),
    *("augmentation", "squash"),
}


def _settings(journal: Journal) -> Iterator[tuple[str, Any]]:
    yield from journal.recipe.items()
    for page in journal.pages:
        for entry in page.entries:
            yield from entry.shape.items()


def _is_asked_for(asked: Asked, key: str, value: Any) -> bool:
    if key != "model":
        return value in asked.settings.get(key, ())
    # Without a colon it is one of our names, or a folder, whose code is checked when it is loaded.
    if ":" not in str(value):
        return True
    # As paths, so that net.py:build is ./net.py:build.
    return Path(str(value)).expanduser().resolve() in [
        Path(name.strip()).expanduser().resolve() for name in asked.models
    ]


def check_journal(journal: Journal, asked: Asked, path: Path) -> None:
    if trusts_all():
        return
    for key, value in _settings(journal):
        if key not in _HARMLESS_KEYS and not _is_asked_for(asked, key, value):
            raise InputError(
                f"{path} sets {shown(key)} to {shown(value)}, which this command does not, and which may run code. "
                "Read that file. Then pass --trust-code, or delete it: the search starts anew, and its runs count."
            )
