"""Sentences on what a search has left open."""

import math
from collections.abc import Iterator

from scipy.special import expit

from scaling.errors import listed
from scaling.families import family_name
from scaling.search.affordable import least_spends, trainable
from scaling.search.confirm import Look, Picks
from scaling.search.explore import Explorer
from scaling.search.question import History, Question, Target
from scaling.study.units import format_count, format_flops

_FEW = 10


def as_spend(amount: float, unit: str) -> str:
    """Write a spend or a budget as it is typed, rounded up."""
    if unit == "flops":
        digit = 10 ** (math.floor(math.log10(amount)) - 1)
        return f"{format_flops(math.ceil(amount / digit) * digit)} flops"
    name, size = next((pair for pair in (("hours", 3600), ("minutes", 60)) if amount > 3 * pair[1]), ("seconds", 1))
    return f"{math.ceil(amount / size)} {name}"


def obstacle(look: Look, question: Question, history: History, spend: float, unit: str) -> str:
    """Say what keeps an answer undecided or extrapolated, and about what more would cost."""
    comparison, spent = look.comparison, history.spent()
    if comparison.extrapolated:
        needs = least_spends(question, history.tested())
        least = min(need for reach, need in needs.items() if reach >= look.goal.budget)
        return f'To measure it, give --spend "{as_spend(1.1 * least + spent, unit)}" or more.'
    if look.is_decided:
        return ""
    if not (margin := comparison.margin) or margin.seed_error is None or margin.test_error is None:
        return "Too few of the final runs finished. `scaling status` says why."
    errors = {
        "the luck of the seeds": margin.seed_error,
        f"the {comparison.test_images or 0:,} test images": margin.test_error,
        "settings that the search has not tried": look.room,
    }
    ranked = sorted(errors, key=lambda cause: -errors[cause])
    causes = listed((f"{cause} ({100 * errors[cause]:.1f} points)" for cause in ranked), "and")
    accept = f", or accept the leader with --tolerance {math.ceil(1000 * (comparison.max_regret or 0)) / 10:g}"
    if look.stop == "test set":
        images = look.test_images_needed()
        more = (
            f"It would take about {format_count(float(f'{images:.2g}'))} test images" if images else "Add test images"
        )
        return f"In the way are {causes}. More runs would hardly help. {more}{accept}."
    seeds = (min(look.seeds_needed() or 4, 10) - 1) * sum(trial.price() for trial in look.contenders)
    total = as_spend(max(spend, spent) + seeds + history.spent("search"), unit)
    outlook = (
        "should decide it if the lead holds"
        if (look.seeds_needed() or 99) <= 10
        else "would narrow it, but may not decide it"
    )
    return f'In the way are {causes}. About --spend "{total}" {outlook}. Give that{accept}.'


def edges(explorer: Explorer, look: Look, target: Target, picks: Picks) -> Iterator[str]:
    """Warn where a family that did not win may have a better setting beyond those tried."""
    for family in (family for family in explorer.question.families if family != look.comparison.winner):
        name, shapes = family_name(family), trainable(explorer.question, family, target.budget)
        if beyond := explorer.outlook(family, target, True).beyond_edges(explorer.tried(family)):
            yield f"{name} may do better with {listed(list(beyond)[:3])}. A larger --spend looks further."
        elif len(shapes) > 1 and picks[family, target].shape.step_flops <= min(shape.step_flops for shape in shapes):
            yield f"{name} is best as the cheapest model that the search has for it. A still smaller one may be better."


def thin(explorer: Explorer) -> list[str]:
    """Warn where so few settings were tried that the forecast cannot know what it has missed."""
    counts = {family: len(explorer.tried(family)) for family in explorer.question.families}
    is_free = len(explorer.question.rates) != 1
    if few := [f"{count} for {family_name(family)}" for family, count in counts.items() if count < _FEW and is_free]:
        return [f"Few settings were tried ({listed(few, 'and')}), so the best may be far better. Raise --spend."]
    return []


def at_less_compute(explorer: Explorer, target: Target, written: str) -> list[str]:
    """Return what the cheap runs say of a smaller budget."""
    families = explorer.question.families
    if not all(trainable(explorer.question, family, target.budget) for family in families):
        return []
    scores = {family: expit(explorer.outlook(family, target).mean.max()) for family in families}
    ranked = ", ".join(f"{family_name(f)} {scores[f]:.0%}" for f in sorted(scores, key=lambda family: -scores[family]))
    return [f"At {written}, the forecast on validation data is {ranked}. Add that --budget to test it."]
