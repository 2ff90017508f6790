"""Counts, subsets and budgets as people write them: `10M`, `30%`, `5e10 flops`."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from scaling.errors import BudgetTooSmall, InputError, shown

Unit = Literal["flops", "images", "epochs", "steps", "seconds"]

# Exact fractions throughout: 0.29 * 100 in floating point would floor to 28.
_NUMBER = r"(?P<number>(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,2})?)"
MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12, "p": 10**15, "e": 10**18}
PREFIXES = {"kilo": "k", "mega": "m", "giga": "g", "tera": "t", "peta": "p", "exa": "e"}
BUDGET_UNITS: dict[str, tuple[Unit, int]] = {
    "flop": ("flops", 1),
    "image": ("images", 1),
    "epoch": ("epochs", 1),
    "step": ("steps", 1),
    "second": ("seconds", 1),
    "sec": ("seconds", 1),
    "s": ("seconds", 1),
    "minute": ("seconds", 60),
    "min": ("seconds", 60),
    "hour": ("seconds", 3600),
    "h": ("seconds", 3600),
    "day": ("seconds", 86400),
}
_COUNT = re.compile(rf"{_NUMBER}\s*(?P<multiple>[kmbgtpe]?)")
FRACTION = re.compile(r"0?\.\d{1,30}|1\.0{1,30}|\d(\.\d{1,30})?e-\d\d?")
_PERCENTAGE = re.compile(rf"{_NUMBER}\s*%")
# A bare "s" or "h" takes no multiple, or "5 ms" would be five million seconds.
_BUDGET = re.compile(
    rf"{_NUMBER}\s*(?:(?P<multiple>{'|'.join(PREFIXES)}|[kmbgtpe])\s*(?=flop|image|epoch|step))?"
    rf"(?P<unit>{'|'.join(BUDGET_UNITS)})s?"
)


def _normalised(text: object) -> str:
    return str(text).strip().lower().replace("_", "")


def parse_count(text: object) -> Fraction:
    """Read a number such as 300, 1e6, `1.5k` or `10M`."""
    match = _COUNT.fullmatch(_normalised(text))
    if not match:
        raise InputError(f"{shown(text)} is not a number. Write it like 3000, 3e3 or 3k.")
    return Fraction(match["number"]) * MULTIPLES[match["multiple"]]


@dataclass(frozen=True)
class Budget:
    """An amount of training, in one unit."""

    amount: Fraction
    unit: Unit

    def steps(self, *, batch_size: int, subset_size: int, step_flops: int, step_seconds: float = 0) -> int:
        """Return the most whole steps that fit. A time budget needs `step_seconds`."""
        per_step = {
            "flops": Fraction(step_flops),
            "images": Fraction(batch_size),
            "epochs": Fraction(batch_size, subset_size),
            "steps": Fraction(1),
            "seconds": Fraction(step_seconds),
        }[self.unit]
        if self.amount < per_step:
            raise BudgetTooSmall(
                f"budget {float(self.amount):g} {self.unit} is less than one step, which takes "
                f"{float(per_step):.4g} {self.unit} at batch_size {batch_size}. Raise the budget or lower batch_size."
            )
        return self.amount // per_step


@lru_cache(maxsize=1024)
def parse_budget(text: str) -> Budget:
    """Read a budget such as `5e10 flops`, `55 exaFLOPs`, `10M images`, `7 epochs` or `30 minutes`."""
    match = _BUDGET.fullmatch(_normalised(text))
    if not match:
        raise InputError(
            f"budget {shown(text)} is not a number with a unit. Write it like '5e10 flops', '10M images', "
            "'7 epochs', '500 steps' or '30 minutes'."
        )
    multiple = match["multiple"] or ""
    unit, factor = BUDGET_UNITS[match["unit"]]
    return Budget(Fraction(match["number"]) * MULTIPLES[PREFIXES.get(multiple, multiple)] * factor, unit)


def parse_amount(text: str) -> float:
    """Read a number that may have a budget's unit after it. A time comes out in seconds."""
    return float(parse_budget(text).amount if _BUDGET.fullmatch(_normalised(text)) else parse_count(text))


def parse_latency(text: str) -> float:
    """Return the seconds of a time such as `5 ms`."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?P<prefix>m|milli|u|µ|micro)?(s|secs?|seconds?)", _normalised(text))
    if not match or not float(match["number"]):
        raise InputError(f"{shown(text)} is not a time with a unit. Write it like '5 ms' or '0.2 s'.")
    if not match["prefix"]:
        return float(match["number"])
    return float(match["number"]) * (1e-3 if match["prefix"] in ("m", "milli") else 1e-6)


def subset_size(subset: str, available: int) -> int:
    """Return the number of images that `300`, `10M`, `30%`, `0.3` or `all` means, out of those available."""
    text = _normalised(subset)
    if text == "all":
        return available
    if share := _PERCENTAGE.fullmatch(text):
        size = Fraction(share["number"]) * available // 100
    elif FRACTION.fullmatch(text):
        size = Fraction(text) * available // 1
    elif _COUNT.fullmatch(text) and (count := parse_count(text)).denominator == 1:
        size = int(count)
    else:
        raise InputError(
            f"subset {shown(subset)} is neither a whole number of images nor a share. "
            "Write it like 3000, 10M, 30%, 0.3 or all."
        )
    if size < 1:
        raise InputError(f"subset {subset} of {available:,} images is empty. Use at least one image.")
    if size > available:
        raise InputError(
            f"subset {subset} is larger than the data, which has {available:,} training images once the "
            f"validation split is set aside. Use at most {available}, or all."
        )
    return size


def format_count(count: float) -> str:
    """Write a count to three significant digits, as in 300, 9k or 86.6M."""
    count = float(f"{count:.3g}")
    for suffix, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(count) >= size:
            return f"{count / size:g}{suffix}"
    return f"{count:g}"


def format_flops(flops: float) -> str:
    """Write FLOPs to three significant digits, as in 5e10 or 1.25e11."""
    mantissa, exponent = f"{flops:.2e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}" if flops else "0"


def format_exactly(amount: float) -> str:
    """Write a budget's amount briefly and without rounding, as in 2.5 or 1.5625e9."""
    decimal = f"{amount:.15g}"
    # The pattern drops the zeros and the sign that pad `1.50000000000000e+09`.
    scientific = re.sub(r"\.?0*e\+?0*(?=\d)", "e", f"{amount:.14e}")
    return min(decimal, scientific, key=len)


def format_duration(seconds: float) -> str:
    """Write a time roughly, as in 40 seconds, 3.5 minutes or 12 hours."""
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    # The largest unit that fits twice, so that 90 seconds are not written as 1.5 minutes.
    name, size = next(((name, size) for name, size in units if seconds >= 2 * size), ("seconds", 1))
    rounded = float(f"{seconds / size:.2g}")
    return "1 second" if rounded == 1 else f"{rounded:,g} {name}"


def format_bytes(size: float) -> str:
    """Write a size in decimal units, as in 340 MB."""
    size = float(f"{size:.3g}")
    for name, unit in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size / 1e3:g} kB"
