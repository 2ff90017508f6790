"""Comparisons and fits in plain words."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from scaling.errors import listed
from scaling.families import family_name
from scaling.printing import one_line
from scaling.stats.comparison import Comparison, Standing
from scaling.stats.decision import (
    INCOMPLETE,
    NO_INTERVAL,
    NOT_TUNED,
    NOTHING_LEARNT,
    TOO_CLOSE,
    WINNER,
    WINNER_LEVEL,
    WITHIN_TOLERANCE,
)
from scaling.stats.fit_results import Fit
from scaling.stats.growth_words import growth_sections
from scaling.stats.isoflop import PEAK
from scaling.stats.pairs import NO_CROSSING, Crossover, Multiplier
from scaling.study.units import format_count
from scaling.tables.columns import ALL_COSTS, INFERENCE_COSTS, UNITS, with_unit, written

_NEEDS = {"flops": "compute", "seconds": "time", "images": "images seen", "params": "parameters"}
_NEEDS |= {"inference_flops": "FLOPs in use", "latency": "latency"}
_BRIEF_WARNINGS, _ABOUT_THE_SAME = 3, 2.5


def _interval(low: float | None, high: float | None, write: Callable[[float], str]) -> str:
    return "" if low is None or high is None else f" ({write(low)} to {write(high)})"


def score_format(comparison: Comparison) -> Callable[[float], str]:
    return "{:.1%}".format if comparison.in_points else "{:.4g}".format


def _gap_format(comparison: Comparison) -> Callable[[float], str]:
    # A gap of 0.04 points is not "0.0".
    return (lambda gap: f"{100 * gap:.{1 + (0 < abs(gap) < 5e-4)}f}") if comparison.in_points else "{:.3g}".format


def _gap(gap: float, comparison: Comparison) -> str:
    return _gap_format(comparison)(gap) + " points" * comparison.in_points


def _name(family: object, comparison: Comparison) -> str:
    return family_name(str(family)) if comparison.by in ("family", "model") else f"{comparison.by}={family}"


def _names(families: Iterable[str], comparison: Comparison) -> str:
    return listed((_name(family, comparison) for family in families), "and")


def verdict(comparison: Comparison, with_model: bool = True) -> str:
    """Say in one sentence who wins, and by how much."""
    leader, margin = comparison.ranking[0], comparison.margin
    if comparison.verdict == NOTHING_LEARNT:
        return "There is no leader: no model is clearly better than one that ignores the images."
    name = "Extrapolated: " * comparison.extrapolated + _name(leader.family, comparison)
    missing = f"{_names(comparison.unscored, comparison)} {'has' if len(comparison.unscored) == 1 else 'have'} no score"
    if margin is None:
        return f"{name} has nothing to be compared with{f': {missing}' if comparison.unscored else ''}."
    model = f" with {leader.model}" * (with_model and leader.model.lower().partition("/")[0] != leader.family.lower())
    lead = (
        f"{model}, {_gap(margin.value, comparison)}{_interval(margin.low, margin.high, _gap_format(comparison))} "
        f"ahead of {_name(comparison.ranking[1].family, comparison)}"
    )
    return {
        WINNER: f"{name} wins{lead}.",
        WITHIN_TOLERANCE: f"{name} is within tolerance of the best{lead}.",
        TOO_CLOSE: f"{name} leads{lead}, but it is too close to call.",
        NOT_TUNED: f"{name} leads{lead}, but a rival that is not tuned may yet gain that much.",
        INCOMPLETE: f"{name} leads{lead}, but nobody wins while {missing}.",
        NO_INTERVAL: f"{name} leads{lead}. Without repeated seeds there is no interval, so no winner is called.",
    }[comparison.verdict]


def decision_lines(comparison: Comparison) -> list[str]:
    if comparison.verdict == WINNER:
        return []
    parts = [f"Ruled out: {_names(comparison.ruled_out, comparison)}."] * bool(comparison.ruled_out)
    if comparison.max_regret is not None:
        leader = _name(comparison.ranking[0].family, comparison)
        allowed = (
            "" if comparison.tolerance is None else f", against a tolerance of {_gap(comparison.tolerance, comparison)}"
        )
        parts.append(f"Taking {leader} loses at most {_gap(comparison.max_regret, comparison)}{allowed}.")
    return [" ".join(parts)] if parts else []


def _pairing(comparison: Comparison) -> list[str]:
    if comparison.margin and comparison.margin.paired_seeds:
        return [f"The lead is taken seed by seed, over {comparison.margin.paired_seeds} pairs of runs."]
    return []


def lead_among(comparison: Comparison, family: str, over: str) -> str:
    """Say how far one family is ahead of another, whoever else is ranked."""
    margin = comparison.margins[family][over]
    interval = _interval(margin.low, margin.high, _gap_format(comparison))
    return (
        f"{_name(family, comparison)} is {_gap(margin.value, comparison)}{interval} ahead of {_name(over, comparison)}"
    )


def _standing(standing: Standing, comparison: Comparison) -> str:
    write = score_format(comparison)
    parts = [standing.model] * (standing.model.lower() != standing.family.lower())
    parts += [with_unit(standing.model_cost, ALL_COSTS[comparison.cost])] if comparison.cost in INFERENCE_COSTS else []
    parts += [f"lr {standing.lr:.3g}"] if standing.lr else []
    parts += [f"{standing.seeds} seeds"] * (standing.seeds > 1)
    parts += [f"{standing.diverged_seeds} more diverged"] * bool(standing.diverged_seeds)
    if standing.basis != "measured":
        cost = with_unit(standing.model_cost, ALL_COSTS[comparison.cost])
        best = ", ".join([f"{write(standing.model_value)} at {cost}", *parts])
        parts = [f"{standing.basis}; the best within the budget has {best}"]
    elif write(standing.model_value) != write(standing.value):
        parts.append(f"{write(standing.model_value)} before allowing for luck")
    score = write(standing.value) + _interval(standing.low, standing.high, write)
    return ", ".join([f"{_name(standing.family, comparison)}: {score}", *parts])


def _multiplier(found: Multiplier, comparison: Comparison) -> str:
    family, reference = _name(found.family, comparison), _name(found.reference, comparison)
    if found.score_range is None:
        return f"{family} against {reference}: {found.status}."
    need, (worst, best) = _NEEDS[comparison.cost], map(score_format(comparison), found.score_range)
    ends = "" if found.low is None or found.high is None else f"{found.low:.1f} to {found.high:.1f}"
    if found.status == TOO_CLOSE:
        close = found.high is not None and found.high <= _ABOUT_THE_SAME
        finding = f"need about the same {need}" if close else f"cannot be told apart in the {need} they need"
        return f"{family} and {reference} {finding} ({found.value:.1f}x; {ends or 'no upper bound'})."
    return (
        f"{family} needs {found.value:.1f}x{f' ({ends})' * bool(ends)} the {need} of {reference}. "
        f"From {worst} to {best}, the ratio lies between {found.smallest:.1f}x and {found.largest:.1f}x."
    )


def _crossover(found: Crossover, comparison: Comparison) -> str:
    pair, after = _names(found.families, comparison), _name(found.after, comparison)
    if found.measured_range is None:
        axis = "latency" if found.axis == "latency_seconds" else UNITS[found.axis]
        return f"{pair}: {NO_CROSSING}, as they share no range of {axis}."
    write = partial(written, column=found.axis)
    span = f"{write(found.measured_range[0])} to {with_unit(found.measured_range[1], found.axis)}"
    if found.status == NO_CROSSING:
        unsure = any(standing.low is None for standing in comparison.ranking if standing.family in found.families)
        return f"{pair}: {NO_CROSSING}, {span}. {after} leads{', with no interval' * unsure}."
    if found.value is None:
        return f"{pair}: {TOO_CLOSE} from {span}."
    place, interval = with_unit(found.value, found.axis), _interval(found.low, found.high, write)
    if found.status == TOO_CLOSE:
        return f"{pair} may cross near {place}{interval}, but it is {TOO_CLOSE}."
    return f"{after} overtakes {_name(found.before, comparison)} at {place}{interval or ', with no interval'}."


def _method(comparison: Comparison) -> list[str]:
    if all(standing.low is None for standing in comparison.ranking):
        return ["Intervals need runs that are repeated with other seeds."]
    images = comparison.test_images
    over = f"over seeds and the {images:,} test images" if images else "over seeds, on this one test set"
    if comparison.cross_validated_images:
        over = f"over {comparison.cross_validated_images:,} cross-validated images and the {images:,} test images"
    elif comparison.test_groups:
        over = f"over seeds and the test split's {comparison.test_groups:,} groups of related images"
    return [
        f"Brackets are {comparison.level:.0%} intervals {over}. They allow for the luck of the chosen settings.",
        f"Who wins, who is ruled out and what the leader can lose are one-sided, at {(1 + WINNER_LEVEL) / 2:.0%}.",
    ]


def comparison_sections(comparison: Comparison, details: bool = True) -> dict[str, list[str]]:
    """Return the answer as lines under headings. Without `details`, that is the ranking and the first warnings."""
    scope = comparison.scope
    warnings = [str(caution) for caution in comparison.cautions if details or caution.kind != "shorter crossings"]
    on = f" on {scope['data']}" if "data" in scope else ""
    on += f", up to {with_unit(scope['subset_size'], 'subset_size')}" if "subset_size" in scope else ""
    on += {"published": ", published numbers", "synthetic": ", synthetic data"}.get(scope.get("origin", ""), "")
    budget = with_unit(comparison.budget, ALL_COSTS[comparison.cost]) if comparison.cost in ALL_COSTS else "any cost"
    budget = "most " * (comparison.cost in INFERENCE_COSTS) + budget
    sections = {
        f"At {budget} ({comparison.metric}{on})": [
            verdict(comparison),
            *decision_lines(comparison),
            *_pairing(comparison),
            *(f"{place}. {_standing(standing, comparison)}" for place, standing in enumerate(comparison.ranking, 1)),
        ],
        "To match each other": [_multiplier(found, comparison) for found in comparison.multipliers] * details,
        "Crossings": [_crossover(found, comparison) for found in comparison.crossovers] * details,
        **(growth_sections(comparison, partial(_name, comparison=comparison)) if details else {}),
        "Warnings": warnings if details else warnings[:_BRIEF_WARNINGS],
        "The table was read as": [comparison.reading],
        "Method": _method(comparison) * details,
    }
    hidden = len(warnings) - _BRIEF_WARNINGS
    more = f"{hidden} more warning{'s' * (hidden > 1)}, " * (hidden > 0)
    last = (
        {} if details else {f"Add --details for {more}multipliers, crossings, exponents and the method.": list[str]()}
    )
    return {one_line(heading): list(map(one_line, lines)) for heading, lines in sections.items() if lines} | last


def _outside(extrapolated: bool) -> str:
    return ", extrapolated" if extrapolated else ""


def fit_lines(fit: Fit) -> list[str]:
    """Return a fit's form, its parameters, its back-test, its answers and what it left out."""
    if fit.problem:
        return [f"No fit: {fit.problem}"]
    four = "{:.4g}".format
    lines = [f"{fit.form}: {fit.formula}, from {fit.points} points"]
    quoted, predicting = (
        ", ".join(f"{name} = {value:.4g}" for name, value in params.items())
        for params in (fit.params, fit.prediction_params)
    )
    if fit.alpha_interval:
        quoted += _interval(*fit.alpha_interval, "{:.3g}".format)
    lines.append(quoted or "An exponent needs a peak at three budgets.")
    if not all(math.isclose(fit.params[name], own, rel_tol=2e-3) for name, own in fit.prediction_params.items()):
        how = "favours the largest runs" if fit.form == "joint" else "allows for the points' scatter and bend"
        lines.append(f"Quote those. Predictions come from a fit that {how}: {predicting}")
    if fit.backtest:
        held_out = "largest point" if fit.backtest.points == 1 else f"{fit.backtest.points} largest points"
        lines.append(f"Fitted without its {held_out}, it is off there by {fit.backtest.error:.1%} of the error.")
    elif not fit.isoflop:
        lines.append("Too few points to test it on its own largest ones.")
    for curve in fit.isoflop:
        budget, size = with_unit(curve.train_flops, "train_flops"), f"{format_count(curve.best_params)} parameters"
        if curve.status == PEAK:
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
            f"{format_count(best.images_seen)} {optimal.data_unit} give {best.y:.4g}{_outside(best.extrapolated)}"
            for best in optimal.budgets
        ]
        if optimal.assumption:
            lines.append(optimal.assumption)
    if any(guess.low is not None for guess in fit.predictions) or any(need.low for need in fit.requirements):
        lines.append(f"Brackets are {fit.level:.0%} intervals for a new point.")
    lines += [f"Read as: {fit.reading}."] * bool(fit.reading)
    return [*lines, *fit.left_out, *(["Nothing was left out."] * all("Left out" not in note for note in fit.left_out))]
