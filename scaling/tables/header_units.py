"""The costs that a column's header names, and their units: `FLOPs (G)`, `GMACs`, `params_m`, `time (min)`."""

import re
from functools import lru_cache
from typing import NamedTuple

from scaling.study.units import MULTIPLES, PREFIXES
from scaling.tables.columns import words

COUNT_UNITS: dict[str, float] = {
    **{letter: float(size) for letter, size in MULTIPLES.items() if letter},
    **{prefix: float(MULTIPLES[letter]) for prefix, letter in PREFIXES.items()},
    **dict.fromkeys(["thousand", "thousands"], 1e3),
    **dict.fromkeys(["million", "millions", "mil", "mio", "mn"], 1e6),
    **dict.fromkeys(["billion", "billions", "bn"], 1e9),
    **dict.fromkeys(["trillion", "trillions"], 1e12),
}
TIME_UNITS: dict[str, float] = {
    **dict.fromkeys(["us", "µs", "μs", "microseconds"], 1e-6),
    **dict.fromkeys(["ms", "msec", "milliseconds"], 1e-3),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
}
TIMES = ("train_seconds", "latency_seconds")
# FLOPs that may be those of training or of one image. Their size has to tell.
SOME_FLOPS = "flops"

_OPERATIONS = "(flops?|flos|macs?|maccs?|madds?)"
# What is left of a header without its unit and its filler words.
_NAMES = {
    "params": "(total|model)?param(eter)?s?(total)?|modelsize",
    "train_flops": f"(total)?(pre)?train(ing)?(compute|(compute)?{_OPERATIONS})|total{_OPERATIONS}|{_OPERATIONS}train",
    "inference_flops": f"(inference|infer|forward|fwd){_OPERATIONS}|{_OPERATIONS}(per|an)?(image|img|sample)",
    SOME_FLOPS: f"compute|(compute)?{_OPERATIONS}",
    "train_seconds": "(total)?(train|training|fit|wall|wallclock|run|elapsed|gpu)?(time|duration|runtime)?(total)?",
    "latency_seconds": "(inference|infer)?latency",
    "images_seen": "(images|samples|examples)seen|seen(images|samples|examples)",
    "tokens": "(total|train|training)?tokens(seen)?",
}
_FILLERS = {"n", "num", "number", "no", "of", "in", "count"}
# A unit with no break after it, as in `mparams`.
_JOINED_UNIT = re.compile(rf"^({'|'.join(COUNT_UNITS)})(?=({_OPERATIONS}|params)$)")
_POWER_OF_TEN = re.compile(r"(?:[x\u00d7*]\s*)?(?<![\d.])(?:1e\+?|10\s*(?:\^|\*\*)\s*)(\d\d?)(?!\d)", re.I)
_PETAFLOP_DAYS = re.compile(r"(?<![a-z])(pf|(p|peta)flops?(/s)?)[ _-]?days?", re.I)
_FLOPS_IN_A_MAC = 2


class Cost(NamedTuple):
    """Our `column` for what a header names. `factor` turns its cells into our unit, and is None where it gives none."""

    column: str
    factor: float | None


def _words(header: str) -> list[str]:
    header = _PETAFLOP_DAYS.sub("flops", _POWER_OF_TEN.sub(" ", header))
    # Without this, the letter case of "GFlops" and "TFLOPs" would cut them apart.
    header = re.sub(r"(?i)flops?|macs?|madds?", lambda match: f" {match[0].lower()}", header)
    return [part for word in words(header) for part in _JOINED_UNIT.sub(r"\1 ", word).split()]


def _units_of(column: str) -> dict[str, float]:
    return TIME_UNITS if column in TIMES else COUNT_UNITS


def factor_in(header: str, column: str) -> float | None:
    """Return the size of the unit that a header gives, if it holds our `column`."""
    header = header[:200]
    parts = _words(header)
    # A unit stands at an end, or before FLOPs. The B of "ViT-B params" is no unit, and nor is a header "T".
    before_operations = [place - 1 for place, word in enumerate(parts) if re.fullmatch(_OPERATIONS, word)]
    unit_places = {0, len(parts) - 1, *before_operations}
    units = _units_of(column) if len(header) > 1 else {}
    factors = [units[word] for place, word in enumerate(parts) if place in unit_places and word in units]
    factors += [10.0 ** int(power) for power in _POWER_OF_TEN.findall(header)]
    if _PETAFLOP_DAYS.search(header):
        factors.append(MULTIPLES["p"] * TIME_UNITS["day"])
    if len(factors) != 1:
        return None
    counts_macs = column.endswith("flops") and any(word.startswith(("mac", "madd")) for word in parts)
    return factors[0] * (_FLOPS_IN_A_MAC if counts_macs else 1)


@lru_cache(maxsize=16384)
def cost_in(header: str) -> Cost | None:
    """Tell which cost or size a header names, if any."""
    parts = [word for word in _words(header[:200]) if word not in _FILLERS]
    for column, pattern in _NAMES.items():
        name = "".join(word for word in parts if word not in _units_of(column))
        # "hours" alone is a time. "min" alone, or in "min_time", is a minimum.
        is_only_an_abbreviation = not name and len("".join(parts)) < len("mins")
        if column in TIMES and (parts[:1] == ["min"] or is_only_an_abbreviation):
            continue
        if re.fullmatch(pattern, name):
            factor = factor_in(header, column)
            if factor is None and re.search("mac|madd", name):
                factor = _FLOPS_IN_A_MAC
            return Cost(column, factor)
    return None
