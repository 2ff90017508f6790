"""The search for each family's best settings. It is given validation scores only."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np
from scipy.special import ndtr

from scaling.search.affordable import shape_price, trainable, usual_price
from scaling.search.forecast import Forecast
from scaling.search.knowledge import most_informative
from scaling.search.outlook import Outlook, outlook
from scaling.search.question import Config, History, Question, Target, Trial

ROUNDS = 6
# The cheapest run of each round, as a share of its target. Cheap runs teach most for their price, but can mislead.
_FLOORS = (1 / 8, 1 / 8, 1 / 4, 1 / 4, 1 / 2, 1 / 2)
_CHEAPEST, _FEWEST_RUNS = 1 / 32, 2
_SHORTLISTED, _FEWEST_SHORTLISTED = 48, 12
# A family that is far behind after half of the search keeps this share of a contender's runs.
_LEAST_SHARE = 0.3
# A final model may cost this many times the usual one of its budget, which they only do in time.
_DEAREST = 2.5


class Explorer:
    """What the search makes of the runs so far."""

    def __init__(self, question: Question, history: History) -> None:
        self.question, self._history, results = question, history, history.results
        seen = {trial: result for trial, result in results.items() if not trial.is_fresh or result.accuracy is None}
        variants = len({shape.variant for shape in question.shapes}) > 1
        self.forecast = Forecast(seen, question.val_images, variants, any(s.usual_side for s in question.shapes))
        self._unstable = [trial.config for trial, result in results.items() if result.accuracy is None]
        self._failed = {trial.config.shape for trial, result in results.items() if result.failed}
        self.outlook = cache(self._outlook)

    def _outlook(self, family: str, target: Target, at_any_price: bool = False) -> Outlook:
        shapes = trainable(self.question, family, target.budget)
        dearest = np.inf if at_any_price else _DEAREST * usual_price(self.question, family, target.budget)
        fitting = [s for s in shapes if s not in self._failed and shape_price(s, target.budget) <= dearest]
        return outlook(self.question, self.forecast, fitting or shapes, target, self._unstable)

    def best(self, family: str, target: Target) -> Config:
        found = self.outlook(family, target)
        return found.configs[found.best]

    def room(self, config: Config, target: Target) -> float:
        """Return how much better its family's best may be than some settings."""
        rivals = self.outlook(config.shape.family, target).shortlist(_SHORTLISTED)
        return self.forecast.room([Trial(each, target) for each in dict.fromkeys([config, *rivals])])

    def tried(self, family: str) -> set[Config]:
        return {trial.config for trial in self.forecast.trials if trial.family == family}

    def chances(self, target: Target) -> dict[str, float]:
        """Return roughly how likely each family is to be ahead of the best of the others."""
        looks = {family: self.outlook(family, target) for family in self.question.families}
        tops = {family: (each.mean.max(), each.deviation[each.mean.argmax()]) for family, each in looks.items()}
        chances = {}
        for family, (mean, deviation) in tops.items():
            rival = max((top for other, top in tops.items() if other != family), default=(-np.inf, 0.0))
            # Doubled, since settings that nobody has tried may hold more.
            chances[family] = float(ndtr((mean - rival[0]) / (2 * np.hypot(deviation, rival[1]))))
        return chances

    def _family_runs(
        self, family: str, targets: Sequence[Target], allowance: float, floor: float, widen: bool
    ) -> Iterator[tuple[Trial, float, float]]:
        """Yield runs with their prices and gains."""
        places: dict[Trial, int] = {}
        choices, first = [], list[int]()
        for target in targets:
            found = self.outlook(family, target)
            beyond = list(found.beyond_edges(self.tried(family)).values())[:1] if widen else []
            configs = found.shortlist(max(_FEWEST_SHORTLISTED, _SHORTLISTED // len(targets))) + beyond
            budgets = [target.budget / 2**halvings for halvings in range(round(-np.log2(floor)) + 1)]
            for config in configs:
                long_enough = [b for b in budgets if config.shape.steps(b) >= config.shape.fewest_steps]
                runs = [Trial(config, target._replace(budget=budget)) for budget in long_enough]
                for run in runs:
                    places.setdefault(run, len(places))
                first += [places[runs[-1]]] * (config in beyond and not first)
            choices.append(np.array([places[Trial(config, target)] for config in configs]))
        trials, trained = list(places), self._history.trunks()
        prices = [np.inf if t in self._history.results else t.price(trained.get(t.trunk, 0)) for t in trials]
        mean, covariance = self.forecast.joint(trials)
        chosen = most_informative(
            mean, covariance, choices, np.array(prices), 1.3 * self.forecast.noise, allowance, first
        )
        return ((trials[at], prices[at], gain) for at, gain in islice(chosen, self.question.round_size * len(targets)))

    def next_runs(
        self, targets: Sequence[Target], portion: float, left: float, progress: float
    ) -> tuple[list[Trial], float]:
        """Return runs that cost about `portion` and at most `left`, and their expected gain for a target.

        `progress` is the share of a fair search that is done.
        """
        stage, families = min(int(progress * ROUNDS + 0.5), ROUNDS - 1), self.question.families
        shares = dict.fromkeys(families, 1.0)
        if stage >= ROUNDS / 2:
            chances = [self.chances(target) for target in targets]
            shares = {f: np.clip(4 * max(each[f] for each in chances), _LEAST_SHARE, 1) for f in families}
        usual = {f: usual_price(self.question, f, max(target.budget for target in targets)) for f in families}
        spent = {
            f: sum(t.price() for each in self._history.rounds for t in each.trials if t.family == f and not t.is_fresh)
            for f in families
        }
        whole, weights = left + sum(spent.values()), sum(shares[family] * usual[family] for family in families)
        runs, gain = [], 0.0
        for family in sorted(families, key=lambda family: spent[family] / usual[family]):
            weight = shares[family] * usual[family] / weights
            allowance = min(portion * weight, left)
            fitting = 2 ** np.floor(np.log2(max(allowance / usual[family] / _FEWEST_RUNS, _CHEAPEST)))
            # A run that is dearer than a round allows draws on later rounds, or it would never be tried.
            limit = min(max(allowance, whole * weight - spent[family]), left)
            own: list[tuple[Trial, float, float]] = []
            for trial, price, each in self._family_runs(
                family, targets, limit, min(_FLOORS[stage], fitting), stage > 0
            ):
                if own and price > 2 * allowance:
                    break
                own.append((trial, price, each))
                allowance -= price
            runs += [trial for trial, _, _ in own]
            left -= sum(price for _, price, _ in own)
            gain += sum(each for _, _, each in own) * shares[family] / len(targets)
        return runs, gain
