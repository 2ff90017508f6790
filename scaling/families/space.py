"""The values that a setting may take."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from scaling.errors import require


@dataclass(frozen=True)
class Log:
    """Numbers from `low` to `high`, spaced by their ratio. With `multiple_of` they are whole multiples of it.

    A search moves among them by factors of `step`.
    """

    low: float
    high: float
    multiple_of: int | None = None
    step: float = 1.4

    def __post_init__(self) -> None:
        require(isinstance(self.low, Real) and self.low > 0, "a Log's low", self.low, "a number above 0")
        require(isinstance(self.high, Real) and self.high >= self.low, "a Log's high", self.high, "its low or more")
        is_whole = self.multiple_of is None or (isinstance(self.multiple_of, Integral) and self.multiple_of > 0)
        require(is_whole, "a Log's multiple_of", self.multiple_of, "a whole number from 1 up")
        require(isinstance(self.step, Real) and self.step > 1, "a Log's step", self.step, "a factor above 1")

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.multiple_of and value % self.multiple_of)

    def nearest(self, value: float) -> Any:
        """Return the allowed value that is closest. One that need not be whole keeps two significant digits."""
        rounded = round(value / self.multiple_of) * self.multiple_of if self.multiple_of else float(f"{value:.2g}")
        return min(max(rounded, self.low), self.high)


class Choice:
    """One of some values, which have no order."""

    def __init__(self, *values: Any) -> None:
        require(values, "a Choice's values", values, "one or more, as in Choice(3, 5)")
        self.values = values

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __repr__(self) -> str:
        return f"Choice({', '.join(map(repr, self.values))})"
