"""From the value of `data:` to a source."""

from functools import cache

from scaling.data.builtin import BUILTIN
from scaling.data.source import Source
from scaling.errors import InputError, shown, suggestion


@cache
def open_source(data: str) -> Source:
    if data.lower() not in BUILTIN:
        raise InputError(f"unknown data {shown(data)}. {suggestion(data, BUILTIN)}")
    return BUILTIN[data.lower()]()
