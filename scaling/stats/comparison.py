"""What `compare_families` returns: a comparison's numbers, with the ways to show them."""

from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from scaling.printing import Printable, as_html, under_headings
from scaling.stats.comparison_results import ComparisonResult, Margin, Standing
from scaling.stats.summaries import comparison_heading, comparison_sections, decision_lines, verdict

__all__ = ["Comparison", "Margin", "Standing"]


@dataclass(frozen=True, repr=False)
class Comparison(Printable, ComparisonResult):
    """A ranking of families at a budget, with its verdict. `ComparisonResult` describes the fields."""

    @property
    def warnings(self) -> list[str]:
        return [str(caution) for caution in self.cautions]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"warnings": self.warnings}

    def to_frame(self) -> pd.DataFrame:
        """Return the ranking, with a row for each family."""
        columns = ["family", "value", "low", "high", "seeds", "basis", "model", "lr"]
        frame = pd.DataFrame(map(asdict, self.ranking), columns=columns).rename(columns={"value": self.metric})
        frame.insert(0, "budget", self.budget)
        return frame.assign(ruled_out=frame["family"].isin(self.ruled_out))

    def _repr_html_(self) -> str:
        above = [comparison_heading(self), verdict(self), *decision_lines(self)]
        return as_html(above, self.to_frame(), self.warnings)

    def summary(self, details: bool = False) -> str:
        """Return the answer in a few lines. The `details` add multipliers, crossings, exponents and the method."""
        return under_headings(comparison_sections(self, details))
