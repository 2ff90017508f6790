"""What `compare_families` returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from scaling.printing import Printable, as_html, under_headings
from scaling.stats.caution import Caution
from scaling.stats.growth import Growth
from scaling.stats.pairs import Crossover, Multiplier


@dataclass(frozen=True)
class Standing:
    """A family at the budget. `basis` is `measured`, `interpolated` or `extrapolated`.

    `model` is its best candidate within the budget, which scored `model_value` at `model_cost`. Where that beat close
    rivals, `value` is lower by the luck that went into beating them.
    """

    family: str
    value: float
    low: float | None
    high: float | None
    basis: str
    model: str
    model_value: float
    model_cost: float
    lr: float | None
    seeds: int
    run_ids: list[str]
    diverged_seeds: int = 0


@dataclass(frozen=True)
class Margin:
    """One family's lead over another, with its standard errors from the seeds and from the test images.

    Where it is taken seed by seed, `paired_seeds` says over how many.
    """

    value: float
    low: float | None
    high: float | None
    seed_error: float | None = None
    test_error: float | None = None
    paired_seeds: int = 0


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """The answers of `compare_families`. Under `by`, a "family" is a value of that column.

    `verdict` is `winner`, `within tolerance`, `too close to call`, `no interval`, `alone`, `incomplete` while some
    family is `unscored`, `not tuned` where more tuning might undo a clear lead, or `nothing learnt`. `ruled_out` are
    clearly behind another, and the leader is at most `max_regret` behind any. That and `tolerance` are in the metric's
    own units. `margin` is the leader's over the runner-up, and `margins` has each family's over those below it.
    """

    metric: str
    chosen_on: str
    cost: str
    budget: float
    level: float
    scope: dict[str, Any]
    ranking: list[Standing]
    verdict: str
    winner: str | None
    margin: Margin | None
    extrapolated: bool
    multipliers: list[Multiplier]
    crossovers: list[Crossover]
    cautions: list[Caution]
    ruled_out: list[str] = field(default_factory=list)
    max_regret: float | None = None
    tolerance: float | None = None
    unscored: dict[str, str] = field(default_factory=dict)
    by: str = "family"
    in_points: bool = True
    test_images: int | None = None
    test_groups: int | None = None
    reading: str = ""
    cross_validated_images: int = 0
    margins: dict[str, dict[str, Margin]] = field(default_factory=dict)
    growth: Growth | None = None

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.cautions))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"warnings": self.warnings}

    def to_frame(self) -> pd.DataFrame:
        """Return the ranking, with a row for each family."""
        columns = ["family", "value", "low", "high", "seeds", "basis", "model", "lr"]
        frame = pd.DataFrame(map(asdict, self.ranking), columns=columns).rename(columns={"value": self.metric})
        frame.insert(0, "budget", self.budget)
        return frame.assign(ruled_out=frame["family"].isin(self.ruled_out))

    def _repr_html_(self) -> str:
        from scaling.stats.summaries import comparison_sections, decision_lines, verdict

        heading, *_ = comparison_sections(self, details=False)
        return as_html([heading, verdict(self), *decision_lines(self)], self.to_frame(), self.warnings)

    def summary(self, details: bool = False) -> str:
        """Return the answer in a few lines. The `details` add multipliers, crossings, exponents and the method."""
        from scaling.stats.summaries import comparison_sections

        return under_headings(comparison_sections(self, details))
