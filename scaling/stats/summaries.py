"""Comparisons in plain words."""

from collections.abc import Callable, Iterable
from functools import partial

from scaling.errors import listed
from scaling.families import family_name
from scaling.printing import one_line
from scaling.stats.comparison_results import ComparisonResult, Margin, Standing
from scaling.stats.decision import (
    CLEAR_LEVEL,
    INCOMPLETE,
    NO_INTERVAL,
    NOT_TUNED,
    NOTHING_LEARNT,
    TOO_CLOSE,
    WINNER,
    WITHIN_TOLERANCE,
)
from scaling.stats.growth_words import growth_sections
from scaling.stats.pairs import NO_CROSSING, Crossover, Multiplier
from scaling.tables.columns import ALL_COSTS, INFERENCE_COSTS, UNITS, with_unit, written

_COST_NOUNS = {
    "flops": "compute",
    "seconds": "time",
    "images": "images seen",
    "params": "parameters",
    "inference_flops": "FLOPs in use",
    "latency": "latency",
}
_ORIGIN_WORDS = {"published": "published numbers", "synthetic": "synthetic data"}
# Without --details, more warnings than this would bury the ranking.
_BRIEF_WARNINGS = 3
# Two families "need about the same" only if their multiplier's interval ends below this. A wider one shows nothing.
_ABOUT_THE_SAME = 2.5


def bracketed(low: float | None, high: float | None, write: Callable[[float], str]) -> str:
    """Return " (low to high)", or nothing where an end is unknown."""
    if low is None or high is None:
        return ""
    return f" ({write(low)} to {write(high)})"


def score_format(comparison: ComparisonResult) -> Callable[[float], str]:
    return "{:.1%}".format if comparison.in_points else "{:.4g}".format


def _gap_number(gap: float, comparison: ComparisonResult) -> str:
    if not comparison.in_points:
        return f"{gap:.3g}"
    # A gap of 0.04 points is not "0.0".
    decimals = 2 if 0 < abs(gap) < 5e-4 else 1
    return f"{100 * gap:.{decimals}f}"


def _gap(gap: float, comparison: ComparisonResult) -> str:
    number = _gap_number(gap, comparison)
    return f"{number} points" if comparison.in_points else number


def _name(family: object, comparison: ComparisonResult) -> str:
    return family_name(str(family)) if comparison.by in ("family", "model") else f"{comparison.by}={family}"


def _names(families: Iterable[str], comparison: ComparisonResult) -> str:
    return listed((_name(family, comparison) for family in families), "and")


def _ahead_of(rival: str, margin: Margin, comparison: ComparisonResult) -> str:
    interval = bracketed(margin.low, margin.high, partial(_gap_number, comparison=comparison))
    return f"{_gap(margin.value, comparison)}{interval} ahead of {_name(rival, comparison)}"


def verdict(comparison: ComparisonResult, with_model: bool = True) -> str:
    """Say in one sentence who wins, and by how much."""
    if comparison.verdict == NOTHING_LEARNT:
        return "There is no leader: no model is clearly better than one that ignores the images."
    leader = comparison.ranking[0]
    name = _name(leader.family, comparison)
    if comparison.extrapolated:
        name = f"Extrapolated: {name}"
    verb = "has" if len(comparison.unscored) == 1 else "have"
    missing = f"{_names(comparison.unscored, comparison)} {verb} no score"
    if comparison.margin is None:
        reason = f": {missing}" if comparison.unscored else ""
        return f"{name} has nothing to be compared with{reason}."

    lead = f", {_ahead_of(comparison.ranking[1].family, comparison.margin, comparison)}"
    model_without_patch = leader.model.partition("/")[0]
    if with_model and model_without_patch.lower() != leader.family.lower():
        lead = f" with {leader.model}{lead}"
    return {
        WINNER: f"{name} wins{lead}.",
        WITHIN_TOLERANCE: f"{name} is within tolerance of the best{lead}.",
        TOO_CLOSE: f"{name} leads{lead}, but it is too close to call.",
        NOT_TUNED: f"{name} leads{lead}, but a rival that is not tuned may yet gain that much.",
        INCOMPLETE: f"{name} leads{lead}, but nobody wins while {missing}.",
        NO_INTERVAL: f"{name} leads{lead}. Without repeated seeds there is no interval, so no winner is called.",
    }[comparison.verdict]


def decision_lines(comparison: ComparisonResult) -> list[str]:
    """Where nobody wins, say who is ruled out and what taking the leader may lose."""
    if comparison.verdict == WINNER:
        return []
    sentences = []
    margin = comparison.margin
    if comparison.verdict == TOO_CLOSE and margin and margin.low is not None and margin.low > 0:
        sentences.append("A win takes stronger evidence than a 90% interval above zero.")
    if comparison.ruled_out:
        sentences.append(f"Ruled out: {_names(comparison.ruled_out, comparison)}.")
    if comparison.max_regret is not None:
        leader = _name(comparison.ranking[0].family, comparison)
        loss = _gap(comparison.max_regret, comparison)
        if comparison.tolerance is not None:
            loss += f", against a tolerance of {_gap(comparison.tolerance, comparison)}"
        sentences.append(f"Taking {leader} loses at most {loss}.")
    return [" ".join(sentences)] if sentences else []


def lead_among(comparison: ComparisonResult, family: str, over: str) -> str:
    """Say how far one family is ahead of another, whoever else is ranked."""
    return f"{_name(family, comparison)} is {_ahead_of(over, comparison.margins[family][over], comparison)}"


def _standing(standing: Standing, comparison: ComparisonResult) -> str:
    write = score_format(comparison)
    parts = []
    if standing.model.lower() != standing.family.lower():
        parts.append(standing.model)
    if comparison.cost in INFERENCE_COSTS:
        parts.append(with_unit(standing.model_cost, ALL_COSTS[comparison.cost]))
    if standing.lr:
        parts.append(f"lr {standing.lr:.3g}")
    if standing.seeds > 1:
        parts.append(f"{standing.seeds} seeds")
    if standing.diverged_seeds:
        parts.append(f"{standing.diverged_seeds} more diverged")

    if standing.basis != "measured":
        cost = with_unit(standing.model_cost, ALL_COSTS[comparison.cost])
        parts.insert(0, f"{standing.basis}; the best within the budget has {write(standing.model_value)} at {cost}")
    elif write(standing.model_value) != write(standing.value):
        parts.append(f"{write(standing.model_value)} before allowing for luck")
    score = write(standing.value) + bracketed(standing.low, standing.high, write)
    return ", ".join([f"{_name(standing.family, comparison)}: {score}", *parts])


def _multiplier(multiplier: Multiplier, comparison: ComparisonResult) -> str:
    family = _name(multiplier.family, comparison)
    reference = _name(multiplier.reference, comparison)
    if multiplier.score_range is None:
        return f"{family} against {reference}: {multiplier.status}."
    cost = _COST_NOUNS[comparison.cost]
    if multiplier.status == TOO_CLOSE:
        if multiplier.high is not None and multiplier.high <= _ABOUT_THE_SAME:
            finding = f"need about the same {cost}"
        else:
            finding = f"cannot be told apart in the {cost} they need"
        if multiplier.low is None or multiplier.high is None:
            ends = "no upper bound"
        else:
            ends = f"{multiplier.low:.1f} to {multiplier.high:.1f}"
        return f"{family} and {reference} {finding} ({multiplier.value:.1f}x; {ends})."
    interval = bracketed(multiplier.low, multiplier.high, "{:.1f}".format)
    worst, best = map(score_format(comparison), multiplier.score_range)
    return (
        f"{family} needs {multiplier.value:.1f}x{interval} the {cost} of {reference}. "
        f"From {worst} to {best}, the ratio lies between {multiplier.smallest:.1f}x and {multiplier.largest:.1f}x."
    )


def _crossover(crossover: Crossover, comparison: ComparisonResult) -> str:
    pair = _names(crossover.families, comparison)
    if crossover.measured_range is None:
        axis = "latency" if crossover.axis == "latency_seconds" else UNITS[crossover.axis]
        return f"{pair}: {NO_CROSSING}, as they share no range of {axis}."
    write = partial(written, column=crossover.axis)
    start, stop = crossover.measured_range
    span = f"{write(start)} to {with_unit(stop, crossover.axis)}"
    leader = _name(crossover.after, comparison)
    if crossover.status == NO_CROSSING:
        if any(standing.low is None for standing in comparison.ranking if standing.family in crossover.families):
            return f"{pair}: {NO_CROSSING}, {span}. {leader} leads, with no interval."
        return f"{pair}: {NO_CROSSING}, {span}. {leader} leads."
    if crossover.value is None:
        return f"{pair}: {TOO_CLOSE} from {span}."
    cost = with_unit(crossover.value, crossover.axis)
    interval = bracketed(crossover.low, crossover.high, write)
    if crossover.status == TOO_CLOSE:
        return f"{pair} may cross near {cost}{interval}, but it is {TOO_CLOSE}."
    return f"{leader} overtakes {_name(crossover.before, comparison)} at {cost}{interval or ', with no interval'}."


def _method(comparison: ComparisonResult) -> list[str]:
    if all(standing.low is None for standing in comparison.ranking):
        return ["Intervals need runs that are repeated with other seeds."]
    images = comparison.test_images
    if comparison.cross_validated_images:
        sources = f"{comparison.cross_validated_images:,} cross-validated images and the {images:,} test images"
    elif comparison.test_groups:
        sources = f"seeds and the test split's {comparison.test_groups:,} groups of related images"
    elif images:
        sources = f"seeds and the {images:,} test images"
    else:
        sources = "seeds, on this one test set"
    return [
        f"Brackets are {comparison.level:.0%} intervals over {sources}. "
        "They allow for the luck of the chosen settings.",
        "Who wins, who is ruled out and what the leader can lose are one-sided, "
        f"at {(1 + CLEAR_LEVEL) / 2:.0%} or more.",
    ]


def comparison_heading(comparison: ComparisonResult) -> str:
    """Name the budget, the metric and the data."""
    scope = comparison.scope
    subject = comparison.metric
    if "data" in scope:
        subject += f" on {scope['data']}"
    if "subset_size" in scope:
        subject += f", up to {with_unit(scope['subset_size'], 'subset_size')}"
    if scope.get("origin") in _ORIGIN_WORDS:
        subject += f", {_ORIGIN_WORDS[scope['origin']]}"
    if comparison.cost not in ALL_COSTS:
        return one_line(f"At any cost ({subject})")
    opening = "At most" if comparison.cost in INFERENCE_COSTS else "At"
    return one_line(f"{opening} {with_unit(comparison.budget, ALL_COSTS[comparison.cost])} ({subject})")


def _ranking_lines(comparison: ComparisonResult) -> list[str]:
    lines = [verdict(comparison), *decision_lines(comparison)]
    if comparison.margin and comparison.margin.paired_seeds:
        lines.append(f"The lead is taken seed by seed, over {comparison.margin.paired_seeds} pairs of runs.")
    for rank, standing in enumerate(comparison.ranking, 1):
        lines.append(f"{rank}. {_standing(standing, comparison)}")
    return lines


def _details_hint(hidden_warnings: int) -> str:
    details = "multipliers, crossings, exponents and the method"
    if hidden_warnings <= 0:
        return f"Add --details for {details}."
    noun = "warning" if hidden_warnings == 1 else "warnings"
    return f"Add --details for {hidden_warnings} more {noun}, {details}."


def comparison_sections(comparison: ComparisonResult, details: bool = True) -> dict[str, list[str]]:
    """Return the answer as lines under headings. Without `details`, that is the ranking and the first warnings."""
    warnings = [str(caution) for caution in comparison.cautions if details or caution.kind != "shorter crossings"]
    sections = {comparison_heading(comparison): _ranking_lines(comparison)}
    if details:
        sections["To match each other"] = [_multiplier(pair, comparison) for pair in comparison.multipliers]
        sections["Crossings"] = [_crossover(pair, comparison) for pair in comparison.crossovers]
        sections |= growth_sections(comparison, partial(_name, comparison=comparison))
    sections["Warnings"] = warnings if details else warnings[:_BRIEF_WARNINGS]
    sections["The table was read as"] = [comparison.reading]
    if details:
        sections["Method"] = _method(comparison)

    sections = {heading: [one_line(line) for line in lines] for heading, lines in sections.items() if lines}
    if not details:
        sections[_details_hint(len(warnings) - _BRIEF_WARNINGS)] = []
    return sections
