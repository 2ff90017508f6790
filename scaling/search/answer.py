"""What `ask` found, and how it is said."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scaling.errors import listed
from scaling.families import family_name
from scaling.laws.comparison import Comparison, Standing
from scaling.laws.decision import ALONE, WINNER, WITHIN_TOLERANCE
from scaling.laws.summaries import decision_lines, verdict
from scaling.printing import Printable, aligned, under_headings
from scaling.study.run import SHAPE_KEYS
from scaling.study.units import format_count, format_duration, format_flops
from scaling.tables.columns import COSTS, with_unit

_SEARCHED = ("model", "image_size", *SHAPE_KEYS, "freeze", "layer_decay", "lr", "weight_decay", "augmentation")
_STOPS = {
    "decided": "the answer is decided",
    "test set": "the test set is too small to say more",
    "spend": "the spend allows no more",
}


@dataclass(frozen=True)
class Finding:
    """The answer at one budget and subset. `settings` are each family's best, as sweep keys.

    `model` is the folder of the leader's best run, and `obstacle` says what keeps an undecided answer so.
    """

    comparison: Comparison
    subset: int
    settings: dict[str, dict[str, Any]]
    model: str
    stopped: str
    obstacle: str = ""

    @property
    def budget(self) -> str:
        return with_unit(self.comparison.budget, COSTS[self.comparison.cost])

    @property
    def place(self) -> str:
        return f"{self.budget} and {format_count(self.subset)} training images"

    def to_dict(self) -> dict[str, Any]:
        found = self.comparison.to_dict()
        ranking = [each | {"settings": self.settings[each["family"]]} for each in found["ranking"]]
        own = {"subset": self.subset, "model_folder": self.model, "stopped": self.stopped, "obstacle": self.obstacle}
        return found | {"ranking": ranking} | own

    def brief_settings(self, family: str, varied: tuple[str, ...] = ()) -> str:
        own = self.settings[family]
        return " ".join(f"{key}={own[key]}" for key in dict.fromkeys([*_SEARCHED, *varied]) if key in own)

    def _standing(self, standing: Standing, varied: tuple[str, ...]) -> str:
        interval = "" if standing.low is None else f" ({standing.low:.1%} to {standing.high:.1%})"
        basis = f"{standing.seeds} seeds" + f", and {standing.diverged_seeds} that diverged" * bool(
            standing.diverged_seeds
        )
        if standing.basis == "extrapolated":
            cost = with_unit(standing.model_cost, COSTS[self.comparison.cost])
            basis = f"extrapolated from {standing.model_value:.1%} at {cost}; not trained"
        settings = self.brief_settings(standing.family, varied)
        probe = ", as a linear probe" * (self.settings[standing.family].get("freeze") == "body")
        return f"{family_name(standing.family)}: {standing.value:.1%}{interval}, {basis}{probe}: {settings}"

    def lines(self, varied: tuple[str, ...]) -> list[str]:
        comparison = self.comparison
        only = f"Only {family_name(comparison.ranking[0].family)} was searched."
        return [
            only if comparison.verdict == ALONE and not comparison.unscored else verdict(comparison, with_model=False),
            *decision_lines(comparison),
            *(f"{place}. {self._standing(each, varied)}" for place, each in enumerate(comparison.ranking, 1)),
            *filter(None, [self.obstacle]),
        ]

    def lead(self) -> str:
        margin, name = self.comparison.margin, family_name(self.comparison.ranking[0].family)
        if not margin:
            return f"{self.comparison.ranking[0].value:.1%}"
        return f"{name} by {100 * margin.value:.1f} points" + " (no clear lead)" * (not self.comparison.winner)

    def cell(self) -> str:
        """Return the verdict in a word and a number, for a table of them."""
        comparison, name = self.comparison, family_name(self.comparison.ranking[0].family)
        if not comparison.margin:
            return f"{comparison.ranking[0].value:.1%}" + "*" * comparison.extrapolated
        lead = f"{name} +{100 * comparison.margin.value:.1f}"
        marked = {WINNER: lead, WITHIN_TOLERANCE: f"({lead})"}.get(comparison.verdict, f"{lead}?")
        return marked + "*" * comparison.extrapolated


@dataclass(frozen=True, repr=False)
class Answer(Printable):
    """What `ask` found: one of `answers` for each budget and subset.

    `stopped` is `decided`, `test set` or `spend`. The spend and the `runs` are over all calls with this question.
    `forecasts` are untested sentences on other budgets, and `varied` the keys that the user gave lists for.
    `families` has the runs and FLOPs that went to each, in the search and in fresh seeds, and its `outcome`.
    """

    data: str
    answers: list[Finding]
    spent_flops: int
    spent_seconds: float
    runs: int
    trained_now: int
    report: str
    sweep: str
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    forecasts: list[str] = field(default_factory=list)
    varied: tuple[str, ...] = ()
    families: list[dict[str, Any]] = field(default_factory=list)

    @property
    def stopped(self) -> str:
        return max((finding.stopped for finding in self.answers), key=list(_STOPS).index)

    def to_dict(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key != "varied"}
        return own | {"answers": [finding.to_dict() for finding in self.answers], "stopped": self.stopped}

    @property
    def _is_grid(self) -> bool:
        return all(len({getattr(each, key) for each in self.answers}) > 1 for key in ("budget", "subset"))

    def _overview(self) -> dict[str, list[str]]:
        rows: dict[str, dict[str, str]] = {}
        for finding in self.answers:
            row = rows.setdefault(finding.budget, {"": finding.budget})
            row[f"{format_count(finding.subset)} images"] = finding.cell()
        table = aligned(list(rows.values())[::-1])
        marks = {"(": "( ) is within the tolerance", "?": "? is undecided", "*": "* is extrapolated"}
        legend = [text for mark, text in marks.items() if mark in table]
        lines = table.splitlines() + ([f"{listed(legend, 'and')}."] if legend else [])
        return {f"Who leads on {self.data}, and by how many points": lines}

    def _trends(self) -> Iterator[str]:
        if self._is_grid:
            return
        for subset in dict.fromkeys(finding.subset for finding in self.answers):
            if len(own := [finding for finding in self.answers if finding.subset == subset]) > 1:
                steps = "; ".join(f"{finding.lead()} at {finding.budget}" for finding in own)
                yield f"With more compute, on {format_count(subset)} images: {steps}."
        for budget in dict.fromkeys(finding.budget for finding in self.answers):
            if len(own := [finding for finding in self.answers if finding.budget == budget]) > 1:
                steps = "; ".join(f"{finding.lead()} on {format_count(finding.subset)} images" for finding in own)
                yield f"With more data, at {budget}: {steps}."

    def sections(self) -> dict[str, list[str]]:
        """Return all but the paths, as lines under headings. The largest budget and subset come first."""
        sections = {f"At {each.place} of {self.data}": each.lines(self.varied) for each in reversed(self.answers)}
        spent = f"{format_flops(self.spent_flops)} FLOPs and {format_duration(self.spent_seconds)}"
        sections |= {
            "How it changes": [*self._trends(), *self.forecasts],
            "Warnings": self.warnings,
            "The search": [
                f"{self.runs} runs took {spent}; {self.trained_now} of them trained now.",
                f"It stopped because {_STOPS[self.stopped]}.",
                *self.notes,
                "Scores are test accuracies of fresh seeds, with 90% intervals over seeds and test images. Related "
                "images count as one group.",
            ],
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def summary(self) -> str:
        last = self.answers[-1]
        model = "The largest model trained" if last.comparison.extrapolated else "The leader's model"
        files = [
            f"{model}: {last.model}",
            f"To label images with it: scaling predict {shlex.quote(last.model)} IMAGES",
            f"The sweep that reproduces this: {self.sweep}",
            f"The report: {self.report}",
        ]
        return under_headings((self._overview() if self._is_grid else {}) | self.sections() | {"Files": files})
