"""Sweeps whose later runs depend on earlier results: `method: bayes` and `early_terminate`.

Each choice is a function of the results before it, so the same command finds the same runs again, and continues.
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
# Each round chooses among `_POOL` fresh draws, and `_MUTATIONS` of each parameter of the `_PARENTS` best points.
_POOL = 600
_PARENTS = 3
_MUTATIONS = 20
_SEEDS = ("seed", "subset_seed")


class Stopped(Exception):
    """A launch ended before its runs had."""


class Adaptive:
    """Runs one adaptive sweep. `train` raises `Stopped` if it is interrupted."""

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
        # Every run that halving has trained, and for each rung the whole runs that have finished it.
        self._trained: dict[str, Run] = {}
        rungs = sweep.halving.rungs if sweep.halving else 0
        self._entered: list[dict[str, Run]] = [{} for _ in range(rungs)]

    def _runs(self, point: Point) -> list[Run]:
        """Return a point's runs, or none if its settings do not go together."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ScalingWarning)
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
        """Return what the chooser's surrogate expects of these runs, from all that halving has trained."""
        trained = list(self._trained.values())
        if not runs or not trained:
            return np.zeros(len(runs))
        scores = [self._score(run, "val/accuracy") for run in trained]
        surrogate, _, points = fit_to_settings(list(map(_described, trained)), scores, list(map(_described, runs)))
        return surrogate.forecast(points)[0]

    def _halve(self, runs: list[Run]) -> None:
        """Train runs rung by rung. Among rivals, those with the best forecast at the full length go on."""
        halving = self.sweep.halving
        assert halving
        for entered, rung in zip(self._entered, range(halving.rungs, 0, -1), strict=True):
            short = {run.id: _shortened(run, int(run.steps / halving.eta**rung)) for run in runs}
            judged = [run for run in runs if short[run.id].steps >= _fewest_steps(run)]
            self._train_and_note([short[run.id] for run in judged])
            entered |= {run.id: run for run in judged if self.study.result(short[run.id])}
            forecasts = dict(zip(entered, self._forecasts(list(entered.values())), strict=True))
            rivals = defaultdict(list)
            for run_id in sorted(entered, key=lambda run_id: -forecasts[run_id]):
                rivals[_rival_group(entered[run_id])].append(run_id)
            kept = {run_id for ranked in rivals.values() for run_id in ranked[: math.ceil(len(ranked) / halving.eta)]}
            dropped = {run.id for run in judged} - kept
            runs = [run for run in runs if run.id not in dropped]
        self._train_and_note(runs)

    def _scores(self, runs: Sequence[list[Run]]) -> list[float]:
        """Return each point's mean score, higher being better. Under halving, forecasts stand in for the scores."""
        all_runs = [run for point_runs in runs for run in point_runs]
        metric, sign = self.sweep.goal
        values = (
            self._forecasts(all_runs) if self.sweep.halving else [sign * self._score(run, metric) for run in all_runs]
        )
        scores = {run.id: value for run, value in zip(all_runs, values, strict=True)}
        return [float(np.mean([scores[run.id] for run in point_runs] or math.nan)) for point_runs in runs]

    def _proposals(self, tried: list[Point], scores: list[float], count: int) -> list[Point]:
        """Choose among fresh draws, and among the best points with one parameter drawn anew."""
        draws = self.sweep.draws(_POOL * (len(tried) + 1), _POOL * (len(tried) + 2))
        best = np.argsort(-np.nan_to_num(scores, nan=-np.inf), kind="stable")
        parents = [tried[index] for index in best[:_PARENTS]]
        children = [parent | {key: draw[key]} for parent in parents for draw in draws[:_MUTATIONS] for key in draw]
        seen = set(map(_name, tried))
        pool = [point for point in _distinct(draws + children) if _name(point) not in seen]
        chosen = next_points(list(map(_without_seeds, tried)), scores, list(map(_without_seeds, pool)), count)
        return [pool[index] for index in chosen]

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
            round_size = max(_FIRST_ROUND, len(tried) // 4)
            points = self._proposals(tried, self._scores(runs_by_point), round_size)[: cap - len(tried)]


def _distinct(points: list[Point]) -> list[Point]:
    return list({_name(point): point for point in points}.values())


def _without_seeds(point: Point) -> Point:
    return {key: value for key, value in flatten(point).items() if key not in _SEEDS}


def _described(run: Run) -> Point:
    """Return a run's settings, with its length in doublings, so that those of one budget count as equal."""
    settings = run.config.model_dump(exclude={"budget", *_SEEDS, *OBSERVING_KEYS})
    return settings | {"length": round(math.log2(run.train_flops))}


def _rival_group(run: Run) -> tuple[object, ...]:
    """Early scores favour small models, so a run competes only with those within a factor of four in cost."""
    family = run.config.family or run.architecture.family
    return family, run.config.budget, run.subset_size, run.data_fingerprint, round(math.log(run.flops_per_image, 4))


def _fewest_steps(run: Run) -> int:
    """A shorter run is mostly warm-up, and says little of a longer one."""
    return max(12 if run.start else 50, round(2.5 * run.config.warmup_steps))


def _name(point: Point) -> str:
    return json.dumps(point, sort_keys=True, default=str)


def _shortened(run: Run, steps: int) -> Run:
    config = run.config.model_copy(update={"budget": f"{steps} steps", "transfer": (), "probe_in_training": False})
    return Run.model_validate(run.model_dump() | {"config": config, "steps": steps})
