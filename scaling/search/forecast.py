"""What a run would score on validation data, from the runs so far. Scores here are log-odds of accuracy.

The features are chosen so that what is learnt from a cheap run still holds for a dear one. `pace` is the number of
images seen against what suits the compute, and `rate` is the learning rate against what suits the size and the length.
The effects' sizes and scales started from a fit to benchmarks/search-sample.csv by marginal likelihood.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit, logit, softmax

from scaling.search.question import Result, Trial, code
from scaling.search.surrogate import APART, Effect, Features, Surrogate
from scaling.study.augmentations import AUGMENTATIONS

_EFFECTS = (
    Effect(0.3, {"family": APART}),
    Effect(0.3, {"guess": 1.2}),
    Effect(0.25, {"effort": 4.5, "data": 4.5}),
    Effect(0.08, {"family": APART, "effort": 3, "data": 4}),
    Effect(0.25, {"pace": 1.9, "effort": 6, "data": 6}),
    Effect(0.25, {"grid": 1.2, "side": 2, "params": 3, "effort": 4.5}),
    Effect(0.18, {"family": APART, "pace": 1.8, "grid": 0.8, "side": 1.7, "params": 2.4, "effort": 5.5, "data": 7}),
    Effect(0.03, {"shape": APART}),
    Effect(0.12, {"rate": 1.5, "pace": 3}),
    Effect(0.6, {"family": APART, "rate": 4}),
    Effect(0.12, {"family": APART, "rate": 1.6, "params": 2.5, "pace": 3}),
    Effect(0.18, {"flips": 1.5, "crops": 0.75, "epochs": 3}),
    Effect(0.08, {"decay": 1.7, "epochs": 2.5}),
    Effect(0.06, {"family": APART, "flips": 2, "crops": 1, "decay": 2, "epochs": 3, "grid": 2}),
)
_OF_VARIANTS = Effect(0.15, {"variant": APART, "rate": 2})
# Only with pretrained models, which differ from each other, and by how they are tuned, far more than sizes do.
_OF_PRETRAINED = (
    Effect(0.8, {"backbone": APART}),
    Effect(0.3, {"backbone": APART, "tuning": APART, "rate": 2, "effort": 4}),
    Effect(0.3, {"backbone": APART, "side": 0.8}),
)
_GAIN_FROM_PRETRAINING, _FEWER_IMAGES = 1.5, 300
# One seed's luck with one choice of settings, which lasts along its trunk. It is no part of their true score.
_LUCK = Effect(0.04, {"trunk": APART, "effort": 1.5})
# Whether it mirrors, and how hard it crops.
_CROPS = {"whole": 0, "shift": 1, "mild": 1, "inception": 1.5}
_AUGMENTATIONS = {name: (kind.mirror, _CROPS[kind.crop] + kind.deit) for name, kind in AUGMENTATIONS.items()}
_SEED_NOISE = 0.015
_CLIFF_WIDTH, _LOSS_IF_DIVERGED = 0.2, 3


def suitable_images(flops: np.ndarray | float, pretrained: np.ndarray | bool = False) -> np.ndarray:
    """Return a first guess at how many images a budget is best spread over. At 1e21 FLOPs it is near the paper's."""
    return 2e5 * (np.asarray(flops, float) / 2e11) ** 0.45 / np.where(pretrained, _FEWER_IMAGES, 1)


def features_of(trials: Sequence[Trial], results: Mapping[Trial, Result] | None = None) -> dict[str, np.ndarray]:
    """Describe some runs. With `results` they are the ones that were trained, and otherwise the mean over seeds."""
    rows = []
    for trial in trials:
        (shape, lr, weight_decay, augmentation), (budget, subset) = trial.config, trial.target
        steps = results[trial].steps if results else max(1, shape.steps(budget))
        trunk = code(f"{trial.config.settings()} {subset} {trial.seed}") if results else -1
        rows.append(
            (
                *(code(shape.family), code(shape.variant), shape.code, trunk, budget, subset, shape.params, shape.grid),
                *(
                    shape.image_size,
                    lr / shape.usual_lr * (steps / 1000) ** 0.15,
                    lr * weight_decay * steps * 0.1 / shape.usual_decay,
                ),
                *(steps * shape.batch_size, steps * shape.step_flops, *_AUGMENTATIONS[augmentation], shape.usual_side),
            )
        )
    family, variant, shapes, trunks, *positive, shrinkage, images, flops, flips, crops, usual_side = (
        np.array(rows, float).reshape(-1, 16).T
    )
    found = dict(zip(("effort", "data", "params", "grid", "side", "rate"), np.log(positive), strict=True))
    pretrained = usual_side > 0
    pace, epochs = np.log(images / suitable_images(flops, pretrained)), np.maximum(0, np.log(images) - found["data"])
    # AdamW's decay acts through lr x decay x steps, and does nothing while that is well under 1 (arXiv 2405.13698).
    decay = np.log1p(shrinkage)
    guess = 0.2 * found["effort"] - np.where(pace < 0, 0.07, 0.04) * pace**2 - 0.05 * found["rate"] ** 2
    guess -= 0.02 * decay**2 + 0.01 * epochs**2 + 0.3 * crops * (np.exp(-epochs / 3) - 0.25)
    too_small = np.maximum(0, np.log(np.maximum(usual_side, 1)) - found["side"])
    guess += pretrained * (_GAIN_FROM_PRETRAINING - 0.6 * too_small**2)
    return found | {
        **{"backbone": pretrained * family, "tuning": pretrained * variant},
        **{"family": family, "variant": variant, "trunk": trunks, "pace": pace, "epochs": epochs, "decay": decay},
        **{"shape": shapes, "flips": flips, "crops": crops, "guess": guess},
    }


def _cliff(rates: np.ndarray, diverged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rates from which a family's runs may diverge, each with its probability."""
    places = np.linspace(rates.min() - 1, rates.max() + 1, 60)
    risks = np.clip(expit((rates - places[:, None]) / _CLIFF_WIDTH), 0.02, 0.98)
    return places, softmax(np.log(np.where(diverged, risks, 1 - risks)).sum(axis=1))


class Forecast:
    """A surrogate fitted to some results. `noise` is the standard deviation of one good run's score.

    Runs that diverged have no score. They lower the forecast of their family's high rates.
    """

    def __init__(
        self, results: Mapping[Trial, Result], val_images: int, variants: bool = False, pretrained: bool = False
    ) -> None:
        self.trials = [trial for trial, result in results.items() if not result.failed]
        features = features_of(self.trials, results)
        accuracy = np.array([results[trial].accuracy for trial in self.trials], float)
        diverged, family = np.isnan(accuracy), features["family"]
        self._cliffs = {
            own: _cliff(features["rate"][family == own], diverged[family == own]) for own in np.unique(family[diverged])
        }
        features = {name: column[~diverged] for name, column in features.items()}
        accuracy = (accuracy[~diverged] * val_images + 1) / (val_images + 2)
        # Models get largely the same images wrong, so about a third of the binomial variance is a run's own.
        best = accuracy.max() if len(accuracy) else 0.5
        noise = np.sqrt(_SEED_NOISE**2 + 0.35 / (val_images * best * (1 - best)))
        effects = (*_EFFECTS, *[_OF_VARIANTS] * variants, *_OF_PRETRAINED * pretrained)
        self._surrogate = Surrogate(effects, features, logit(accuracy), np.full(len(accuracy), noise), _LUCK)
        self.noise = float(noise * self._surrogate.noise_factor)

    def _loss_from_risk(self, features: Features) -> np.ndarray:
        loss = np.zeros(len(features["rate"]))
        for family, (places, weights) in self._cliffs.items():
            own = features["family"] == family
            loss[own] = _LOSS_IF_DIVERGED * expit((features["rate"][own, None] - places) / _CLIFF_WIDTH) @ weights
        return loss

    def of(self, trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of some runs' true scores."""
        mean, deviation = self._surrogate.forecast(features := features_of(trials))
        return mean - self._loss_from_risk(features), deviation

    def joint(self, trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance = self._surrogate.joint(features := features_of(trials))
        return mean - self._loss_from_risk(features), covariance

    def room(self, trials: Sequence[Trial]) -> float:
        """Return by how much accuracy the best of some runs may beat the first, as a root mean square."""
        mean, covariance = self.joint(trials)
        draws = expit(
            np.random.default_rng(0).multivariate_normal(mean, covariance, 400, check_valid="ignore", method="eigh")
        )
        return float(np.sqrt(np.mean((draws.max(axis=1) - draws[:, 0]) ** 2)))
