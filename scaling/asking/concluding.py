"""From a finished search among families to its answer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from threadpoolctl import threadpool_limits

from scaling.asking.answer import Answer, Finding, Pick
from scaling.asking.effects import effects_of
from scaling.asking.methods import methods_of, spaces_of
from scaling.asking.page import write_answer_page
from scaling.asking.question import as_typed
from scaling.asking.recording import record_answer
from scaling.asking.seeds import Verdict
from scaling.asking.setup import Setup
from scaling.asking.tuning import Tuning
from scaling.stats.caution import Caution
from scaling.stats.cautions import cautions_about_classes
from scaling.stats.comparison import Comparison
from scaling.stats.decision import NOTHING_LEARNT
from scaling.stats.estimate import known
from scaling.stats.growth import growth_of
from scaling.study.journal import Place, Trial
from scaling.tables.columns import COSTS

# The summary prints these settings of a pick, and any that differ from the recipe's.
_MAIN_KEYS = ("model", "width", "depth", "image_size", "patch_size", "stem_stride", "freeze", "optimizer", "lr")
# An undecided answer suggests a spend that buys so many runs of each family at each goal, or twice the present one.
_SUGGESTED_RUNS = 16
# Past this share of a run's time, loading is worth a warning.
_MOSTLY_LOADING = 0.6
# CIFAR's photographs are about the smallest. The ViT paper uses its shortest fine-tuning under 20,000 images.
_PHOTO_SIDE = 32
_FEW_PHOTOS = 20_000


def _pick(setup: Setup, tuning: Tuning, verdict: Verdict) -> Pick:
    goal = verdict.goal
    pick = tuning.pick(goal)
    recipe = tuning.recipe(goal)
    sign = setup.score.sign
    settings = setup.runs.keys(setup.search.seeds_of(pick)[0])
    del settings["seed"]
    changed = [key for key, value in pick.settings.items() if value != recipe.settings.get(key)]
    brief_keys = dict.fromkeys([*_MAIN_KEYS, tuning.entrant.size_key or "", *setup.question.value_lists, *changed])
    why_not_tuned = tuning.why_not_tuned(goal)
    return Pick(
        settings=settings,
        brief={key: settings[key] for key in brief_keys if key in settings and settings[key] != tuning.entrant.name},
        tuned=not why_not_tuned,
        why_not_tuned=why_not_tuned,
        remaining_gain=known(verdict.searched.remaining_gain.get(pick.family, 0)),
        validation=known(sign * pick.score),
        recipe_validation=known(sign * recipe.score),
        neighbours=[
            {
                "key": neighbour.key,
                "value": trial.settings[neighbour.key],
                "validation": known(sign * trial.score),
                "side": neighbour.side,
                "run_id": trial.run_id,
            }
            for neighbour in tuning.neighbours(goal)
            if neighbour.is_measured and (trial := neighbour.trial)
        ],
        search_scores=[known(sign * trial.score) for trial in tuning.at(goal)],
    )


def _about_tuning(setup: Setup, tuning: Tuning, goal: Place) -> Iterator[Caution]:
    family = tuning.entrant.name
    if reason := tuning.why_not_tuned(goal):
        yield Caution("untuned", {"reason": reason}, family)
        return
    for neighbour in tuning.neighbours(goal):
        if not neighbour.trial and neighbour.key not in setup.question.value_lists:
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
    price_at_goal = setup.runs.price(verdict.trials) * len(setup.entrants) / len(verdict.trials)
    price_at_all_goals = price_at_goal * len(setup.search.goals)
    spend = max(2 * question.spend, _SUGGESTED_RUNS * price_at_all_goals)
    larger_spend = f'--spend "{as_typed(spend, question.spend_unit)}"'
    if not (errors := verdict.errors):
        return f"There are too few seeds for an interval. {larger_spend} adds more."
    units = setup.score.units_per_point
    digits = 1 if comparison.in_points else 3
    causes = ", ".join(f"{cause} {error / units:.{digits}f}" for cause, error in errors.items())
    words = f"Uncertainty: {causes}{' points' if comparison.in_points else ''}."
    if verdict.stop == "test set":
        words += " The held-out images are too few to separate these families, and more training will not help."
    else:
        words += f" {larger_spend} goes on {'tuning' if verdict.searched.remaining_gain else 'with more seeds'}."
    if comparison.max_regret is not None:
        enough = math.ceil(comparison.max_regret / units * 10**digits) / 10**digits
        words += f" --tolerance {enough:g} accepts the leader."
    return words


def _with_crossings(setup: Setup, verdict: Verdict, verdicts: Sequence[Verdict]) -> Comparison:
    """Return a verdict's comparison, with the crossovers and multipliers found across budgets and across subsets."""
    comparison = verdict.comparison
    if comparison.unscored:
        return comparison
    at_budget = [other for other in verdicts if other.goal.budget == verdict.goal.budget]
    on_subset = [other for other in verdicts if other.goal.subset == verdict.goal.subset]
    for axis, along_axis in (("subset_size", at_budget), (COSTS[setup.question.budget_unit], on_subset)):
        if len(along_axis) > 1:
            joint = setup.judge([trial for other in along_axis for trial in other.trials], verdict.goal, searched=None)
            crossovers = [crossover for crossover in comparison.crossovers if crossover.axis != axis]
            crossovers += [crossover for crossover in joint.crossovers if crossover.axis == axis]
            multipliers = comparison.multipliers if axis == "subset_size" else joint.multipliers
            comparison = replace(comparison, crossovers=crossovers, multipliers=multipliers)
    return comparison


def _runs_on(setup: Setup, subset: int, verdicts: Sequence[Verdict]) -> list[Trial]:
    """Return the search's runs on a subset, and the fresh seeds of its present picks."""
    searched = [trial for trial in setup.search.trials if not trial.is_fresh]
    tested = [trial for verdict in verdicts for trial in verdict.trials]
    return [trial for trial in (*searched, *tested) if trial.place.subset == subset]


def _finding(setup: Setup, tunings: Sequence[Tuning], verdict: Verdict, verdicts: Sequence[Verdict]) -> Finding:
    comparison = _with_crossings(setup, verdict, verdicts)
    if len(verdicts) > 1 and verdict.goal.budget == verdicts[-1].goal.budget:
        contest = setup.contest(_runs_on(setup, verdict.goal.subset, verdicts))
        comparison = replace(comparison, growth=growth_of(contest))
    about_tuning = [caution for tuning in tunings for caution in _about_tuning(setup, tuning, verdict.goal)]
    leaders = (trial for trial in verdict.trials if trial.run_id in comparison.ranking[0].run_ids)
    model = max(leaders, key=lambda trial: trial.score)
    about_classes = cautions_about_classes(setup.table([model]).rows.iloc[0], model.family)
    return Finding(
        comparison=replace(comparison, cautions=[*about_classes, *comparison.cautions, *about_tuning]),
        subset=verdict.goal.subset,
        picks={tuning.entrant.name: _pick(setup, tuning, verdict) for tuning in tunings},
        model=str(setup.run_folder(model.run_id)),
        stopped=verdict.stop,
        obstacle=_obstacle(setup, verdict),
    )


def _advice(setup: Setup) -> str:
    source = setup.runs.source
    is_from_scratch = not any(entrant.sample.start for entrant in setup.entrants)
    if is_from_scratch and source.encoded and source.image_size >= _PHOTO_SIDE and len(source.train) < _FEW_PHOTOS:
        return "These models learnt from scratch. On so few photos, pretrained ones do far better: add --pretrained."
    return ""


@threadpool_limits.wrap(1)
def conclude(setup: Setup, trained_now: int) -> Answer:
    search = setup.search
    tunings = search.tunings()
    verdicts = [search.verdict(tunings, goal) for goal in search.goals]
    findings = [_finding(setup, tunings, verdict, verdicts) for verdict in verdicts]
    tested = [trial for verdict in verdicts for trial in verdict.trials]
    tested_table = setup.table(tested)
    loading_share = float(tested_table.rows["data_wait_share"].median())
    slow_loading = Caution("slow loading", {"share": loading_share})
    is_slow = setup.question.is_timed and setup.runs.source.encoded and loading_share > _MOSTLY_LOADING
    if is_slow and slow_loading not in setup.cautions:
        setup.cautions.append(slow_loading)
    answer = record_answer(
        setup,
        findings,
        tested,
        trained_now,
        setup.recipe_words,
        advice=_advice(setup),
        methods=methods_of(setup, findings),
        spaces=spaces_of(setup),
        effects=[effect for tuning in tunings for effect in effects_of(tuning, setup.score.sign)],
    )
    every_run = [trial for subset in setup.subsets for trial in _runs_on(setup, subset, verdicts)]
    write_answer_page(answer, tested_table, setup.table(every_run), setup.out / "report")
    return answer
