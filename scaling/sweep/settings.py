"""Settings from groups, `--set` flags and Python values, brought into one flat and plain form."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from scaling.errors import InputError, located, shown
from scaling.study.config import READING_TEXT_KEYS, check_key, is_argument, our_setting
from scaling.sweep.yaml_input import parse_yaml, read_mapping

# Far past any real sweep. They stop a typo or a YAML alias from filling the memory.
MAX_RUNS = 100_000
MAX_NESTING = 8
# `plain` counts every list and mapping, and a group takes several of those.
_MAX_PLAIN_NESTING = 3 * MAX_NESTING


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments. A value is YAML, so `lr=[1e-3, 3e-3]` is a list."""
    overrides = {}
    for assignment in assignments:
        with located(f"--set {assignment[:80]}"):
            key, equals, text = (part.strip() for part in assignment.partition("="))
            if not equals or not text:
                raise InputError("it has no value. Write KEY=VALUE, as in lr=1e-3 or 'seed=[0, 1]'.")
            setting, _ = our_setting(key)
            check_key(setting)
            # A path or a column stays as it was typed, whatever YAML would make of its "#" or ":".
            is_verbatim = setting in ("data", "teacher", *READING_TEXT_KEYS) and not text.startswith("[")
            overrides[key] = text if is_verbatim else parse_yaml(text)
    return overrides


def deeper(depth: int, limit: int = MAX_NESTING) -> int:
    """Return the next depth of nesting. There is a limit, since a YAML alias can put a group inside itself."""
    if depth >= limit:
        raise InputError(f"groups are nested more than {MAX_NESTING} deep. Flatten them.")
    return depth + 1


def _as_path(data: Any) -> Any:
    """Write in-memory images to the cache, where workers can read them, and return the path. Other data is kept."""
    if isinstance(data, Mapping):
        parts = list(data.values())
    elif isinstance(data, list | tuple):
        parts = list(data)
    else:
        parts = [data]
    if all(part is None or isinstance(part, str | os.PathLike | int | float) for part in parts):
        return data
    # A mapping holds images only if its keys name splits. Any other is a group of settings, or W&B's `{values: ...}`.
    if isinstance(data, Mapping) and not all(str(key).lower().startswith(("train", "val", "test")) for key in data):
        return data
    if isinstance(data, list):
        return [_as_path(part) for part in data]
    from scaling.data.catalog import stored

    return stored(data)


def plain(value: Any, depth: int = 0) -> Any:
    """Return a Python caller's values as a file would give them: paths as text, and tuples and arrays as lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        with_paths = {key: _as_path(inner) if key == "data" else inner for key, inner in value.items()}
        return {key: plain(inner, deeper(depth, _MAX_PLAIN_NESTING)) for key, inner in with_paths.items()}
    if isinstance(value, list | tuple | range):
        check_size(len(value))
        return [plain(inner, deeper(depth, _MAX_PLAIN_NESTING)) for inner in value]
    return value


def flatten(settings: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Lift settings out of their groups: `{"optim": {"lr": 1}}` means `{"lr": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_group = isinstance(value, dict) and not is_argument(key)
        if is_group and not value:
            raise InputError(f"{shown(key)} is an empty group. Give it a value, or remove it.")
        members = flatten(value, deeper(depth)).items() if is_group else [our_setting(key, value)]
        for name, setting in members:
            check_key(name)
            if name in flat:
                raise InputError(f"{name} is set twice, in different groups or under two names. Keep one.")
            flat[name] = setting
    return flat


def read_settings(path: Path) -> dict[str, Any]:
    """Read one run's settings from a JSON file, which YAML 1.2 includes."""
    with located(path):
        return flatten(read_mapping(path))


def check_size(points: float) -> None:
    if points > MAX_RUNS:
        raise InputError(
            f"the grid has {points:,} points, and the limit is {MAX_RUNS:,}. "
            "Shorten its lists, or use method: random with a run_cap."
        )
