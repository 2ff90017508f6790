"""Reading settings from a study's other runs and from its journal. Someone else may have written either."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from scaling.asking.entrants import Entrant
from scaling.asking.runs import Runs, settings_id
from scaling.asking.score import Score
from scaling.asking.spaces import value_in
from scaling.errors import InputError, shown
from scaling.families.family import Settings
from scaling.families.space import Choice
from scaling.study.config import READING_KEYS
from scaling.study.folder import Study
from scaling.study.journal import FIRST_FRESH_SEED, Place, Trial
from scaling.study.run import DESCRIBING_KEYS, FAMILY_KEYS, OBSERVING_KEYS, SHAPE_KEYS, Run
from scaling.study.trust import trusts_all
from scaling.study.units import parse_budget
from scaling.study.unstated import UNSTATED
from scaling.tables.budgets import SAME_BUDGET

_SCORING_KEYS = {"eval_every", "max_val_images", "max_test_images", "seed", "refit"}
# None of these can name code, a file or an address.
_SAFE_KEYS = sorted(
    {*UNSTATED, *SHAPE_KEYS, *FAMILY_KEYS, "image_size", "pre_logits"} - {"objective", "objective_args", *_SCORING_KEYS}
)
_KEYS_THAT_MAY_DIFFER = {*_SCORING_KEYS, *OBSERVING_KEYS, *DESCRIBING_KEYS, *READING_KEYS, "recipe", "mirror"}
# Of a large study, only so many runs are read.
_MOST_RUNS = 300


def _is_safe(entrant: Entrant, key: str, value: Any) -> bool:
    if key == "model":
        # Without a colon it is one of our names, or a folder, whose code is checked when it is loaded.
        return ":" not in str(value)
    if key in _SAFE_KEYS:
        return True
    values = entrant.space.get(key)
    if values is None:
        return False
    return type(value) in (int, float) or (isinstance(values, Choice) and value in values)


def check_journal(trials: Iterable[Trial], entrants: Sequence[Entrant], path: Path) -> None:
    """Refuse a journal with a family that the command does not name, or with a setting that may run code."""
    by_name = {entrant.name: entrant for entrant in entrants}
    for trial in trials:
        if trial.family not in by_name:
            raise InputError(
                f"{path} belongs to another question. Delete it: the search starts again, and its runs count."
            )
        entrant = by_name[trial.family]
        for key, value in trial.settings.items():
            if not (trusts_all() or _is_safe(entrant, key, value) or value == entrant.starts(trial.place)[0].get(key)):
                raise InputError(
                    f"{path} sets {shown(key)} to {shown(value)}, which this command does not, and which may run code. "
                    "Read that file. Then pass --trust-code, or delete it: the search starts anew, and its runs count."
                )


def _belongs_to(entrant: Entrant, run: Run) -> bool:
    """Tell whether a run is of an entrant's family or model, with the same code, first weights and objective."""

    def provenance(other: Run) -> tuple[object, ...]:
        return (
            [code.id for code in other.user_code],
            other.start_fingerprint,
            other.teacher_fingerprint,
            other.config.objective,
            other.config.objective_args,
            other.config.subset_seed if run.subset_size < run.available_images else 0,
        )

    if provenance(run) != provenance(entrant.sample):
        return False
    if entrant.family and entrant.family.layers:
        return run.architecture.is_ours and run.architecture.family == entrant.family.name
    return run.config.model == entrant.sample.config.model


def _settings_of(entrant: Entrant, run: Run, place: Place) -> Settings | None:
    """Return the keys that train a run again, or None if it breaks what the user has set or is not safe to repeat."""
    question = entrant.runs.question
    start = entrant.starts(place)[0]
    recipe = entrant.runs.run_of(Trial(family=entrant.name, settings=start, place=place))
    fixed_keys = {*question.fixed, *entrant.named_recipe()} - entrant.space.keys() - _KEYS_THAT_MAY_DIFFER
    if any(value_in(run, key) != value_in(recipe, key) for key in fixed_keys):
        return None
    settings = {key: value for key in {**start, **entrant.space} if (value := value_in(run, key)) is not None}
    for key in (*question.value_lists, "augmentation"):
        allowed = entrant.space.get(key)
        if allowed is not None and settings.get(key) != start[key] and settings.get(key) not in allowed:  # type: ignore[operator]
            return None
    for key in _SAFE_KEYS:
        follows_length = key == "warmup_steps" and run.from_recipe
        if key not in settings and value_in(run, key) != value_in(recipe, key) and not follows_length:
            settings[key] = value_in(run, key)
    if run.config.model != recipe.config.model:
        settings["model"] = run.config.model
    is_safe = all(_is_safe(entrant, key, value) or value == start.get(key) for key, value in settings.items())
    return settings if is_safe else None


def _comparable_runs(study: Study, journal_ids: set[str], runs: Runs, score: Score) -> list[tuple[float, Run]]:
    """Return the study's runs that were scored as a search's are, each after its validation score, the best first."""
    unit = runs.question.budget_unit
    scored = []
    for run in study.runs():
        is_other_data = run.data_fingerprint != runs.source.fingerprint
        if run.id in journal_ids or run.config.seed >= FIRST_FRESH_SEED or is_other_data:
            continue
        val_images = min(len(runs.source.val), run.config.max_val_images or math.inf)
        result = study.result(run)
        value = result["metrics"].get(score.column("val")) if result else None
        has_budget_unit = unit == "flops" or parse_budget(run.config.budget).unit == unit
        if value is not None and has_budget_unit and val_images >= runs.held_out_images("val"):
            scored.append((score.sign * value, run))
    return sorted(scored, key=lambda pair: -pair[0])


def _place_of(run: Run, unit: str, places: Sequence[Place]) -> Place:
    """Return the one of some places where a run was trained, or else the run's own."""
    budget = run.train_flops if unit == "flops" else float(parse_budget(run.config.budget).amount)
    nearest = min(places, key=Place(budget, run.subset_size).distance)
    is_at_nearest = nearest.subset == run.subset_size and abs(budget / nearest.budget - 1) <= SAME_BUDGET
    return nearest if is_at_nearest else Place(float(f"{budget:.2g}"), run.subset_size)


def _most_relevant(best_first: Sequence[Run], unit: str, places: Sequence[Place]) -> dict[str, Place]:
    """Return the place of each run to read, by id: the runs nearest to some places, and of each place its best."""
    place_by_id = {run.id: _place_of(run, unit, places) for run in best_first}
    better_runs: Counter[Place] = Counter()
    priorities = {}
    for run_id, place in place_by_id.items():
        priorities[run_id] = (min(map(place.distance, places)), better_runs[place])
        better_runs[place] += 1
    kept_ids = sorted(priorities, key=lambda run_id: priorities[run_id])[:_MOST_RUNS]
    return {run_id: place_by_id[run_id] for run_id in kept_ids}


def other_runs(
    study: Study, journal_ids: set[str], entrants: Sequence[Entrant], places: Sequence[Place], score: Score
) -> Iterator[Trial]:
    """Yield a study's other runs that bear on a question. Those at one of its `places` may become a family's pick."""
    runs = entrants[0].runs
    unit = runs.question.budget_unit
    scored = _comparable_runs(study, journal_ids, runs, score)
    place_by_id = _most_relevant([run for _, run in scored], unit, places)
    for value, run in scored:
        if run.id not in place_by_id:
            continue
        place = place_by_id[run.id]
        nearest = min(places, key=place.distance)
        for entrant in entrants:
            if not _belongs_to(entrant, run) or not (settings := _settings_of(entrant, run, nearest)):
                continue
            # A run may become a pick only if its settings resolve to that same run again.
            if place == nearest:
                repeat = entrant.trial(settings, place)
                if not repeat or repeat.settings_id != settings_id(run):
                    continue
            yield Trial(
                family=entrant.name,
                settings=settings,
                place=place,
                seed=run.config.seed,
                settings_id=settings_id(run),
                run_id=run.id,
                had=True,
                score=value,
            )
