"""From a finished search to its answer, and the answer's files."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from scaling.asking.answer import Answer, Finding, Pick
from scaling.asking.question import as_typed
from scaling.asking.seeds import Verdict
from scaling.asking.setup import Setup
from scaling.asking.tuning import Tuning
from scaling.families import family_name
from scaling.laws.caution import Caution
from scaling.laws.cautions import from_notes
from scaling.laws.comparison import Comparison
from scaling.laws.decision import NOTHING_LEARNT
from scaling.laws.estimate import known
from scaling.optimize.sweep_text import sweep_text
from scaling.study.answers import ANSWER, ANSWER_SWEEP
from scaling.study.files import replacing, write_json
from scaling.study.folder import Study
from scaling.study.journal import Place, Trial
from scaling.study.ledger import damage_notes, read_ledger
from scaling.study.run import SEARCH_LABEL
from scaling.study.units import format_bytes
from scaling.tables.columns import COSTS
from scaling.tables.table import Table

_MAIN_KEYS = ("model", "width", "depth", "image_size", "patch_size", "stem_stride", "freeze", "optimizer", "lr")
_MOSTLY_LOADING, _MUCH_DISK_BYTES = 0.6, 1e9


def _pick(setup: Setup, tuning: Tuning, verdict: Verdict) -> Pick:
    goal = verdict.goal
    pick = tuning.pick(goal)
    recipe = tuning.recipe(goal)
    sign = setup.score.sign
    settings = setup.runs.keys(setup.search.seeds_of(pick)[0])
    del settings["seed"]
    changed = [key for key, value in pick.settings.items() if value != recipe.settings.get(key)]
    shown = dict.fromkeys([*_MAIN_KEYS, tuning.entrant.size_key or "", *setup.question.listed, *changed])
    why_not_tuned = tuning.why_not_tuned(goal)
    return Pick(
        settings=settings,
        brief={key: settings[key] for key in shown if key in settings and settings[key] != tuning.entrant.name},
        tuned=not why_not_tuned,
        why_not_tuned=why_not_tuned,
        remaining_gain=known(verdict.searched.remaining_gain.get(pick.family, 0)),
        validation=known(sign * pick.score),
        recipe_validation=known(sign * recipe.score),
        neighbours=[
            {"key": each.key, "value": trial.settings[each.key], "validation": known(sign * trial.score)}
            | {"run_id": trial.run_id}
            for each in tuning.neighbours(goal)
            if each.is_measured and (trial := each.trial)
        ],
    )


def _about_tuning(setup: Setup, tuning: Tuning, goal: Place) -> Iterator[Caution]:
    family = tuning.entrant.name
    if reason := tuning.why_not_tuned(goal):
        yield Caution("untuned", {"reason": reason}, family)
        return
    for neighbour in tuning.neighbours(goal):
        if not neighbour.trial and neighbour.key not in setup.question.listed:
            side = "highest" if neighbour.side == "higher" else "lowest"
            value = tuning.pick(goal).settings[neighbour.key]
            yield Caution("end of space", {"setting": neighbour.key, "value": value, "side": side}, family)


def _obstacle(setup: Setup, verdict: Verdict) -> str:
    """Say what keeps an answer undecided, and what would help."""
    comparison = verdict.comparison
    question = setup.question
    if verdict.is_decided:
        return ""
    if comparison.verdict == NOTHING_LEARNT:
        return "Raise --budget, or check the labels with `scaling data check`."
    # Enough to tune, by the plan of a spend of that size.
    tested = setup.runs.price(verdict.trials) * len(setup.entrants) / len(verdict.trials) * len(setup.search.goals)
    more = f'--spend "{as_typed(max(2 * question.spend, 16 * tested), question.spend_unit)}"'
    if not (errors := verdict.errors):
        return f"There are too few seeds for an interval. {more} goes on."
    units = setup.score.units_a_point
    digits = 1 if comparison.in_points else 3
    causes = ", ".join(f"{cause} {error / units:.{digits}f}" for cause, error in errors.items())
    words = f"Uncertainty: {causes}{' points' if comparison.in_points else ''}."
    if verdict.stop == "test set":
        words += " The held-out images are too few to separate these families, and more training will not help."
    else:
        words += f" {more} goes on {'tuning' if verdict.searched.remaining_gain else 'with more seeds'}."
    if comparison.max_regret is not None:
        enough = math.ceil(comparison.max_regret / units * 10**digits) / 10**digits
        words += f" --tolerance {enough:g} accepts the leader."
    return words


def _with_crossings(setup: Setup, verdict: Verdict, verdicts: Sequence[Verdict]) -> Comparison:
    """Add what the other budgets and subsets say."""
    comparison = verdict.comparison
    for axis, same in (("subset_size", "budget"), (COSTS[setup.question.budget_unit], "subset")):
        line = [other for other in verdicts if getattr(other.goal, same) == getattr(verdict.goal, same)]
        if len(line) > 1 and not comparison.unscored:
            whole = setup.judge([trial for other in line for trial in other.trials], verdict.goal, None)
            crossovers = [each for each in comparison.crossovers if each.axis != axis]
            crossovers += [each for each in whole.crossovers if each.axis == axis]
            multipliers = whole.multipliers if same == "subset" else comparison.multipliers
            comparison = replace(comparison, crossovers=crossovers, multipliers=multipliers)
    return comparison


def _finding(setup: Setup, tunings: Sequence[Tuning], verdict: Verdict, verdicts: Sequence[Verdict]) -> Finding:
    comparison = _with_crossings(setup, verdict, verdicts)
    about_tuning = [caution for tuning in tunings for caution in _about_tuning(setup, tuning, verdict.goal)]
    leaders = (trial for trial in verdict.trials if trial.run_id in comparison.ranking[0].run_ids)
    return Finding(
        comparison=replace(comparison, cautions=[*comparison.cautions, *about_tuning]),
        subset=verdict.goal.subset,
        picks={tuning.entrant.name: _pick(setup, tuning, verdict) for tuning in tunings},
        model=str(setup.out / "runs" / max(leaders, key=lambda trial: trial.score).run_id),
        stopped=verdict.stop,
        obstacle=_obstacle(setup, verdict),
    )


def _cautions(setup: Setup, findings: Sequence[Finding], tested: Table) -> Iterator[Caution]:
    yield from from_notes(damage_notes(setup.out, read_ledger(Study(setup.out))))
    yield from setup.cautions
    for finding in findings:
        place = finding.comparison.budget, finding.subset
        yield from (replace(caution, place=place) for caution in finding.comparison.cautions)
    for family, count in Counter(trial.family for trial in setup.journal.trials if trial.failed).items():
        yield Caution("failed runs", {"count": count}, family)
    waiting = float(tested.rows["data_wait_share"].median())
    if setup.question.is_timed and setup.runs.source.encoded and waiting > _MOSTLY_LOADING:
        yield Caution("slow loading", {"share": waiting})


def _fate(setup: Setup, family: str, finding: Finding) -> str:
    comparison = finding.comparison
    if family in comparison.unscored:
        return f"has no score, since {comparison.unscored[family]}"
    if not finding.has_leader:
        return "learnt nothing"
    leader = comparison.ranking[0]
    if leader.family == family:
        return "won" if comparison.winner else f"leads ({comparison.verdict})"
    value = next(standing.value for standing in comparison.ranking if standing.family == family)
    behind = f"{setup.score.write_gap(abs(leader.value - value))} behind {family_name(leader.family)}"
    return f"is ruled out, {behind}" if family in comparison.ruled_out else f"is not ruled out, {behind}"


def _spending(setup: Setup, family: str, findings: Sequence[Finding]) -> dict[str, Any]:
    row: dict[str, Any] = {"family": family}
    paid = [trial for trial in setup.journal.trials if trial.family == family and not trial.had]
    for kind, is_fresh in (("search", False), ("seed", True)):
        flops = [trial.flops for trial in paid if trial.is_fresh == is_fresh]
        row |= {f"{kind}_runs": len(flops), f"{kind}_flops": sum(flops)}
    if len(findings) == 1:
        return row | {"outcome": f"It {_fate(setup, family, findings[0])}."}
    fates = (f"At {finding.place} it {_fate(setup, family, finding)}." for finding in reversed(findings))
    return row | {"outcome": " ".join(fates)}


def _about_disk(setup: Setup) -> list[str]:
    files = (path for pattern in ("runs/*/*.safetensors", "trunks/*/*.ckpt") for path in setup.out.glob(pattern))
    size = sum(path.stat().st_size for path in files)
    return (
        [f"Weights and checkpoints take {format_bytes(size)}: see `scaling clean`."] if size > _MUCH_DISK_BYTES else []
    )


def _write(setup: Setup, answer: Answer, tested: Sequence[Trial]) -> None:
    header = [
        "The runs behind the answer of `scaling ask`. `scaling run` trains them, and `scaling compare` ranks them."
    ]
    text = sweep_text(SEARCH_LABEL, header, list(map(setup.runs.keys, tested)))
    record = answer.to_dict() | {"answered_at": time.time()}
    # The study's copies are of the latest question, and each question keeps its own.
    for folder in (setup.folder, setup.out):
        write_json(folder / ANSWER, record)
        with replacing(folder / ANSWER_SWEEP) as partial:
            partial.write_text(text, encoding="utf-8")


@threadpool_limits.wrap(1)
def conclude(setup: Setup, trained_now: int) -> Answer:
    """Return the answer, having written its record, its sweep and its report."""
    from scaling.asking.page import write_answer_page

    search = setup.search
    source = setup.runs.source
    tunings = search.tunings()
    verdicts = [search.verdict(tunings, goal) for goal in search.goals]
    findings = [_finding(setup, tunings, verdict, verdicts) for verdict in verdicts]
    tested = [trial for verdict in verdicts for trial in verdict.trials]
    tested_table = setup.table(tested)
    families = [_spending(setup, entrant.name, findings) for entrant in setup.entrants]
    answer = Answer(
        data=f"{source.name} (synthetic)" if source.synthetic else source.name,
        answers=findings,
        spent_flops=sum(row["search_flops"] + row["seed_flops"] for row in families),
        spent_seconds=setup.journal.seconds,
        runs=len({trial.run_id for trial in search.trials}),
        trained_now=trained_now,
        report=str(setup.out / "report" / "index.html"),
        sweep=str(setup.out / ANSWER_SWEEP),
        metric=setup.score.name,
        recipe=setup.recipe_words,
        notes=[*setup.notes(), *_about_disk(setup)],
        cautions=list(_cautions(setup, findings, tested_table)),
        families=families,
    )
    _write(setup, answer, tested)
    write_answer_page(answer, tested_table, setup.table(search.trials), setup.out / "report")
    return answer
