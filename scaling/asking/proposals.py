"""One family's next runs at one place: the recipe, what tuning requires, and what the chooser expects most of."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice, permutations

import numpy as np

from scaling.asking.tuning import Tuning, is_in_space
from scaling.optimize.chooser import most_promising
from scaling.optimize.steps import Point, alternatives, carried, is_ordered
from scaling.study.journal import Place, Trial

# Candidates start from this many of the best settings at the place itself, and as many from other places.
_PARENTS = 4
# So many further candidates have two settings changed at random.
_RANDOM_PAIRS = 150
# Most changes to a recipe make it worse, so each untried choice lowers a forecast by this many standard deviations.
_UNTRIED_HANDICAP = 0.5


def _parents(tuning: Tuning, place: Place) -> list[Point]:
    """Return the best settings so far, which candidates derive from.

    Those of other places keep their offsets from that place's recipe.
    """
    entrant = tuning.entrant
    origin = tuning.origin(place)
    elsewhere = [t for t in tuning.measured if t.place != place and is_in_space(t.settings) and np.isfinite(t.score)]
    # The nearest place first, and within it the best score.
    elsewhere.sort(key=lambda trial: (place.distance(trial.place), -trial.score))
    if elsewhere and elsewhere[0].place in tuning.places:
        elsewhere.insert(0, tuning.pick(elsewhere[0].place))
    moved = [carried(entrant.space, t.settings, tuning.origin(t.place), origin) for t in elsewhere[:_PARENTS]]
    ranked = [tuning.pick(place), *tuning.best_first(place)] if tuning.best_first(place) else []
    here = [trial.settings for trial in ranked if is_in_space(trial.settings)]
    return [*here[:_PARENTS], *(entrant.repaired(point, point) for point in moved)] or [origin]


def _candidates(tuning: Tuning, place: Place, parents: list[Point]) -> Iterator[Point]:
    """Yield the parents, each with one setting changed, each with another's changes, and some with two changed."""
    entrant = tuning.entrant
    origin = tuning.origin(place)

    def changes(point: Point) -> list[Point]:
        keys = (key for key in entrant.space if key in point)
        return [{key: value} for key in keys for value in alternatives(entrant.space[key], point[key])]

    yield from parents
    for parent in parents:
        yield from (entrant.repaired(parent | change, parent) for change in changes(parent))
    for parent, donor in permutations(parents, 2):
        # The parent takes the donor's value for each key that it has not changed itself.
        unchanged = [key for key in donor if parent.get(key) == origin.get(key)]
        mixed = parent | {key: donor[key] for key in unchanged if donor[key] != origin.get(key)}
        yield entrant.repaired(mixed, mixed)
    rng = np.random.default_rng(zlib.crc32(f"{entrant.name} {len(tuning.measured)}".encode()))
    for number in range(_RANDOM_PAIRS if changes(parents[0]) else 0):
        point = parents[number % len(parents)]
        for _ in range(2):
            options = changes(point)
            point = entrant.repaired(point | options[rng.integers(len(options))], point) if options else point
        yield point


def _untried_choices(tuning: Tuning, place: Place, candidates: list[Point]) -> np.ndarray:
    """Count in each candidate the values of unordered settings, such as the optimiser, that no run has had."""
    tried_points = [tuning.origin(place), *(trial.settings for trial in tuning.measured)]
    keys = [key for key, values in tuning.entrant.space.items() if not is_ordered(values)]
    tried_values = {key: [point.get(key) for point in tried_points] for key in keys}
    return np.array([sum(point.get(key) not in tried_values[key] for key in keys) for point in candidates])


def _promising(tuning: Tuning, place: Place, is_acceptable: Callable[[Trial], bool]) -> Iterator[Trial | None]:
    """Yield acceptable trials, by their expected improvement."""
    parents = _parents(tuning, place)
    candidates = list({repr(point): point for point in _candidates(tuning, place, parents)}.values())
    surrogate, points = tuning.fit(place, [*parents, *candidates])

    @cache
    def trial_of(row: int) -> Trial | None:
        return tuning.entrant.trial(candidates[row], place, "the chooser expects most of it")

    def accept(row: int) -> bool:
        trial = trial_of(row)
        return trial is not None and is_acceptable(trial)

    rows = most_promising(
        surrogate,
        incumbents=points[: len(parents)],
        candidates=points[len(parents) :],
        handicaps=_UNTRIED_HANDICAP * _untried_choices(tuning, place, candidates),
        accept=accept,
    )
    return map(trial_of, rows)


def proposals(
    tuning: Tuning, place: Place, count: int, runs_left: int, is_goal: bool, is_affordable: Callable[[Trial], bool]
) -> list[Trial]:
    """Return up to `count` trials. Only at a goal, where a pick is reported, do its neighbours have to be measured."""
    entrant = tuning.entrant
    taken_ids = {trial.settings_id for trial in tuning.at(place)}
    proposed: list[Trial] = []

    def add(trials: Iterable[Trial | None], up_to: int = count) -> None:
        for trial in trials:
            if len(proposed) >= up_to:
                return
            if trial and trial.settings_id not in taken_ids:
                taken_ids.add(trial.settings_id)
                proposed.append(trial)

    add(entrant.trial(start, place, "the recipe") for start in entrant.starts(place))
    is_first_visit = not tuning.recipe(place).run_id
    neighbours = [neighbour.trial for neighbour in tuning.missing_neighbours(place)]
    if is_first_visit and tuning.measured:
        add([entrant.trial(_parents(tuning, place)[0], place, "the best of the nearest place, moved here")])
    elif is_goal and len(neighbours) <= runs_left < len(neighbours) + 2 * count:
        # Neighbours wait for the last two rounds: the pick may still change, and a new pick needs its own.
        add(neighbours)
    first_tries = (trial for _, trial in tuning.first_tries(place))
    if not tuning.measured:
        add(first_tries)
        return proposed
    saves_runs_for_neighbours = is_goal and neighbours and runs_left < 2 * count
    if not is_first_visit and not saves_runs_for_neighbours:
        # One run of a round is left to the chooser, unless the round has only one.
        add(first_tries, up_to=max(1, count - 1))
    if len(proposed) < count:
        promising = _promising(tuning, place, lambda trial: is_affordable(trial) and trial.settings_id not in taken_ids)
        add(islice(promising, count - len(proposed)))
    return proposed
