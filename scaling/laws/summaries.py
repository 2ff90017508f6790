"""Comparisons and fits in plain words."""

from collections.abc import Callable

from scaling.laws.compare import WINNER_LEVEL, Comparison, Standing
from scaling.laws.fit import Fit
from scaling.laws.pairs import NO_CROSSING, NO_INTERVAL, TOO_CLOSE, Crossover, Multiplier
from scaling.study.families import family_name
from scaling.study.units import format_count, format_flops
from scaling.tables.columns import COSTS, UNITS, metric_kind, with_unit

_NEEDS = {"flops": "compute", "seconds": "time", "images": "images seen"}


def _interval(low: float | None, high: float | None, write: Callable[[float], str]) -> str:
    return "" if low is None or high is None else f" ({write(low)} to {write(high)})"


def score_format(metric: str) -> Callable[[float], str]:
    return "{:.1%}".format if metric_kind(metric) == "accuracy" else "{:.4g}".format


def verdict(comparison: Comparison) -> str:
    """Say in one sentence who wins, and by how much."""
    leader, margin = comparison.ranking[0], comparison.margin
    name, marked = family_name(leader.family), "Extrapolated: " if comparison.extrapolated else ""
    if margin is None:
        return f"{marked}{name} is the only family with a run within this budget."
    in_points = metric_kind(comparison.metric) == "accuracy"
    write: Callable[[float], str] = (lambda gap: f"{100 * gap:.1f}") if in_points else "{:.3g}".format
    lead = (
        f"{write(margin.value)}{' points' if in_points else ''}{_interval(margin.low, margin.high, write)} "
        f"ahead of {family_name(comparison.ranking[1].family)}"
    )
    if comparison.verdict == "winner":
        return f"{marked}{name} wins with {leader.model}, {lead}."
    if comparison.verdict == TOO_CLOSE:
        why = f": a winner must beat all others at {WINNER_LEVEL:.0%}" if (margin.low or 0) > 0 else ""
        return f"{marked}{name} leads with {leader.model}, {lead}, but it is too close to call{why}."
    return f"{marked}{name} leads with {leader.model}, {lead}. There is no interval, so no winner is called."


def _standing(standing: Standing, comparison: Comparison) -> str:
    write = score_format(comparison.metric)
    how = standing.model + (f", lr {standing.lr:.3g}" if standing.lr else "")
    how += f", {standing.seeds} seeds" if standing.seeds > 1 else ""
    if standing.basis != "measured":
        cost = with_unit(standing.model_cost, COSTS[comparison.cost])
        how = f"{standing.basis}; the best within the budget is {how}: {write(standing.model_value)} at {cost}"
    score = write(standing.value) + _interval(standing.low, standing.high, write)
    return f"{family_name(standing.family)}: {score}, {how}"


def _multiplier(found: Multiplier, comparison: Comparison) -> str:
    family, reference = family_name(found.family), family_name(found.reference)
    if found.score_range is None:
        return f"{family} against {reference}: {found.status}."
    worst, best = map(score_format(comparison.metric), found.score_range)
    return (
        f"{family} needs {found.value:.1f}x{_interval(found.low, found.high, '{:.1f}x'.format)} the "
        f"{_NEEDS[comparison.cost]} of {reference}{', too close to call' if found.status == TOO_CLOSE else ''}. "
        f"Between {worst} and {best} the ratio runs from {found.smallest:.1f}x to {found.largest:.1f}x."
    )


def _crossover(found: Crossover) -> str:
    pair = " and ".join(map(family_name, found.families))
    if found.measured_range is None:
        return f"{pair}: {NO_CROSSING}, as they share no range of {UNITS[found.axis]}."
    write = format_flops if found.axis == "train_flops" else format_count
    span = f"{write(found.measured_range[0])} to {with_unit(found.measured_range[1], found.axis)}"
    if found.status == NO_CROSSING:
        return f"{pair}: {NO_CROSSING}, {span}. {family_name(str(found.before))} leads."
    if found.value is None:
        return f"{pair}: {TOO_CLOSE} from {span}."
    place = with_unit(found.value, found.axis)
    if found.status in ("crossing", NO_INTERVAL):
        after, before = family_name(str(found.after)), family_name(str(found.before))
        return f"{after} overtakes {before} at {place}{_interval(found.low, found.high, write)}."
    return f"{pair} cross near {place}, but it is {TOO_CLOSE}{_interval(found.low, found.high, write)}."


def comparison_sections(comparison: Comparison) -> dict[str, list[str]]:
    """Return the three answers, and the warnings, as lines under headings."""
    scope = comparison.scope
    on = f" on {scope['data']}" if "data" in scope else ""
    on += f", up to {with_unit(scope['subset_size'], 'subset_size')}" if "subset_size" in scope else ""
    on += {"published": ", published numbers", "synthetic": ", synthetic data"}.get(scope.get("origin", ""), "")
    has_intervals = any(standing.low is not None for standing in comparison.ranking)
    method = (
        f"Brackets are {comparison.level:.0%} intervals over seeds, on this one test set. A winner's lead is clear "
        f"of zero at {WINNER_LEVEL:.0%}. Runs were chosen on {comparison.chosen_on}."
    )
    sections = {
        f"At {with_unit(comparison.budget, COSTS[comparison.cost])} ({comparison.metric}{on})": [
            verdict(comparison),
            *(f"{place}. {_standing(standing, comparison)}" for place, standing in enumerate(comparison.ranking, 1)),
        ],
        "To match each other": [_multiplier(found, comparison) for found in comparison.multipliers],
        "Crossings": [_crossover(found) for found in comparison.crossovers],
        "Warnings": comparison.warnings,
        "Method": [method if has_intervals else "Intervals need runs repeated with other seeds, near the budget."],
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def _outside(extrapolated: bool) -> str:
    return ", extrapolated" if extrapolated else ""


def fit_lines(fit: Fit) -> list[str]:
    """Return a fit's form, its parameters, its back-test, its answers and what it left out."""
    if fit.problem:
        return [f"No fit: {fit.problem}"]
    four = "{:.4g}".format
    lines = [f"{fit.form}: {fit.formula}, from {fit.points} points"]
    lines.append(", ".join(f"{name} = {value:.4g}" for name, value in fit.params.items()) or "Too few for a law.")
    if fit.backtest:
        held_out = "largest point" if fit.backtest.points == 1 else f"{fit.backtest.points} largest points"
        lines.append(f"Fitted without its {held_out}, it is off there by {fit.backtest.error:.1%} of the error.")
    elif not fit.isoflop:
        lines.append("Too few points to test it on its own largest ones.")
    for curve in fit.isoflop:
        budget, size = with_unit(curve.train_flops, "train_flops"), f"{format_count(curve.best_params)} parameters"
        if curve.status == "inside":
            best, basis = f"a parabola through {curve.sizes} sizes peaks at {size}", "fitted, not measured"
        else:
            best, basis = f"the best of {curve.sizes} sizes is {size}", curve.status
        lines.append(f"At {budget}, {best}, with {curve.best_value:.4g} ({basis}).")
    for guess in fit.predictions:
        x = ", ".join(map(four, guess.x if isinstance(guess.x, list) else [guess.x]))
        interval = _interval(guess.low, guess.high, four) or " (too few points for an interval)"
        lines.append(f"At {x}: {guess.y:.4g}{interval}{_outside(guess.extrapolated)}")
    for need in fit.requirements:
        if need.x is None:
            lines.append(f"{need.y:g} is never reached: it lies beyond the law's floor.")
            continue
        open_end = " (perhaps never)" if need.low and not need.high else " (no interval)"
        interval = _interval(need.low, need.high, four) or open_end
        lines.append(f"{need.y:g} needs {need.x:.4g}{interval}{_outside(need.extrapolated)}")
    if optimal := fit.compute_optimal:
        lines.append(f"Compute-optimal size: {optimal.coefficient:.4g} * FLOPs^{optimal.exponent:.3f} parameters")
        lines += [
            f"At {with_unit(best.train_flops, 'train_flops')}: {format_count(best.params)} parameters on "
            f"{with_unit(best.images_seen, 'images_seen')} give {best.y:.4g}{_outside(best.extrapolated)}"
            for best in optimal.budgets
        ]
    if any(guess.low is not None for guess in fit.predictions) or any(need.low for need in fit.requirements):
        lines.append(f"Brackets are {fit.level:.0%} intervals for a new point.")
    return [*lines, *fit.left_out, *(["Nothing was left out."] * all("Left out" not in note for note in fit.left_out))]
