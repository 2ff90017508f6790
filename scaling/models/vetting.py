"""Refusing a stored network that would run code, load files or reach the network, unless the user trusts it.

A network is trusted if the user named it on this machine ("planned" it), or passes --trust-code. See `study/trust.py`.
"""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scaling.errors import InputError, listed, shown
from scaling.printing import harmless
from scaling.study.code import Code
from scaling.study.files import cache_dir
from scaling.study.run import Architecture
from scaling.study.trust import digest_of, may_run, record_as_planned

_WAY_OUT = (
    "If you trust it, pass --trust-code, or in Python trust_code=True. "
    "If it is your own, `scaling plan` on its sweep makes it known here."
)
# With these, timm.create_model and the configs of transformers load files, or fetch code or weights.
_LOADING_KEYS = {
    "pretrained",
    "pretrained_cfg",
    "pretrained_cfg_overlay",
    "checkpoint_path",
    "cache_dir",
    "auto_map",
    "backbone",
    "use_pretrained_backbone",
    "quantization_config",
}
# A path, an address, or a name on the hub.
_LOCATION = re.compile(r"[/\\:]")


def copy_folder(code: Code) -> Path:
    """Return the folder that code runs from. A network and an objective in the same files share it."""
    return cache_dir() / "code" / digest_of(code.files)


def _ran_here_before_records(code: Code) -> bool:
    """Tell whether a version without trust records ran this code here. Those left a copy of it in the cache."""
    sources = dict(code.files)
    stem = code.module.replace(".", "/")
    source = sources.get(f"{stem}.py") or sources.get(f"{stem}/__init__.py")
    folder = cache_dir() / "code" / code.id
    try:
        if not source or any((folder / path).read_bytes() != text.encode() for path, text in code.files):
            return False
        definitions = ast.parse(source).body
    except (OSError, ValueError, SyntaxError):
        return False
    # The copy does not say what was called, which must not be something that the file only imports.
    return any(isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == code.name for node in definitions)


def require_trusted_code(code: Code) -> None:
    if may_run(code.digest):
        return
    if _ran_here_before_records(code):
        record_as_planned(code.digest)
        return
    called = shown(f"{code.module}:{code.name}")
    if code.files:
        # Write the files afresh for the user to read: a study's own copy may differ from the code in its run.json.
        code.write(copy_folder(code))
        files = listed((copy_folder(code) / path for path, _ in code.files), "and")
        where_to_read = f"Read {harmless(files)}."
    else:
        where_to_read = "That is an installed module's. Read `factory` in its run.json or config.json."
    raise InputError(f"it would run {called}, code that was not planned on this machine. {where_to_read} {_WAY_OUT}")


def _entries(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value in some JSON, at any depth, with the key that it stands under."""
    yield key, value
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _entries(inner, inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from _entries(inner, key)


def _arguments(shape: Architecture) -> list[tuple[str, Any]]:
    try:
        arguments = {name: json.loads(getattr(shape, name) or "{}") for name in ("model_args", "hf_config")}
        return list(_entries(arguments | {"timm_name": shape.timm_name}))
    except (ValueError, RecursionError):
        raise InputError("its model_args or its hf_config is damaged. Copy or train it again.") from None


def _risky_argument(shape: Architecture) -> str | None:
    """Return the first argument that may load a file or reach the network. For a user's factory, any string may."""
    for key, value in _arguments(shape):
        # The parts of a transformers config note where they came from, and nothing is loaded from there.
        is_text = isinstance(value, str) and key != "_name_or_path"
        is_location = is_text and (shape.factory or _LOCATION.search(value))
        if value and (key in _LOADING_KEYS or is_location):
            return f"{shown(key)}: {shown(value)}"
    return None


def _call_digest(shape: Architecture) -> str:
    """Return a hash of how a network is made. A fine-tune, with its new head and size, keeps it."""
    return digest_of(shape.factory and shape.factory.digest, shape.model_args, shape.timm_name, shape.hf_config)


def record_network(shape: Architecture) -> Architecture:
    """Record a network and its arguments as trusted, because the user named them on this machine."""
    if (shape.factory and shape.model_args) or _risky_argument(shape):
        record_as_planned(_call_digest(shape))
    return shape


def require_trusted_network(shape: Architecture, stored_in: Path) -> None:
    """Refuse an architecture that was read from a file, unless it is harmless or may run here."""
    if shape.factory:
        require_trusted_code(shape.factory)
    argument = _risky_argument(shape)
    # Any argument can change what a factory does. Code from before the trust records has no recorded arguments, so its
    # numbers and booleans are let through.
    if not argument and shape.factory and shape.model_args and not _ran_here_before_records(shape.factory):
        argument = f"the model_args {shown(shape.model_args)}"
    if argument and not may_run(_call_digest(shape)):
        raise InputError(
            f"its network is built with {argument}, which was not planned on this machine, and may load files or "
            f"reach the network. Read {stored_in}. {_WAY_OUT}"
        )
