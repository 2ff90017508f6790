"""Writing chosen runs as a sweep file."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from scaling.printing import harmless

# YAML 1.1 reads these as booleans or as null, unless they are quoted.
_RESERVED_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)}: {_value(inner)}" for key, inner in value.items()) + "}"
    text = json.dumps(value, ensure_ascii=False)
    # W&B reads YAML 1.1, in which 1e-05 is text.
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text


def _key(key: str) -> str:
    is_plain = key.isascii() and key.isidentifier() and key.lower() not in _RESERVED_WORDS
    return key if is_plain else json.dumps(key, ensure_ascii=False)


def _comment(text: str) -> str:
    return "# " + " ".join(harmless(text).split())


def sweep_text(name: str, header: Sequence[str], runs: Sequence[Mapping[str, Any]], reasons: Sequence[str] = ()) -> str:
    """Return a grid of exactly these runs. What they all share is written once."""
    shared = {key: value for key, value in runs[0].items() if all(key in run and run[key] == value for run in runs)}
    lines = [*map(_comment, header), f"name: {name}", "method: grid", "parameters:"]
    lines += [f"  {_key(key)}: {{value: {_value(value)}}}" for key, value in shared.items()]
    if any(run.keys() - shared.keys() for run in runs):
        lines += ["  chosen:", "    values:"]
        for number, run in enumerate(runs):
            line = "      - " + _value({key: value for key, value in run.items() if key not in shared})
            if reasons:
                line += f"  {_comment(reasons[number])}"
            lines.append(line)
    return "\n".join(lines) + "\n"
