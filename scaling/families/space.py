"""The values that a setting may take."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Log:
    """Numbers from `low` to `high`, spaced by their ratio. With `multiple_of` they are whole multiples of it.

    A search moves among them by factors of `step`.
    """

    low: float
    high: float
    multiple_of: int | None = None
    step: float = 1.4

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.multiple_of and value % self.multiple_of)

    def nearest(self, value: float) -> Any:
        """Return the allowed value that is closest. One that need not be whole keeps two significant digits."""
        rounded = round(value / self.multiple_of) * self.multiple_of if self.multiple_of else float(f"{value:.2g}")
        return min(max(rounded, self.low), self.high)


class Choice:
    """One of some values, which have no order."""

    def __init__(self, *values: Any) -> None:
        self.values = values

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __repr__(self) -> str:
        return f"Choice({', '.join(map(repr, self.values))})"
