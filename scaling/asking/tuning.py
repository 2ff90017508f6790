"""How one family's search stands: its pick, that pick's neighbours, and whether it is tuned. It sees no test score."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from scaling.optimize.steps import Point, alternatives, is_ordered, positions, stepped, steps_between
from scaling.optimize.surrogate import MOST_RUNS, Surrogate
from scaling.study.journal import Place, Trial

if TYPE_CHECKING:
    from scaling.asking.entrants import Entrant

# A hundredfold in budget or in data counts as much as the whole range of a setting.
_LOG_RANGE = math.log(100)
# A measured setting this many steps away still counts as a neighbour, and a step that cannot be taken grows this far.
_NEIGHBOUR_STEPS = 3
# With fewer settings tried, the search's progress says nothing of what is left to gain.
_FEWEST_TO_JUDGE = 8
# A recipe that diverges has its rate divided by these in turn.
_CALMER = (4, 16, 64)


@dataclass(frozen=True)
class Neighbour:
    """The pick with one `key` higher or lower. It has no `trial` where nothing lies beyond."""

    key: str
    side: str
    trial: Trial | None
    is_measured: bool = False


def _mean_over_seeds(trials: Sequence[Trial]) -> list[Trial]:
    groups: dict[tuple[Place, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.place, trial.settings_id), []).append(trial)
    return [seeds[-1].model_copy(update={"score": np.mean([t.score for t in seeds])}) for seeds in groups.values()]


class Tuning:
    """`trials` are all that bear on the family, in their order. `places` are where it is searched."""

    def __init__(self, entrant: "Entrant", trials: Sequence[Trial], places: Sequence[Place], tolerance: float) -> None:
        self.entrant = entrant
        self.measured = _mean_over_seeds([trial for trial in trials if not trial.is_fresh])
        self._places = places
        self._tolerance = tolerance
        self._unstable = {(trial.place, trial.settings_id) for trial in trials if trial.is_fresh and trial.diverged}
        self.pick = cache(self._pick)
        self.neighbours = cache(self._neighbours)

    def at(self, place: Place) -> list[Trial]:
        return [trial for trial in self.measured if trial.place == place]

    def origin(self, place: Place) -> Point:
        """Return the recipe that settings at a place are measured from."""
        return self.entrant.starts(min(self._places, key=place.distance))[0]

    def recipe(self, place: Place) -> Trial:
        """Return the recipe's trial, with its score once it has one."""
        trial = self.entrant.trial(self.origin(place), place, "the recipe")
        assert trial, "the places were chosen so that every recipe trains"
        return next((other for other in self.at(place) if other.settings_id == trial.settings_id), trial)

    def best_first(self, place: Place) -> list[Trial]:
        sound = (t for t in self.at(place) if math.isfinite(t.score) and (place, t.settings_id) not in self._unstable)
        return sorted(sound, key=lambda trial: -trial.score)

    def _pick(self, place: Place) -> Trial:
        """Return the best that was measured here, if the recipe was too, and else the recipe."""
        recipe = self.recipe(place)
        lost = self._unstable | {(t.place, t.settings_id) for t in self.measured if t.diverged}
        if recipe.run_id and (ranked := self.best_first(place)):
            return ranked[0]
        pick = recipe
        for divisor in _CALMER if "lr" in self.entrant.space else ():
            if (place, pick.settings_id) in lost:
                lr = stepped(self.entrant.space["lr"], recipe.settings["lr"], -round(math.log2(divisor)))
                pick = self.entrant.trial(recipe.settings | {"lr": lr}, place) or pick
        return pick

    def step_from(self, centre: Trial, key: str, steps: int, reason: str) -> Trial | None:
        """Return the first run that differs from another, some steps along a key or a little further."""
        for extra in range(_NEIGHBOUR_STEPS):
            value = stepped(self.entrant.space[key], centre.settings[key], steps + extra * int(np.sign(steps)))
            settings = self.entrant.repaired(centre.settings | {key: value}, centre.settings)
            trial = self.entrant.trial(settings, centre.place, reason) if settings != centre.settings else None
            if trial and trial.settings_id != centre.settings_id:
                return trial
        return None

    @property
    def _bracketed_keys(self) -> list[str]:
        return [key for key in (self.entrant.size_key, "lr") if key and key in self.entrant.space]

    def _neighbour(self, pick: Trial, key: str, direction: int) -> Neighbour:
        side = "higher" if direction > 0 else "lower"
        wanted = self.step_from(pick, key, direction, f"the best so far with a {side} {key}")
        near = []
        for trial in self.at(pick.place):
            if wanted and trial.settings_id == wanted.settings_id:
                near.append((0.0, trial))
            elif key in trial.settings and trial.settings | {key: pick.settings[key]} == pick.settings:
                steps = direction * steps_between(self.entrant.space[key], pick.settings[key], trial.settings[key])
                if 0.5 < steps < _NEIGHBOUR_STEPS - 0.5:
                    near.append((steps, trial))
        measured = min(near, key=lambda pair: pair[0])[1] if near else None
        return Neighbour(key, side, measured or wanted, bool(measured and not measured.failed))

    def _neighbours(self, place: Place) -> list[Neighbour]:
        pick = self.pick(place)
        keys = [key for key in self._bracketed_keys if key in pick.settings]
        return [self._neighbour(pick, key, direction) for key in keys for direction in (1, -1)]

    def missing_neighbours(self, place: Place) -> list[Neighbour]:
        return [neighbour for neighbour in self.neighbours(place) if neighbour.trial and not neighbour.is_measured]

    def _offsets(self, key: str, trials: Sequence[Trial]) -> np.ndarray:
        values = self.entrant.space[key]
        return np.array([steps_between(values, self.origin(t.place)[key], t.settings[key]) for t in trials])

    def first_tries(self, place: Place) -> Iterator[tuple[str, Trial]]:
        """Yield a change to the pick for each main key that the search has not varied at any place.

        The size, the rate and the resolution need a try on each side of the pick.
        """
        pick = self.pick(place)
        two_sided = [*self._bracketed_keys, "image_size"]
        for key in dict.fromkeys([*self._bracketed_keys, *self.entrant.main_keys]):
            if key not in pick.settings:
                continue
            values = self.entrant.space[key]
            tried = [t for t in self.measured if key in t.settings and "model" not in t.settings and not t.failed]
            if key in two_sided:
                (offset,) = self._offsets(key, [pick])
                for direction in (1, -1):
                    if not (direction * (self._offsets(key, tried) - offset) > 0.3).any():
                        # A search that has gained by going one way goes on faster.
                        steps = direction * (2 if direction * offset > 0.7 else 1)
                        reason = f"a {'higher' if direction > 0 else 'lower'} {key} has not been tried"
                        if trial := self.step_from(pick, key, steps, reason):
                            yield key, trial
            elif all(t.settings[key] == self.origin(t.place)[key] for t in tried):
                yield from ((key, trial) for trial in self._another(pick, key, is_ordered(values)))

    def _another(self, pick: Trial, key: str, ordered: bool) -> list[Trial]:
        reason = f"another {key} has not been tried"
        if ordered:
            trials = (self.step_from(pick, key, direction, reason) for direction in (1, -1))
        else:
            values = alternatives(self.entrant.space[key], pick.settings[key])
            changed = (self.entrant.repaired(pick.settings | {key: value}, pick.settings) for value in values)
            trials = (self.entrant.trial(settings, pick.place, reason) for settings in changed)
        first = next((trial for trial in trials if trial and trial.settings_id != pick.settings_id), None)
        return [first] if first else []

    def last_gain(self, place: Place) -> float:
        """Return what the second half of the search at a place added to the first half's best."""
        scores = np.nan_to_num([trial.score for trial in self.at(place)], nan=-np.inf, neginf=-np.inf)
        first_half = scores[: -(-len(scores) // 2)].max(initial=-np.inf)
        return float(scores.max() - first_half) if np.isfinite(first_half) else math.inf

    def why_not_tuned(self, place: Place) -> str:
        """Return what the search lacks at a place, or nothing if the family is tuned there."""
        pick = self.pick(place)
        if not pick.run_id:
            return "the spend allowed no search"
        if any(key not in pick.settings for key in self._bracketed_keys):
            return "its best is a named model, whose size the search cannot vary"
        if missing := self.missing_neighbours(place):
            return f"no {missing[0].side} {missing[0].key} was tried beside its best"
        known = {trial.settings_id for trial in self.at(place) if not trial.failed}
        if untried := next((key for key, trial in self.first_tries(place) if trial.settings_id not in known), None):
            return f"its {untried} was hardly varied"
        if self.last_gain(place) > self._tolerance:
            return "its last doubling of search still gained more than the tolerance"
        return ""

    def remaining_gain(self, place: Place) -> float:
        """A family that is not tuned may gain as much again as its search has gained on the recipe, here or below."""
        if not self.pick(place).run_id or len(self.measured) < _FEWEST_TO_JUDGE:
            return math.inf
        gains = [self._tolerance]
        for other in (other for other in self._places if other.budget <= place.budget and self.best_first(other)):
            if other.subset == place.subset or other.budget == self._places[0].budget:
                ranked = self.best_first(other)
                recipe = self.recipe(other).score
                gains.append(ranked[0].score - (recipe if math.isfinite(recipe) else ranked[-1].score))
        return max(gains)

    def relative_score(self, trial: Trial) -> float:
        """Return a score less that of the recipe at its place, or of the best there."""
        recipe = self.recipe(trial.place).score if trial.place in self._places else math.nan
        if math.isfinite(recipe):
            return trial.score - recipe
        return trial.score - max((other.score for other in self.best_first(trial.place)), default=math.nan)

    def fit(self, place: Place, others: Sequence[Point]) -> tuple[Surrogate, np.ndarray]:
        """Return a surrogate of the runs nearest to a place, and the coordinates of other settings at that place."""
        nearest = sorted(self._with_scores, key=lambda pair: place.distance(pair[0].place))[:MOST_RUNS]
        settings = [*(trial.settings for trial, _ in nearest), *others]
        places = [*(trial.place for trial, _ in nearest), *[place] * len(others)]
        origins = {each: self.origin(each) for each in set(places)}
        extra = np.column_stack([np.log(np.array(places) / place) / _LOG_RANGE, ["model" in each for each in settings]])
        points = positions(self.entrant.space, settings, [origins[each] for each in places])
        points = np.hstack([points, extra[:, extra.any(axis=0)]])
        return Surrogate(points[: len(nearest)], np.array([score for _, score in nearest])), points[len(nearest) :]

    @cached_property
    def _with_scores(self) -> list[tuple[Trial, float]]:
        return [(trial, self.relative_score(trial)) for trial in self.measured]

    def tuning_error(self, place: Place) -> float:
        """Return how much better than the pick one of its rivals may be, since validation scores are noisy."""
        if not self.pick(place).run_id or len(ranked := self.best_first(place)) < 2:
            return 0.0
        surrogate, points = self.fit(place, [trial.settings for trial in ranked])
        return surrogate.regret(points)
