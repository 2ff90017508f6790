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
from scaling.search.forecast import Forecast
from scaling.search.free_form import next_points
from scaling.search.question import Config, Result, Shape, Target, Trial
from scaling.study.folder import Study
from scaling.study.run import Run
from scaling.sweep.expand import Request, requests_at
from scaling.sweep.file import Sweep, flatten
from scaling.sweep.plan import Plan
from scaling.workflows.shapes import family_of, fewest_steps, recipe_of, shape_of

Point = dict[str, Any]
_FIRST_ROUND, _POOL, _PARENTS, _MOST_EVIDENCE = 4, 600, 3, 600


class Stopped(Exception):
    """A launch ended before its runs had."""


class Adaptive:
    """Runs one such sweep. `train` raises `Stopped` if it is interrupted."""

    def __init__(
        self,
        sweep: Sweep,
        place: str,
        study: Study,
        plan: Callable[[list[Request]], Plan],
        train: Callable[[Sequence[Run]], None],
    ) -> None:
        self.sweep, self.place, self.study, self._plan, self._train = sweep, place, study, plan, train
        self._shapes: dict[str, Shape] = {}
        self._evidence: dict[Trial, Result] = {}
        self._entered: list[dict[Trial, None]] = [{} for _ in range(sweep.halving.rungs if sweep.halving else 0)]
        self._groups: dict[Trial, object] = {}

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
        return (self.study.result(run) or {"metrics": {}})["metrics"].get(metric, math.nan)

    def _trial(self, run: Run, seed: int = 0) -> Trial:
        if (key := f"{run.architecture.model_dump_json()} {recipe_of(run)} {run.data_fingerprint}") not in self._shapes:
            prices = {"step_budget": run.step_flops, "step_price": run.step_flops}
            self._shapes[key] = shape_of(run, {"model": key}, recipe_of(run) + run.data_fingerprint, prices)
        config = Config(self._shapes[key], run.config.lr, run.config.weight_decay, run.config.augmentation)
        return Trial(config, Target(run.train_flops, run.subset_size), seed)

    def _train_and_note(self, runs: Sequence[Run]) -> None:
        self._train(runs)
        for run in runs:
            accuracy, state = self._score(run, "val/accuracy"), self.study.status(run).state
            result = Result(None if math.isnan(accuracy) else accuracy, run.steps, run.steps, state == "failed")
            self._evidence[self._trial(run, run.config.seed)] = result

    @threadpool_limits.wrap(1)
    def _forecasts(self, trials: Sequence[Trial]) -> dict[Trial, float]:
        best = sorted(self._evidence, key=lambda trial: -(self._evidence[trial].accuracy or 0))[:_MOST_EVIDENCE]
        variants = len({shape.variant for shape in self._shapes.values()}) > 1
        forecast = Forecast({trial: self._evidence[trial] for trial in best}, self._val_images, variants)
        return dict(zip(trials, forecast.of(trials)[0], strict=True)) if trials else {}

    def _halve(self, runs: list[Run]) -> None:
        """Train runs rung by rung. Within each family, budget and subset, the best by forecast at the end go on."""
        halving = self.sweep.halving
        assert halving
        self._groups |= {
            self._trial(run): (family_of(run), run.config.budget, run.subset_size, run.data_fingerprint) for run in runs
        }
        for entered, rung in zip(self._entered, range(halving.rungs, 0, -1), strict=True):
            short = {run.id: _shortened(run, int(run.steps / halving.eta**rung)) for run in runs}
            judged = [run for run in runs if short[run.id].steps >= fewest_steps(run)]
            self._train_and_note([short[run.id] for run in judged])
            sound = [run for run in judged if self.study.result(short[run.id])]
            entered |= dict.fromkeys(map(self._trial, sound))
            forecasts, rivals = self._forecasts(list(entered)), defaultdict(list)
            for trial in sorted(entered, key=lambda trial: -forecasts[trial]):
                rivals[self._groups[trial]].append(trial)
            kept = {trial for own in rivals.values() for trial in own[: math.ceil(len(own) / halving.eta)]}
            dropped = {run.id for run in judged} - {run.id for run in sound if self._trial(run) in kept}
            runs = [run for run in runs if run.id not in dropped]
        self._train_and_note(runs)

    def _scores(self, runs: Sequence[list[Run]]) -> list[float]:
        """Return each point's mean score, higher being better. One that may have been stopped has its forecast."""
        if self.sweep.halving:
            forecasts = self._forecasts(list(dict.fromkeys(self._trial(run) for own in runs for run in own)))
            return [float(np.mean([forecasts[self._trial(run)] for run in own] or math.nan)) for own in runs]
        metric, sign = self.sweep.goal
        return [sign * float(np.mean([self._score(run, metric) for run in own] or math.nan)) for own in runs]

    def _proposals(self, tried: list[Point], scores: list[float], count: int) -> list[Point]:
        """Choose among fresh draws, and among the best points with one parameter drawn anew."""
        draws = self.sweep.draws(_POOL * (len(tried) + 1), _POOL * (len(tried) + 2))
        best = np.argsort(-np.nan_to_num(scores, nan=-np.inf), kind="stable")[:_MOST_EVIDENCE]
        parents = [tried[at] for at in best[:_PARENTS]]
        children = [parent | {key: draw[key]} for parent in parents for draw in draws[:20] for key in draw]
        seen = set(map(_name, tried))
        pool = [
            point for name, point in {_name(point): point for point in (*draws, *children)}.items() if name not in seen
        ]
        known = [flatten(tried[at]) for at in best]
        return (
            [pool[at] for at in next_points(known, [scores[at] for at in best], list(map(flatten, pool)), count)]
            if pool
            else []
        )

    def run(self, planned: Plan) -> None:
        """`planned` has all the runs of a grid or of a random search, or random ones in place of those of bayes."""
        self._val_images = min(val for val, _ in planned.held_out.values())
        if self.sweep.method != "bayes":
            self._halve(list(planned.runs))
            return
        tried, runs, cap = list[Point](), list[list[Run]](), self.sweep.run_cap or 0
        points = list({_name(point): point for point in self.sweep.draws(0, _FIRST_ROUND)}.values())
        while points := points[: cap - len(tried)]:
            tried, new = tried + points, list(map(self._runs, points))
            runs += new
            (self._halve if self.sweep.halving else self._train)(
                list({run.id: run for own in new for run in own}.values())
            )
            # Whatever the hardware and the cap, so that a change of either finds the same runs.
            points = (
                self._proposals(tried, self._scores(runs), max(_FIRST_ROUND, len(tried) // 4))
                if len(tried) < cap
                else []
            )


def _name(point: Point) -> str:
    return json.dumps(point, sort_keys=True, default=str)


def _shortened(run: Run, steps: int) -> Run:
    config = run.config.model_copy(update={"budget": f"{steps} steps", "transfer": (), "probe_in_training": False})
    return Run.model_validate(run.model_dump() | {"config": config, "steps": steps})
