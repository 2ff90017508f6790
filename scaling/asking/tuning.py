"""How one family's search stands: its pick, that pick's neighbours, and whether it is tuned. It sees no test score.

A step is the distance between adjacent values of a setting, such as a factor of two in the learning rate. A neighbour
is the pick with its size or its learning rate about a step higher or lower. The surrogate is a Gaussian process.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from scaling.families.tokens import STRIDE_KEYS
from scaling.optimize.steps import Point, alternatives, is_ordered, positions, stepped, steps_between
from scaling.optimize.surrogate import MOST_RUNS, Surrogate
from scaling.study.journal import Place, Trial

if TYPE_CHECKING:
    from scaling.asking.entrants import Entrant

# A hundredfold in budget or in data counts as much as the whole range of a setting.
_LOG_RANGE = math.log(100)
# If a step gives no new run that can train, longer ones are tried, up to this many in all.
_STEP_ATTEMPTS = 3
# A run that differs from the pick in one setting counts as its neighbour between these numbers of steps.
_NEAREST_NEIGHBOUR = 0.5
_FURTHEST_NEIGHBOUR = 2.5
# A side of the pick counts as tried once a run lies this many steps beyond it.
_TRIED_STEPS = 0.3
# A pick this many steps from the recipe has gained by going that way, so the next try goes two steps further.
_MOVED_STEPS = 0.7
# With fewer settings tried, the search's progress says nothing of what is left to gain.
_FEWEST_TO_JUDGE = 8
# A search that gained much ends further from the best, so this share of its gain counts towards the tuning error.
_UNTRIED_SHARE = 0.15
# The spread of a small run's accuracy between seeds, as seen for the recipes on CIFAR-10.
_SEED_NOISE = 0.004
# A recipe that diverges has its rate lowered by these numbers of steps in turn.
_LOWER_LR_STEPS = (2, 4, 6)
# The standard error of the difference between two runs, in those of one.
_CLEAR_GAIN = math.sqrt(2)
_GRID_KEYS = ("image_size", *STRIDE_KEYS)
# These change the cost per image, so the model is resized to make up for it.
_LAYOUT_KEYS = (*_GRID_KEYS, "depth")


@dataclass(frozen=True)
class Neighbour:
    """The pick with one `key` higher or lower. `trial` is None where no such run can be trained."""

    key: str
    side: str
    trial: Trial | None
    is_measured: bool = False


def is_in_space(settings: Point) -> bool:
    """Tell whether the search can vary some settings. It cannot if they name a model, as a study's own runs may."""
    return "model" not in settings


def _mean_over_seeds(trials: Sequence[Trial]) -> list[Trial]:
    groups: dict[tuple[Place, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.place, trial.settings_id), []).append(trial)
    return [seeds[-1].model_copy(update={"score": np.mean([t.score for t in seeds])}) for seeds in groups.values()]


@lru_cache(maxsize=256)
def _surrogate(points: tuple[tuple[float, ...], ...], scores: bytes, noise: float) -> Surrogate:
    """Fit a surrogate. It is cached because every round asks again about places that have no new runs."""
    return Surrogate(np.array(points), np.frombuffer(scores), noise)


class Tuning:
    """One family's search. `trials` are all of its runs, in order, and `places` are where it is searched.

    `val_images` is the effective size of the validation split, or None if the score is a loss.
    """

    def __init__(
        self,
        entrant: "Entrant",
        trials: Sequence[Trial],
        places: Sequence[Place],
        tolerance: float,
        val_images: float | None,
    ) -> None:
        self.entrant = entrant
        self.measured = _mean_over_seeds([trial for trial in trials if not trial.is_fresh])
        self.places = places
        self._tolerance = tolerance
        # Settings that diverged with a fresh seed cannot be the pick, however well they did in the search.
        self._unstable = {(trial.place, trial.settings_id) for trial in trials if trial.is_fresh and trial.diverged}
        self._val_images = val_images
        self.recipe = cache(self._recipe)
        self.pick = cache(self._pick)
        self.neighbours = cache(self._neighbours)

    def at(self, place: Place) -> list[Trial]:
        return [trial for trial in self.measured if trial.place == place]

    def origin(self, place: Place) -> Point:
        """Return the recipe that settings at a place are measured from."""
        return self.entrant.starts(min(self.places, key=place.distance))[0]

    def _recipe(self, place: Place) -> Trial:
        """Return the recipe's trial, with its score once it has one."""
        trial = self.entrant.trial(self.origin(place), place, "the recipe")
        assert trial, "the places were chosen so that every recipe trains"
        return next((other for other in self.at(place) if other.settings_id == trial.settings_id), trial)

    def best_first(self, place: Place) -> list[Trial]:
        sound = (t for t in self.at(place) if math.isfinite(t.score) and (place, t.settings_id) not in self._unstable)
        return sorted(sound, key=lambda trial: -trial.score)

    def _pick(self, place: Place) -> Trial:
        """Return the best run at a place. Until the recipe has run there, return the recipe.

        If no run there is usable, return the recipe, at a lower learning rate if it diverged.
        """
        recipe = self.recipe(place)
        if recipe.run_id and self.best_first(place):
            return self._best_measured(place)
        if "lr" not in self.entrant.space:
            return recipe
        diverged_settings = self._unstable | {(t.place, t.settings_id) for t in self.measured if t.diverged}
        pick = recipe
        for steps in _LOWER_LR_STEPS:
            if (place, pick.settings_id) in diverged_settings:
                lr = stepped(self.entrant.space["lr"], recipe.settings["lr"], -steps)
                pick = self.entrant.trial(recipe.settings | {"lr": lr}, place) or pick
        return pick

    def _best_measured(self, place: Place) -> Trial:
        """Choose by the surrogate's smoothed scores, since the highest of many noisy scores is mostly the luckiest.

        Most changes to a recipe make it worse, so a rival must beat it by more than the noise. The pick also scores no
        less than any of its own neighbours.
        """
        ranked = self.best_first(place)
        recipe = self.recipe(place)
        # If the recipe diverged, there is no score to beat.
        score_to_beat = -math.inf if math.isnan(recipe.score) else recipe.score + _CLEAR_GAIN * self.noise(ranked)
        eligible = [trial for trial in ranked if trial == recipe or trial.score >= score_to_beat] or ranked
        pick = eligible[0]
        if len(eligible) > 1:
            surrogate, points = self.fit(place, [trial.settings for trial in eligible])
            mean, deviation = surrogate.forecast(points)
            pick = eligible[int(np.argmax(mean - deviation))]
        while True:
            rivals = [near.trial for near in self._around(pick) if near.trial and near.trial in ranked]
            best = max([pick, *rivals], key=lambda trial: trial.score)
            if best is pick:
                return pick
            pick = best

    def step_from(self, centre: Trial, key: str, steps: int, reason: str) -> Trial | None:
        """Return `centre` moved `steps` along a key, or a little further if that gives no new run that can train."""
        for extra in range(_STEP_ATTEMPTS):
            value = stepped(self.entrant.space[key], centre.settings[key], steps + extra * int(np.sign(steps)))
            if key in _LAYOUT_KEYS and key != self.entrant.size_key:
                settings = self.entrant.reshaped(centre.settings, key, value, centre.place)
            else:
                settings = self.entrant.repaired(centre.settings | {key: value}, centre.settings)
            trial = self.entrant.trial(settings, centre.place, reason) if settings != centre.settings else None
            if trial and trial.settings_id != centre.settings_id:
                return trial
        return None

    @property
    def _bracketed_keys(self) -> list[str]:
        """The keys in which a pick needs a neighbour on each side."""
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
                if _NEAREST_NEIGHBOUR < steps < _FURTHEST_NEIGHBOUR:
                    near.append((steps, trial))
        measured = min(near, key=lambda pair: pair[0])[1] if near else None
        return Neighbour(key, side, measured or wanted, is_measured=bool(measured and not measured.failed))

    def _neighbours(self, place: Place) -> list[Neighbour]:
        return self._around(self.pick(place))

    def _around(self, pick: Trial) -> list[Neighbour]:
        keys = [key for key in self._bracketed_keys if key in pick.settings]
        return [self._neighbour(pick, key, direction) for key in keys for direction in (1, -1)]

    def missing_neighbours(self, place: Place) -> list[Neighbour]:
        return [neighbour for neighbour in self.neighbours(place) if neighbour.trial and not neighbour.is_measured]

    def _offsets(self, key: str, trials: Sequence[Trial]) -> np.ndarray:
        """Return how many steps each trial's value of a key lies above its recipe's."""
        values = self.entrant.space[key]
        return np.array([steps_between(values, self.origin(t.place)[key], t.settings[key]) for t in trials])

    def first_tries(self, place: Place) -> Iterator[tuple[str, Trial]]:
        """Yield a change to the pick for each main key that the search has not varied at any place.

        The size, the rate, the resolution and the patch need a try on each side of the pick.
        """
        pick = self.pick(place)
        two_sided = [*self._bracketed_keys, *_GRID_KEYS]
        for key in dict.fromkeys([*self._bracketed_keys, *self.entrant.main_keys]):
            if key not in pick.settings:
                continue
            tried = [t for t in self.measured if key in t.settings and is_in_space(t.settings) and not t.failed]
            if key in two_sided:
                yield from ((key, trial) for trial in self._try_each_side(pick, key, tried))
            else:
                is_unvaried = all(t.settings[key] == self.origin(t.place)[key] for t in tried)
                if is_unvaried and (trial := self._try_another_value(pick, key)):
                    yield key, trial

    def _try_each_side(self, pick: Trial, key: str, tried: Sequence[Trial]) -> Iterator[Trial]:
        (pick_offset,) = self._offsets(key, [pick])
        steps_from_pick = self._offsets(key, tried) - pick_offset
        for direction, side in ((1, "higher"), (-1, "lower")):
            if (direction * steps_from_pick > _TRIED_STEPS).any():
                continue
            steps = 2 if direction * pick_offset > _MOVED_STEPS else 1
            if trial := self.step_from(pick, key, direction * steps, f"a {side} {key} has not been tried"):
                yield trial

    def _try_another_value(self, pick: Trial, key: str) -> Trial | None:
        reason = f"another {key} has not been tried"
        if is_ordered(self.entrant.space[key]):
            trials = (self.step_from(pick, key, direction, reason) for direction in (1, -1))
        else:
            values = alternatives(self.entrant.space[key], pick.settings[key])
            changed = (self.entrant.repaired(pick.settings | {key: value}, pick.settings) for value in values)
            trials = (self.entrant.trial(settings, pick.place, reason) for settings in changed)
        return next((trial for trial in trials if trial and trial.settings_id != pick.settings_id), None)

    def last_gain(self, place: Place) -> float:
        """Return by how much the pick beats all that the first half of the search at a place had found."""
        scores = np.nan_to_num([trial.score for trial in self.at(place)], nan=-np.inf, neginf=-np.inf)
        first_half = scores[: math.ceil(len(scores) / 2)].max(initial=-np.inf)
        return float(self.pick(place).score - first_half) if np.isfinite(first_half) else math.inf

    def why_not_tuned(self, place: Place) -> str:
        """Return what the search lacks at a place, or nothing if the family is tuned there."""
        pick = self.pick(place)
        if not pick.run_id:
            return "the spend allowed no search"
        if any(key not in pick.settings for key in self._bracketed_keys):
            return "its best is a named model, whose size the search cannot vary"
        if missing := self.missing_neighbours(place):
            return f"no {missing[0].side} {missing[0].key} was tried beside its best"
        trained_ids = {trial.settings_id for trial in self.at(place) if not trial.failed}
        for key, trial in self.first_tries(place):
            if trial.settings_id not in trained_ids:
                return f"its {key} was hardly varied"
        if self.last_gain(place) > self._tolerance:
            return "the second half of its search still gained more than the tolerance"
        return ""

    def is_tuned(self, place: Place) -> bool:
        return not self.why_not_tuned(place)

    def _gain_so_far(self, place: Place) -> float:
        """Return the most that a pick has gained on the recipe: here, at a lower budget, or at the first place."""
        gains = [0.0]
        for other in self.places:
            is_relevant = other.budget <= place.budget and (other.subset == place.subset or other == self.places[0])
            if is_relevant and self.pick(other).run_id and (ranked := self.best_first(other)):
                recipe_score = self.recipe(other).score
                baseline = recipe_score if math.isfinite(recipe_score) else ranked[-1].score
                gains.append(self.pick(other).score - baseline)
        return max(gains)

    def remaining_gain(self, place: Place) -> float:
        """Estimate what more tuning may gain: as much again as the search has gained so far."""
        pick = self.pick(place)
        if not pick.run_id or len(self.measured) < _FEWEST_TO_JUDGE:
            return math.inf
        headroom = 1 - pick.score if self._val_images else math.inf
        return max(self._tolerance, min(headroom, self._gain_so_far(place)))

    def relative_score(self, trial: Trial) -> float:
        """Return a trial's score minus the recipe's at its place, or minus the best there if the recipe has none."""
        recipe = self.recipe(trial.place).score if trial.place in self.places else math.nan
        if math.isfinite(recipe):
            return trial.score - recipe
        return trial.score - max((other.score for other in self.best_first(trial.place)), default=math.nan)

    def fit(self, place: Place, others: Sequence[Point]) -> tuple[Surrogate, np.ndarray]:
        """Return a surrogate of the runs nearest to a place, and the coordinates of other settings at that place."""
        # Runs at higher goals are left out, so that training them changes no pick at a lower one.
        usable = [
            (trial, score)
            for trial, score in self._with_scores
            if trial.place.budget <= place.budget or trial.place not in self.places
        ]
        nearest = sorted(usable or self._with_scores, key=lambda pair: place.distance(pair[0].place))[:MOST_RUNS]
        trials = [trial for trial, _ in nearest]
        scores = np.array([score for _, score in nearest])
        settings = [trial.settings for trial in trials] + list(others)
        places = [trial.place for trial in trials] + [place] * len(others)
        points = self._coordinates(settings, places, place)
        trial_points = tuple(map(tuple, points[: len(trials)]))
        return _surrogate(trial_points, scores.tobytes(), self.noise(trials)), points[len(trials) :]

    def _coordinates(self, settings: Sequence[Point], places: Sequence[Place], centre: Place) -> np.ndarray:
        """Return [settings, coordinates]: the offsets from the recipe, and from the budget and subset of `centre`."""
        origins = {place: self.origin(place) for place in set(places)}
        from_recipe = positions(self.entrant.space, settings, [origins[place] for place in places])
        from_centre = np.log(np.array(places) / centre) / _LOG_RANGE
        names_a_model = [not is_in_space(point) for point in settings]
        context = np.column_stack([from_centre, names_a_model])
        return np.hstack([from_recipe, context[:, context.any(axis=0)]])

    def noise(self, trials: Sequence[Trial]) -> float:
        """Return the standard deviation of a run's score by luck, or 0 if it is not known."""
        best = max((trial.score for trial in trials if math.isfinite(trial.score)), default=None)
        if best is None or not self._val_images:
            return 0.0
        # One right and one wrong image are added, so that a perfect score has some variance too.
        accuracy = (best * self._val_images + 1) / (self._val_images + 2)
        # Models get largely the same images wrong, so about half of the binomial variance is a run's own.
        return math.sqrt(_SEED_NOISE**2 + accuracy * (1 - accuracy) / self._val_images / 2)

    @cached_property
    def _with_scores(self) -> list[tuple[Trial, float]]:
        return [(trial, self.relative_score(trial)) for trial in self.measured]

    def tuning_error(self, place: Place) -> float:
        """Return how much better than the pick a rival may be, by the noise of validation or by what is untried."""
        if not self.pick(place).run_id or len(ranked := self.best_first(place)) < 2:
            return 0.0
        rivals = [*ranked, *(each.trial for each in self.missing_neighbours(place) if each.trial)]
        surrogate, points = self.fit(place, [trial.settings for trial in (self.pick(place), *rivals)])
        return math.hypot(surrogate.regret(points), _UNTRIED_SHARE * self._gain_so_far(place))
