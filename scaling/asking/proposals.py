"""One family's next runs at one place: the recipe, what tuning requires, and what the chooser expects most of."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, permutations

import numpy as np

from scaling.asking.tuning import Tuning
from scaling.optimize.chooser import most_promising
from scaling.optimize.steps import Point, alternatives, carried, is_ordered
from scaling.study.journal import Place, Trial

# Candidates start from this many of the best settings at the place itself, and as many from other places.
_PARENTS = 4
_RANDOM_PAIRS = 150
# Most changes to a recipe make it worse, so each untried choice lowers a forecast by this many standard deviations.
_UNTRIED_HANDICAP = 0.5


def _parents(tuning: Tuning, place: Place) -> list[Point]:
    """Return the best settings so far. Those of other places keep their offsets from that place's recipe."""
    entrant = tuning.entrant
    origin = tuning.origin(place)
    elsewhere = [t for t in tuning.measured if t.place != place and "model" not in t.settings and np.isfinite(t.score)]
    # The nearest place first, and within it the best score.
    elsewhere.sort(key=lambda trial: (place.distance(trial.place), -trial.score))
    if elsewhere and elsewhere[0].place in tuning.places:
        elsewhere.insert(0, tuning.pick(elsewhere[0].place))
    moved = [carried(entrant.space, t.settings, tuning.origin(t.place), origin) for t in elsewhere[:_PARENTS]]
    ranked = [tuning.pick(place), *tuning.best_first(place)] if tuning.best_first(place) else []
    here = [trial.settings for trial in ranked if "model" not in trial.settings]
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
    for one, other in permutations(parents, 2):
        mixed = one | {key: value for key, value in other.items() if value != origin.get(key) == one.get(key)}
        yield entrant.repaired(mixed, mixed)
    rng = np.random.default_rng(zlib.crc32(f"{entrant.name} {len(tuning.measured)}".encode()))
    for number in range(_RANDOM_PAIRS if changes(parents[0]) else 0):
        point = parents[number % len(parents)]
        for _ in range(2):
            options = changes(point)
            point = entrant.repaired(point | options[rng.integers(len(options))], point) if options else point
        yield point


def _chosen(tuning: Tuning, place: Place, accept: Callable[[Trial | None], bool]) -> Iterator[int]:
    space = tuning.entrant.space
    parents = _parents(tuning, place)
    candidates = list({repr(point): point for point in _candidates(tuning, place, parents)}.values())
    surrogate, points = tuning.fit(place, [*parents, *candidates])
    known = [tuning.origin(place), *(trial.settings for trial in tuning.measured)]
    tried = {key: [point.get(key) for point in known] for key, values in space.items() if not is_ordered(values)}
    untried = np.array([sum(point.get(key) not in values for key, values in tried.items()) for point in candidates])
    return most_promising(
        surrogate,
        incumbents=points[: len(parents)],
        candidates=points[len(parents) :],
        handicaps=_UNTRIED_HANDICAP * untried,
        accept=lambda at: accept(tuning.entrant.trial(candidates[at], place, "the chooser expects most of it")),
    )


def proposals(
    tuning: Tuning, place: Place, count: int, runs_left: int, is_goal: bool, is_affordable: Callable[[Trial], bool]
) -> list[Trial]:
    """Return up to `count` trials. Only at a goal, where a pick is reported, do its neighbours have to be measured."""
    entrant = tuning.entrant
    taken = {trial.settings_id for trial in tuning.at(place)}
    chosen: list[Trial] = []

    def accept(trial: Trial | None) -> bool:
        if not trial or trial.settings_id in taken:
            return False
        taken.add(trial.settings_id)
        chosen.append(trial)
        return True

    def add(trials: Iterable[Trial | None], up_to: int) -> None:
        for trial in trials:
            if len(chosen) >= up_to:
                return
            accept(trial)

    add((entrant.trial(start, place, "the recipe") for start in entrant.starts(place)), count)
    is_first_visit = not tuning.recipe(place).run_id
    missing = [neighbour.trial for neighbour in tuning.missing_neighbours(place)]
    if is_first_visit and tuning.measured:
        add([entrant.trial(_parents(tuning, place)[0], place, "the best of the nearest place, moved here")], count)
    elif is_goal and len(missing) <= runs_left < len(missing) + 2 * count:
        # Neighbours wait for the last runs: the pick may still change, and a new pick needs its own.
        add(missing, count)
    if not tuning.measured:
        add((trial for _, trial in tuning.first_tries(place)), count)
        return chosen
    if not is_first_visit and (not is_goal or runs_left >= 2 * count or not missing):
        add((trial for _, trial in tuning.first_tries(place)), count - 1 or 1)
    if len(chosen) < count:
        promising = _chosen(tuning, place, lambda trial: bool(trial and is_affordable(trial)) and accept(trial))
        # Drawing from the iterator calls `accept`, which adds to `chosen`.
        list(islice(promising, count - len(chosen)))
    return chosen
