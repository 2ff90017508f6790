"""Reading a user's YAML, version 1.2: `1e-3` is a number, and `no` is not a switch."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from scaling.errors import InputError, first_line

# Far past any real sweep file. The parser is pure Python, slow on a large file, and recursive.
MAX_BYTES = 256_000
MAX_DEPTH = 24


def parse_yaml(content: bytes | str) -> Any:
    parser = YAML(typ="safe", pure=True)
    parser.max_depth = MAX_DEPTH
    try:
        return parser.load(content)
    except MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = " ".join(str(error.problem).split())[:200]
        way_out = "Indent with spaces." if "'\\t'" in cause else "Check the brackets, quotes and indentation there."
        raise InputError(f"{place}this is not valid YAML: {cause}. {way_out}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"this is not valid YAML: {first_line(error)}. Save it as UTF-8 text.") from None


def read_mapping(path: Path) -> dict[Any, Any]:
    """Return the keys and values of a YAML file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Give the path of a YAML file.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"is larger than the limit of {MAX_BYTES // 1000} kB. Split it into several files.")
    document = parse_yaml(content)
    if not isinstance(document, dict):
        raise InputError("holds no `key: value` lines. See the examples in the docs.")
    return document
