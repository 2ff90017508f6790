"""The options that say how to read a user's files, where more than one reading is possible."""

import shlex
from dataclasses import dataclass, fields

from scaling.study.config import RunConfig

NONE = "none"


@dataclass(frozen=True)
class DataOptions:
    """Each is a sweep key and a flag of `scaling data`. docs/data-reference.md describes them."""

    label_file: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    class_depth: int | None = None

    @classmethod
    def of(cls, config: RunConfig) -> "DataOptions":
        return cls(**{field.name: getattr(config, field.name) for field in fields(cls)})

    @property
    def stated_keys(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]


def is_none(value: str | None) -> bool:
    """Tell whether the user set an option to "none", which differs from leaving it unset."""
    return value is not None and value.strip().lower() == NONE


def option(key: str, value: object) -> str:
    """Show how to set an option, both with `--set` and as a flag of `scaling data`."""
    quoted = shlex.quote(str(value))
    return f"--set {key}={quoted} (for `scaling data`, --{key.replace('_', '-')} {quoted})"
