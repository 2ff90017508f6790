"""How the families scale, in plain words."""

from collections.abc import Callable, Iterator

from scaling.stats.comparison_results import ComparisonResult, Growth
from scaling.stats.decision import CLEAR_LEVEL
from scaling.stats.exponents import CROSSING_REACH, Exponent, ExponentGap, LawCrossing
from scaling.stats.isoflop import NO_PEAK, PEAK
from scaling.study.units import format_count
from scaling.tables.columns import ALL_COSTS, with_unit, written

# Gives the name under which a family is printed.
Name = Callable[[str], str]
_COST_WORDS = {"flops": "compute", "seconds": "time", "images": "images"}


def with_interval(estimate: Exponent | ExponentGap) -> str:
    if estimate.low is None or estimate.high is None:
        return f"{estimate.value:.3f}"
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"


def p_words(gap: ExponentGap) -> str:
    if gap.p_value is None:
        return "no test"
    return "p < 0.001" if gap.p_value < 0.001 else f"p = {gap.p_value:.2g}"


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def crossing_words(crossing: LawCrossing | None, column: str) -> str:
    if not crossing:
        return f"not within {CROSSING_REACH:,} times the range of the runs"
    low = written(_two_digits(crossing.low), column) if crossing.low else "open"
    high = written(_two_digits(crossing.high), column) if crossing.high else "open"
    words = f"at {with_unit(_two_digits(crossing.cost), column)} ({low} to {high})"
    return f"{words}, extrapolated" if crossing.extrapolated else words


def _gap_line(gap: ExponentGap, name: Name) -> str:
    family = name(gap.family)
    reference = name(gap.reference)
    if gap.differ:
        return f"{family}'s is steeper than {reference}'s, by {with_interval(gap)}, {p_words(gap)}."
    return f"{family}'s is not clearly steeper than {reference}'s: by {with_interval(gap)}, {p_words(gap)}."


def _error_lines(growth: Growth, column: str, name: Name) -> Iterator[str]:
    for exponent in growth.error.families:
        yield f"{name(exponent.family)}: {with_interval(exponent)}, over {exponent.budgets} budgets"
    for gap in growth.error.gaps:
        line = _gap_line(gap, name)
        if gap.differ:
            line += f" Their lines cross {crossing_words(gap.crossing, column)}."
        yield line
    if pairs := len(growth.error.gaps):
        yield f"A difference is clear where p is under {(1 - CLEAR_LEVEL) / pairs:.2g}."


def _size_lines(growth: Growth, name: Name) -> Iterator[str]:
    exponents = {exponent.family: exponent for exponent in growth.size.families}
    for family, curves in growth.isoflop.items():
        peaks = []
        for curve in curves:
            size = format_count(curve.best_params) if curve.status == PEAK else NO_PEAK
            peaks.append(f"{size} at {written(_two_digits(curve.train_flops), 'train_flops')}")
        exponent = with_interval(exponents[family]) if family in exponents else "none, without a peak at three budgets"
        yield f"{name(family)}: {exponent}. Best parameters: {'; '.join(peaks)}."
    for gap in growth.size.gaps:
        yield _gap_line(gap, name)


def growth_sections(comparison: ComparisonResult, name: Name) -> dict[str, list[str]]:
    """Return lines under headings, or nothing if there are too few budgets."""
    growth = comparison.growth
    if growth is None:
        return {}
    column = ALL_COSTS[comparison.cost]
    start, stop = growth.measured_range
    against = f"{_COST_WORDS[comparison.cost]}, from {written(start, column)} to {with_unit(stop, column)}"
    sections = {
        f"The exponent of the error against {against}": list(_error_lines(growth, column, name)),
        "The exponent of the best size against compute": list(_size_lines(growth, name)),
    }
    write = "{:.1%}".format if comparison.in_points else "{:.4g}".format
    for family, prediction in growth.predictions.items():
        heading = f"Extrapolated to {with_unit(prediction.x, column)}"  # type: ignore[arg-type]
        line = f"{name(family)}: {write(prediction.y)} ({write(prediction.low)} to {write(prediction.high)})"
        sections.setdefault(heading, []).append(line)
    return sections
