"""Where a search's spend went, and what became of each family."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from scaling.families import family_name
from scaling.laws.comparison import Comparison
from scaling.search.answer import Finding
from scaling.search.question import History, Trial

# A family with less than this share of the best-served one's search was cut back.
_CUT_BACK = 0.7


def _fate(family: str, comparison: Comparison) -> str:
    if family in comparison.unscored:
        return f"has no score, since {comparison.unscored[family]}"
    leader, own = comparison.ranking[0], next(each for each in comparison.ranking if each.family == family)
    if own is leader:
        return "won" if comparison.winner else f"leads ({comparison.verdict})"
    behind = f"{100 * (leader.value - own.value):.1f} points behind {family_name(leader.family)}"
    return (
        f"was dropped, as {own.seeds} fresh seeds put it clearly behind ({behind})"
        if family in comparison.ruled_out
        else f"is still in the running, {behind}"
    )


def spending(paid: Sequence[Sequence[Trial]], history: History, findings: Sequence[Finding]) -> list[dict[str, Any]]:
    """Return a row for each family. `paid` has, for each round, the runs that the study did not have already."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    trained: dict[Any, int] = {}
    for each, trials in zip(history.rounds, paid, strict=True):
        kind = "search" if each.kind == "search" else "seed"
        for family in dict.fromkeys(trial.family for trial in each.trials):
            runs = [trial for trial in trials if trial.family == family]
            counts[family].update({f"{kind}_runs": len(runs), f"{kind}_flops": history.flops_of(runs, trained)})
    rows, most = [], max(own["search_flops"] for own in counts.values())
    for family, own in counts.items():
        fates = [f"at {each.place} it {_fate(family, each.comparison)}" for each in reversed(findings)]
        outcome = f"It {_fate(family, findings[0].comparison)}." if len(fates) == 1 else f"A{'; '.join(fates)[1:]}."
        is_behind = all(each.comparison.ranking[0].family != family for each in findings)
        if is_behind and own["search_flops"] < _CUT_BACK * most:
            outcome += f" Its search had {own['search_flops'] / most:.0%} of the FLOPs of the largest."
        columns = {f"{kind}_{what}": own[f"{kind}_{what}"] for kind in ("search", "seed") for what in ("runs", "flops")}
        rows.append({"family": family, **columns, "outcome": outcome})
    return rows
