"""How the families scale, in plain words."""

from collections.abc import Callable, Iterator

from scaling.stats.comparison import Comparison
from scaling.stats.decision import WINNER_LEVEL
from scaling.stats.exponents import CROSSING_REACH, Exponent, ExponentGap, LawCrossing
from scaling.stats.growth import Growth
from scaling.stats.isoflop import NO_PEAK, PEAK
from scaling.study.units import format_count
from scaling.tables.columns import ALL_COSTS, with_unit, written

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


def crossing_words(crossing: LawCrossing | None, column: str) -> str:
    if not crossing:
        return f"not within {CROSSING_REACH:,} times the range of the runs"
    low, high = (written(float(f"{end:.2g}"), column) if end else "open" for end in (crossing.low, crossing.high))
    place = f"at {with_unit(float(f'{crossing.cost:.2g}'), column)} ({low} to {high})"
    return f"{place}, extrapolated" if crossing.extrapolated else place


def _gap(gap: ExponentGap, name: Name) -> str:
    if gap.differ:
        return f"{name(gap.family)}'s is steeper than {name(gap.reference)}'s, by {with_interval(gap)}, {p_words(gap)}."
    return (
        f"{name(gap.family)}'s is not clearly steeper than {name(gap.reference)}'s: by {with_interval(gap)}, "
        f"{p_words(gap)}."
    )


def _about_errors(growth: Growth, comparison: Comparison, name: Name) -> Iterator[str]:
    for exponent in growth.error.families:
        yield f"{name(exponent.family)}: {with_interval(exponent)}, over {exponent.budgets} budgets"
    for gap in growth.error.gaps:
        crossing = f" Their lines cross {crossing_words(gap.crossing, ALL_COSTS[comparison.cost])}."
        yield _gap(gap, name) + (crossing if gap.differ else "")
    if pairs := len(growth.error.gaps):
        yield f"A difference is clear where p is under {(1 - WINNER_LEVEL) / pairs:.2g}."


def _about_sizes(growth: Growth, name: Name) -> Iterator[str]:
    exponents = {exponent.family: exponent for exponent in growth.size.families}
    for family, curves in growth.isoflop.items():
        sizes = "; ".join(
            f"{format_count(curve.best_params) if curve.status == PEAK else NO_PEAK} at "
            f"{written(float(f'{curve.train_flops:.2g}'), 'train_flops')}"
            for curve in curves
        )
        exponent = with_interval(exponents[family]) if family in exponents else "none, without a peak at three budgets"
        yield f"{name(family)}: {exponent}. Best parameters: {sizes}."
    yield from (_gap(gap, name) for gap in growth.size.gaps)


def growth_sections(comparison: Comparison, name: Name) -> dict[str, list[str]]:
    """Return lines under headings, or nothing if there are too few budgets."""
    if not (growth := comparison.growth):
        return {}
    column = ALL_COSTS[comparison.cost]
    start, stop = growth.measured_range
    span = f"{written(start, column)} to {with_unit(stop, column)}"
    sections = {
        f"The exponent of the error against {_COST_WORDS[comparison.cost]}, from {span}": list(
            _about_errors(growth, comparison, name)
        ),
        "The exponent of the best size against compute": list(_about_sizes(growth, name)),
    }
    write = "{:.1%}".format if comparison.in_points else "{:.4g}".format
    for family, guess in growth.predictions.items():
        heading = f"Extrapolated to {with_unit(guess.x, column)}"  # type: ignore[arg-type]
        sections.setdefault(heading, []).append(
            f"{name(family)}: {write(guess.y)} ({write(guess.low)} to {write(guess.high)})"
        )
    return sections
