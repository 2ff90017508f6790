"""The answer of `ask`, and its printed summary."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from scaling.asking.effects import Effect
from scaling.errors import counted, listed
from scaling.families import family_name
from scaling.printing import Printable, aligned, as_html, under_headings
from scaling.stats.caution import Caution
from scaling.stats.comparison import Comparison, Standing
from scaling.stats.decision import ALONE, NOTHING_LEARNT, WINNER, WITHIN_TOLERANCE
from scaling.stats.growth_words import growth_sections
from scaling.stats.summaries import decision_lines, score_format, verdict
from scaling.study.units import format_count, format_duration, format_flops
from scaling.tables.columns import ALL_COSTS, with_unit

if TYPE_CHECKING:
    import pandas as pd

# An answer gives the last of these that holds at any of its budgets and subsets.
_STOP_REASONS = {
    "decided": "the answer is decided",
    "test set": "the held-out images are too few to say more",
    "spend": "the spend allows no more",
}
# A warning names up to so many of the budgets and subsets where it holds.
_MOST_PLACES = 3


@dataclass(frozen=True)
class Pick:
    """A family's best `settings`, as sweep keys. `brief` has the main ones, and those that differ from the recipe.

    `validation` is their score in the search, and `recipe_validation` is the recipe's. Each of the `neighbours` differs
    from them in one `key`. `remaining_gain` is what more tuning may add, or None if that is not known. `search_scores`
    has the score of everything tried at this budget and subset, in the order tried.
    """

    settings: dict[str, Any]
    brief: dict[str, Any] = field(default_factory=dict)
    tuned: bool = False
    why_not_tuned: str = ""
    remaining_gain: float | None = None
    validation: float | None = None
    recipe_validation: float | None = None
    neighbours: list[dict[str, Any]] = field(default_factory=list)
    search_scores: list[float | None] = field(default_factory=list)

    @property
    def is_probe(self) -> bool:
        return self.settings.get("objective") == "probe"

    @property
    def words(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.brief.items())


@dataclass(frozen=True)
class Finding:
    """The answer at one budget and subset, with each family's pick.

    `model` is the folder of the leader's best run, and `obstacle` says why an answer is still undecided.
    """

    comparison: Comparison
    subset: int
    picks: dict[str, Pick]
    model: str
    stopped: str
    obstacle: str = ""

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        return {family: pick.settings for family, pick in self.picks.items()}

    @property
    def budget(self) -> str:
        return with_unit(self.comparison.budget, ALL_COSTS[self.comparison.cost])

    @property
    def place(self) -> str:
        return f"{self.budget} and {format_count(self.subset)} training images"

    @property
    def has_leader(self) -> bool:
        return self.comparison.verdict != NOTHING_LEARNT

    def to_dict(self) -> dict[str, Any]:
        content = self.comparison.to_dict()
        for standing in content["ranking"]:
            standing |= asdict(self.picks[standing["family"]])
            del standing["brief"]
        return content | {
            "subset": self.subset,
            "model_folder": self.model,
            "stopped": self.stopped,
            "obstacle": self.obstacle,
        }

    def _standing(self, standing: Standing) -> str:
        write = score_format(self.comparison)
        pick = self.picks[standing.family]
        score = write(standing.value)
        if standing.low is not None and standing.high is not None:
            score += f" ({write(standing.low)} to {write(standing.high)})"
        if pick.is_probe:
            return f"{family_name(standing.family)}: {score}, as a linear probe: {pick.words}"
        parts = [score, counted(standing.seeds, "seed")]
        if standing.diverged_seeds:
            parts.append(f"and {standing.diverged_seeds} that diverged")
        if pick.settings.get("freeze") == "body":
            parts.append("as a linear probe")
        parts.append("tuned" if pick.tuned else "not tuned")
        return f"{family_name(standing.family)}: {', '.join(parts)}: {pick.words}"

    def verdict_lines(self) -> list[str]:
        comparison = self.comparison
        if comparison.verdict == ALONE and not comparison.unscored:
            return [f"Only {family_name(comparison.ranking[0].family)} was searched."]
        return [verdict(comparison, with_model=False), *decision_lines(comparison)]

    def lines(self) -> list[str]:
        ranking = [f"{rank}. {self._standing(standing)}" for rank, standing in enumerate(self.comparison.ranking, 1)]
        return [*self.verdict_lines(), *ranking, *filter(None, [self.obstacle])]

    def _margin_text(self) -> str:
        lead = self.comparison.margin.value if self.comparison.margin else 0
        return f"{100 * lead:.1f}" if self.comparison.in_points else f"{lead:.2g}"

    def lead(self) -> str:
        """Say who leads and by how much, such as "ViT by 1.2 points"."""
        comparison = self.comparison
        if not self.has_leader:
            return "no leader"
        if not comparison.margin:
            return score_format(comparison)(comparison.ranking[0].value)
        words = f"{family_name(comparison.ranking[0].family)} by {self._margin_text()}"
        if comparison.in_points:
            words += " points"
        return words if comparison.winner else f"{words} (no clear lead)"

    def cell(self) -> str:
        """Return the verdict in a word and a number, for a table of them."""
        if not self.has_leader or not self.comparison.margin:
            return self.lead()
        lead = f"{family_name(self.comparison.ranking[0].family)} +{self._margin_text()}"
        return {WINNER: lead, WITHIN_TOLERANCE: f"({lead})"}.get(self.comparison.verdict, f"{lead}?")


@dataclass(frozen=True, repr=False)
class Answer(Printable):
    """What `ask` found: one of `answers` for each budget and subset, by a `metric` and under a `recipe`.

    `stopped` is `decided`, `test set` or `spend`. The spend and the `runs` are over all calls with this question.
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
    metric: str = "accuracy"
    recipe: str = ""
    notes: list[str] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    families: list[dict[str, Any]] = field(default_factory=list)
    advice: str = ""
    methods: str = ""
    spaces: dict[str, dict[str, str]] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)

    @property
    def stopped(self) -> str:
        return max((finding.stopped for finding in self.answers), key=list(_STOP_REASONS).index)

    @property
    def warnings(self) -> list[str]:
        return self.in_words(self.cautions)

    def in_words(self, cautions: list[Caution]) -> list[str]:
        """Word each caution once, and name the budgets and subsets where it holds unless it holds at all."""
        names = {(finding.comparison.budget, finding.subset): finding.place for finding in self.answers}
        places_by_text: dict[str, list[str]] = {}
        for caution in cautions:
            text = str(replace(caution, family=caution.family and family_name(caution.family)))
            places = places_by_text.setdefault(text, [])
            if caution.place:
                places.append(names[caution.place])
        lines = []
        for text, places in places_by_text.items():
            if not places or len(places) >= len(names):
                lines.append(text)
            elif len(places) <= _MOST_PLACES:
                lines.append(f"{text} (At {listed(places, 'and at')}.)")
            else:
                lines.append(f"{text} (At {len(places)} of the answers, up to {places[-1]}.)")
        return lines

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "answers": [finding.to_dict() for finding in self.answers],
            "cautions": list(map(asdict, self.cautions)),
            "effects": list(map(asdict, self.effects)),
            "warnings": self.warnings,
            "stopped": self.stopped,
        }

    @property
    def _is_grid(self) -> bool:
        budgets = {finding.budget for finding in self.answers}
        subsets = {finding.subset for finding in self.answers}
        return len(budgets) > 1 and len(subsets) > 1

    def _overview(self) -> dict[str, list[str]]:
        rows: dict[str, dict[str, str]] = {}
        for finding in self.answers:
            row = rows.setdefault(finding.budget, {"": finding.budget})
            row[f"{format_count(finding.subset)} images"] = finding.cell()
        table = aligned(list(rows.values())[::-1])
        marks = {"(": "( ) is within the tolerance", "?": "? is undecided"}
        legend = [text for mark, text in marks.items() if mark in table]
        lines = table.splitlines() + ([f"{listed(legend, 'and')}."] if legend else [])
        amount = "how many points" if self.answers[0].comparison.in_points else "how much"
        return {f"Who leads on {self.data}, and by {amount}": lines}

    def _trends(self) -> Iterator[str]:
        if self._is_grid or len(self.answers) == 1:
            return
        first = self.answers[0]
        if first.budget != self.answers[1].budget:
            steps = "; ".join(f"{finding.lead()} at {finding.budget}" for finding in self.answers)
            yield f"With more compute, on {format_count(first.subset)} images: {steps}."
        else:
            steps = "; ".join(f"{finding.lead()} on {format_count(finding.subset)} images" for finding in self.answers)
            yield f"With more data, at {first.budget}: {steps}."

    def heading(self, finding: Finding) -> str:
        by = "" if self.metric == "accuracy" else f", by {self.metric.replace('_', ' ', 1)}"
        return f"At {finding.place} of {self.data}{by}"

    @property
    def _method(self) -> str:
        last = self.answers[-1]
        if images := last.comparison.cross_validated_images:
            return (
                f"Scores are over {images:,} cross-validated images and the {last.comparison.test_images:,} test "
                "images together, with 90% intervals. The model was then fitted on all but the test images."
            )
        if all(standing.seeds == 1 for standing in last.comparison.ranking):
            return "Scores are on the test split, and any 90% intervals are over its images."
        return "Scores are those of fresh seeds on the test split, with 90% intervals over seeds and test images."

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each family at each budget and subset, the largest first."""
        import pandas as pd

        frames = []
        for finding in reversed(self.answers):
            frame = finding.comparison.to_frame().drop(columns=["model", "lr"])
            picks = [finding.picks[family] for family in frame["family"]]
            frame.insert(1, "subset", finding.subset)
            frames.append(frame.assign(tuned=[pick.tuned for pick in picks], settings=[pick.words for pick in picks]))
        return pd.concat(frames, ignore_index=True)

    def _repr_html_(self) -> str:
        verdicts = [f"{self.heading(each)}: {' '.join(each.verdict_lines())}" for each in reversed(self.answers)]
        return as_html(verdicts, self.to_frame(), [*self.warnings, f"The report: {self.report}", self.advice])

    def sections(self, growth: dict[str, list[str]]) -> dict[str, list[str]]:
        """Return the summary without its file paths, as lines under headings, largest budget and subset first."""
        sections = {self.heading(finding): finding.lines() for finding in reversed(self.answers)}
        spent = f"{format_flops(self.spent_flops)} FLOPs and {format_duration(self.spent_seconds)}"
        sections |= {
            "How it changes": list(self._trends()),
            **growth,
            "Warnings": self.warnings,
            "The search": [
                f"It started from {self.recipe}.",
                f"{self.runs} runs took {spent}; {self.trained_now} of them trained now.",
                f"It stopped because {_STOP_REASONS[self.stopped]}.",
                *self.notes,
                f"{self._method} Related images count as one group.",
            ],
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def summary(self) -> str:
        last = self.answers[-1]
        files = [f"The sweep that reproduces this: {self.sweep}", f"The report: {self.report}"]
        if last.has_leader:
            usage = f"To label images with it: scaling predict {shlex.quote(last.model)} IMAGES"
            mistakes = f"To see what it gets wrong: scaling mistakes {shlex.quote(last.model)}"
            files = [f"The leader's model: {last.model}", usage, mistakes, *files]
        growth = growth_sections(last.comparison, family_name)
        sections = self._overview() if self._is_grid else {}
        sections |= self.sections(growth)
        sections["Files"] = files
        if self.advice:
            # As a heading with no lines, the advice is printed without an indent.
            sections[self.advice] = []
        return under_headings(sections)
