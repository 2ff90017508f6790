"""Sweeps whose later runs depend on earlier results: `method: bayes` and `early_terminate`.

Each choice is a function of the results before it, so the same command finds the same runs again, and continues.
A point is one value for each parameter. `early_terminate` is successive halving: runs are compared at ever larger
shares of their budget, the rungs, and only the best go on from each.
"""

import json
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from scaling.errors import InputError, ScalingWarning
from scaling.optimize.chooser import fit_to_settings, next_points
from scaling.study.folder import Study
from scaling.study.run import OBSERVING_KEYS, Run
from scaling.sweep.expand import Request, requests_at
from scaling.sweep.plan import Plan
from scaling.sweep.runs import Sweep
from scaling.sweep.settings import flatten

Point = dict[str, Any]
# The points that a search draws at random, before it has scores. No later round is smaller.
_FIRST_ROUND = 4
# A later round adds this share of the points tried so far.
_ROUND_GROWTH = 0.25
# Each round chooses among `_POOL` fresh draws, and `_MUTATIONS` of each parameter of the `_PARENTS` best points.
_POOL = 600
_PARENTS = 3
_MUTATIONS = 20
# A rung that is mostly warm-up says little of the full run, so a run skips the rungs that are shorter than these.
_MIN_RUNG_STEPS = 50
_MIN_FINETUNE_RUNG_STEPS = 12
_MIN_RUNG_WARMUPS = 2.5
_SEEDS = ("seed", "subset_seed")


class Stopped(Exception):
    """A launch ended before its runs had."""


class Adaptive:
    """Runs one adaptive sweep. `place` is its file, and `train` raises `Stopped` if it is interrupted."""

    def __init__(
        self,
        sweep: Sweep,
        place: str,
        study: Study,
        plan: Callable[[list[Request]], Plan],
        train: Callable[[Sequence[Run]], None],
    ) -> None:
        self.sweep = sweep
        self.place = place
        self.study = study
        self._plan = plan
        self._train = train
        # Every run that halving has trained, short or full, by id.
        self._trained: dict[str, Run] = {}
        # For each rung, the full-length runs whose short form has finished it, in this round or an earlier one.
        self._entrants: dict[int, dict[str, Run]] = defaultdict(dict)

    def _runs(self, point: Point) -> list[Run]:
        """Return a point's runs, or none if its settings do not go together."""
        with warnings.catch_warnings(action="ignore", category=ScalingWarning):
            try:
                plan = self._plan(requests_at(self.sweep, self.place, [point]))
            except InputError:
                return []
        return list(plan.runs)

    def _score(self, run: Run, metric: str) -> float:
        result = self.study.result(run)
        return result["metrics"].get(metric, math.nan) if result else math.nan

    def _train_and_note(self, runs: Sequence[Run]) -> None:
        self._train(runs)
        self._trained |= {run.id: run for run in runs}

    @threadpool_limits.wrap(1)
    def _forecasts(self, runs: Sequence[Run]) -> np.ndarray:
        """Predict these runs' validation accuracy, with a surrogate fitted to all that halving has trained."""
        trained = list(self._trained.values())
        if not runs or not trained:
            return np.zeros(len(runs))
        scores = [self._score(run, "val/accuracy") for run in trained]
        trained_inputs = [_surrogate_inputs(run) for run in trained]
        surrogate, _, points = fit_to_settings(trained_inputs, scores, [_surrogate_inputs(run) for run in runs])
        return surrogate.forecast(points)[0]

    def _promoted_ids(self, entrants: dict[str, Run], eta: float) -> set[str]:
        """Return the one in `eta` of each group of rivals that has the best forecast at the full length."""
        forecasts = dict(zip(entrants, self._forecasts(list(entrants.values())), strict=True))
        rivals = defaultdict(list)
        for run_id in sorted(entrants, key=lambda run_id: -forecasts[run_id]):
            rivals[_rival_group(entrants[run_id])].append(run_id)
        return {run_id for ranked in rivals.values() for run_id in ranked[: math.ceil(len(ranked) / eta)]}

    def _halve(self, runs: list[Run]) -> None:
        """Train runs rung by rung, and those that pass every rung to their full length."""
        halving = self.sweep.halving
        assert halving
        for rung in range(halving.rungs, 0, -1):
            shortened = {run.id: _shortened(run, int(run.steps / halving.eta**rung)) for run in runs}
            judged = [run for run in runs if shortened[run.id].steps >= _min_rung_steps(run)]
            self._train_and_note([shortened[run.id] for run in judged])
            self._entrants[rung] |= {run.id: run for run in judged if self.study.result(shortened[run.id])}
            dropped_ids = {run.id for run in judged} - self._promoted_ids(self._entrants[rung], halving.eta)
            runs = [run for run in runs if run.id not in dropped_ids]
        self._train_and_note(runs)

    def _scores(self, runs_by_point: Sequence[list[Run]]) -> list[float]:
        """Return each point's mean score, higher being better. Under halving, forecasts stand in for the scores."""
        all_runs = [run for runs in runs_by_point for run in runs]
        if self.sweep.halving:
            values = list(self._forecasts(all_runs))
        else:
            metric, sign = self.sweep.goal
            values = [sign * self._score(run, metric) for run in all_runs]
        scores = {run.id: value for run, value in zip(all_runs, values, strict=True)}
        return [float(np.mean([scores[run.id] for run in runs])) if runs else math.nan for runs in runs_by_point]

    def _proposals(self, tried: list[Point], scores: list[float], count: int) -> list[Point]:
        """Choose among fresh draws, and among the best points with one parameter drawn anew."""
        # Draws are numbered, and each round takes a block of numbers that no earlier round had.
        first_draw = _POOL * (len(tried) + 1)
        draws = self.sweep.draws(first_draw, first_draw + _POOL)
        best_first = np.argsort(-np.nan_to_num(scores, nan=-np.inf), kind="stable")
        parents = [tried[index] for index in best_first[:_PARENTS]]
        children = [parent | {key: draw[key]} for parent in parents for draw in draws[:_MUTATIONS] for key in draw]
        seen = set(map(_as_text, tried))
        pool = [point for point in _distinct(draws + children) if _as_text(point) not in seen]
        indices = next_points(list(map(_without_seeds, tried)), scores, list(map(_without_seeds, pool)), count)
        return [pool[index] for index in indices]

    def run(self, planned: Plan) -> None:
        """Train the sweep. A grid or a random search takes its runs from `planned`, and bayes chooses its own."""
        if self.sweep.method != "bayes":
            self._halve(list(planned.runs))
            return
        cap = self.sweep.run_cap or 0
        train = self._halve if self.sweep.halving else self._train
        tried: list[Point] = []
        runs_by_point: list[list[Run]] = []
        points = _distinct(self.sweep.draws(0, _FIRST_ROUND))[:cap]
        while points:
            new_runs = [self._runs(point) for point in points]
            tried += points
            runs_by_point += new_runs
            train(list({run.id: run for point_runs in new_runs for run in point_runs}.values()))
            if len(tried) >= cap:
                break
            # A round's size ignores the hardware and the cap, so that a change of either finds the same runs.
            round_size = max(_FIRST_ROUND, int(_ROUND_GROWTH * len(tried)))
            points = self._proposals(tried, self._scores(runs_by_point), round_size)[: cap - len(tried)]


def _distinct(points: list[Point]) -> list[Point]:
    return list({_as_text(point): point for point in points}.values())


def _without_seeds(point: Point) -> Point:
    return {key: value for key, value in flatten(point).items() if key not in _SEEDS}


def _surrogate_inputs(run: Run) -> Point:
    """Return a run's settings, with its FLOPs as a rounded power of two, so that one budget is one length."""
    settings = run.config.model_dump(exclude={"budget", *_SEEDS, *OBSERVING_KEYS})
    return settings | {"length": round(math.log2(run.train_flops))}


def _rival_group(run: Run) -> tuple[object, ...]:
    """Early scores favour small models, so a run competes only with those within a factor of four in cost."""
    family = run.config.family or run.architecture.family
    return family, run.config.budget, run.subset_size, run.data_fingerprint, round(math.log(run.flops_per_image, 4))


def _min_rung_steps(run: Run) -> int:
    min_steps = _MIN_FINETUNE_RUNG_STEPS if run.start else _MIN_RUNG_STEPS
    return max(min_steps, round(_MIN_RUNG_WARMUPS * run.config.warmup_steps))


def _as_text(point: Point) -> str:
    return json.dumps(point, sort_keys=True, default=str)


def _shortened(run: Run, steps: int) -> Run:
    config = run.config.model_copy(update={"budget": f"{steps} steps", "transfer": (), "probe_in_training": False})
    return Run.model_validate(run.model_dump() | {"config": config, "steps": steps})
