"""A family's most promising settings for a target, by their forecast there."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from scaling.search.forecast import Forecast, features_of
from scaling.search.question import Config, Question, Shape, Target, Trial

RATES = tuple(float(f"{digit}e{power}") for power in range(-7, 2) for digit in (1, 2, 3, 5))
_DECAYS = (0.1, 0.3, 1, 3, 10, 30)
# The first range of rates, each way from the usual one. Later it follows the best.
_FIRST_RANGE = 10
_SAMPLED, _CLIMBERS, _FOR_EACH_SHAPE = 128, 3, 4
# The features that have edges: how far apart two values must be to differ, and what lies above and below.
_AXES = {
    "rate": (0.3, "a higher learning rate", "a lower learning rate"),
    "params": (0.5, "a larger model", "a smaller model"),
    "grid": (0.2, "a finer patch or stride", "a coarser patch or stride"),
    "side": (0.2, "a higher resolution", "a lower resolution"),
    "decay": (0.7, "more weight decay", "less weight decay"),
    "flips": (0.5, "mirroring", "no mirroring"),
    "crops": (0.4, "more cropping", "less cropping"),
}
_POOR = 0.4


def _nearest(values: Sequence[float], wanted: float) -> int:
    return int(np.abs(np.log(np.array(values) / wanted)).argmin())


def _decays(question: Question, shape: Shape) -> Sequence[float]:
    return question.decays or [float(f"{shape.usual_decay * factor:.2g}") for factor in _DECAYS]


def _sampled(question: Question, shapes: Sequence[Shape]) -> Iterator[Config]:
    """Yield each shape with the usual settings, and then a Sobol sample of the first ranges."""
    rates = question.rates or RATES
    usual = [(index / len(shapes) + 1e-9, 0.5, 0.4, 0.0) for index in range(len(shapes))]
    for place, rate, decay, augmentation in (*usual, *qmc.Sobol(4, seed=0).random(_SAMPLED)):
        decays = _decays(question, shape := shapes[int(place * len(shapes))])
        lr = rates[_nearest(rates, shape.usual_lr * _FIRST_RANGE ** (2 * rate - 1))]
        kinds = question.augmentations
        yield Config(shape, lr, decays[int(decay * len(decays))], kinds[int(augmentation * len(kinds))])


def _neighbours(question: Question, shapes: Sequence[Shape], config: Config) -> Iterator[Config]:
    """Yield the settings that differ from some in one way. Another shape takes the rate that suits it alike."""
    rates = question.rates or RATES
    at = _nearest(rates, config.lr)
    for shape in shapes:
        lr = rates[_nearest(rates, config.lr * shape.usual_lr / config.shape.usual_lr)]
        yield config._replace(shape=shape, lr=lr)
    yield from (config._replace(lr=lr) for lr in rates[max(0, at - 4) : at + 5])
    yield from (config._replace(weight_decay=decay) for decay in _decays(question, config.shape))
    yield from (config._replace(augmentation=kind) for kind in question.augmentations)


@dataclass(frozen=True)
class Outlook:
    """Many `configs`, with the `mean` and `deviation` of their forecasts at one target."""

    target: Target
    configs: list[Config]
    mean: np.ndarray
    deviation: np.ndarray

    @property
    def best(self) -> int:
        """The one to recommend. Of two with equal forecasts, that is the one that is better known."""
        return int(np.argmax(self.mean - 0.5 * self.deviation))

    @property
    def hopes(self) -> np.ndarray:
        return self.mean + 2 * self.deviation

    def shortlist(self, count: int) -> list[Config]:
        """Return the best by forecast and by hope in turn, with only a few of any one shape."""
        best, shapes = self.configs[self.best], Counter[Shape]()
        found = dict.fromkeys([best, *(config for config in self.configs if config[:3] == best[:3])])
        most = max(_FOR_EACH_SHAPE, count // len({config.shape for config in self.configs}))
        for index in np.column_stack([np.argsort(-each, kind="stable") for each in (self.mean, self.hopes)]).ravel():
            if (config := self.configs[index]) not in found:
                shapes[config.shape] += 1
                if shapes[config.shape] <= most:
                    found[config] = None
            if len(found) >= count:
                break
        return list(found)

    def beyond_edges(self, tried: Collection[Config]) -> dict[str, Config]:
        """Return settings that may be better, for each range whose best lies at the edge of what was `tried`.

        A run that was poor for some other reason says little about a range, so only good ones count.
        """
        own, found = features_of([Trial(config, self.target) for config in self.configs]), []
        counts = np.array([config in tried for config in self.configs]) & (self.mean > self.mean.max() - _POOR)
        for axis, (step, *names) in _AXES.items():
            for name, sign in zip(names, (1, -1), strict=True):
                edge, values = (sign * own[axis][counts]).max(initial=-np.inf), sign * own[axis]
                hopes = np.where(values > edge + step, self.mean + self.deviation, -np.inf)
                if values[self.best] > edge - step and hopes.max() > self.mean[self.best]:
                    found.append((-hopes.max(), name, int(hopes.argmax())))
        return {name: self.configs[at] for _, name, at in sorted(found)}


def outlook(
    question: Question, forecast: Forecast, shapes: Sequence[Shape], target: Target, unstable: Sequence[Config] = ()
) -> Outlook:
    """Forecast a sample of one family's settings, and climb from the best. Rates that were `unstable` are left out."""

    def allowed(config: Config) -> bool:
        return (
            config.augmentation in question.augmentations
            and config.lr in (question.rates or [config.lr])
            and config.weight_decay in (question.decays or [config.weight_decay])
            and not any(config.shape is other.shape and config.lr >= other.lr for other in unstable)
        )

    found = Outlook(target, [], np.zeros(0), np.zeros(0))
    more = [*_sampled(question, shapes), *(trial.config for trial in forecast.trials if trial.config.shape in shapes)]
    for _ in range(3):
        known = set(found.configs)
        if new := [config for config in dict.fromkeys(more) if config not in known and allowed(config)]:
            mean, deviation = forecast.of([Trial(config, target) for config in new])
            found = Outlook(
                target, found.configs + new, np.append(found.mean, mean), np.append(found.deviation, deviation)
            )
        if not found.configs:
            return outlook(question, forecast, shapes, target)
        tops = (*np.argsort(-found.mean, kind="stable")[:_CLIMBERS], found.best, found.hopes.argmax())
        more = [other for top in dict.fromkeys(tops) for other in _neighbours(question, shapes, found.configs[top])]
    return found
