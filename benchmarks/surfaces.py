"""Synthetic questions with a known truth. Their surfaces are fitted to real runs, then varied and made to mislead."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import expit, logit, ndtri

from scaling.families import PAPER_FAMILIES
from scaling.search.outlook import RATES
from scaling.search.question import Config, Question, Result, Target
from scaling.study.timings import Timings
from scaling.sweep.resolve import Resolver
from scaling.workflows.shapes import Prices, Shapes

KINDS = ("plain", "curves cross", "rate out of range", "noisy family", "rates diverge")
BUDGET, SUBSET, VAL_IMAGES, TEST_IMAGES = 2e11, 45_000, 5000, 10_000
AUGMENTATIONS, DECAYS = ("flip", "none", "pad_crop"), (0.01, 0.03, 0.1, 0.3, 1, 3)
# Where the fit starts. The first five are fitted for each family, and all are positive.
START = {"top": 2.5, "small": 0.3, "short": 0.7, "lr": 0.005, "grid": 2.0}
START |= {"small_power": 0.4, "short_power": 0.5, "fine": 0.15, "blur": 0.1, "slow": 0.06, "fast": 0.08}
START |= {"lr_size": 0.2, "lr_steps": 0.1, "crop": 0.6, "flip": 0.1, "repeat": 0.3, "help": 0.3, "decay": 0.02}
OWN = list(START)[:5]


def best_lr(c, runs):
    return c["lr"] * (runs["params"] / 3e4) ** -c["lr_size"] * (runs["steps"] / 500) ** -c["lr_steps"]


def log_odds(c, runs):
    """Return the scores of some runs of one family under the coefficients `c`. This is not the search's own form."""
    images, rate = 64 * runs["steps"], np.log(runs["lr"] / best_lr(c, runs))
    crops, flips = runs["augmentation"] == "pad_crop", runs["augmentation"] != "none"
    repeats = np.log1p(images / runs["subset_size"] / 10) / (1 + c["help"] * (crops + flips / 2))
    useful = 1 / (1 / images + 1 / (50 * runs["subset_size"]))
    return (
        c["top"]
        - c["small"] * (runs["params"] / 3e4) ** -c["small_power"]
        - c["short"] * (useful / 3e4) ** -c["short_power"]
        - c["fine"] * np.log(runs["grid"] / c["grid"]) ** 2
        - c["blur"] * np.log(32 / runs["image_size"]) ** 2
        - np.where(rate < 0, c["slow"], c["fast"]) * rate**2
        - (c["crop"] * crops + c["flip"] * flips) / (1 + repeats)
        - c["repeat"] * repeats
        - c["decay"] * (np.log1p(runs["lr"] * runs["weight_decay"] * runs["steps"]) - repeats / 2) ** 2
    )


@cache
def fitted():
    """Return each family's coefficients for the real runs, and how far those lie from the fit, in points."""
    runs = pd.read_csv(Path(__file__).with_name("search-sample.csv"))
    runs["grid"] = runs["image_size"] / runs["patch_size"].fillna(runs["stem_stride"])
    runs["accuracy"] = (runs["val/accuracy"] + 2 * runs["test/accuracy"]) / 3
    own = {family: {k: v.to_numpy() for k, v in rows.items()} for family, rows in runs.groupby("family")}
    keys = [(family, key) for family in own for key in OWN] + [(None, key) for key in START if key not in OWN]
    start = np.log([START[key] for _, key in keys])

    def unpack(x):
        return {f: {key: np.exp(v) for (g, key), v in zip(keys, x, strict=True) if g in (f, None)} for f in own}

    def errors(x):
        return np.concatenate([expit(log_odds(c, own[f])) - own[f]["accuracy"] for f, c in unpack(x).items()])

    best = least_squares(lambda x: np.append(errors(x), 0.03 * (x - start)), start, loss="soft_l1", f_scale=0.03).x
    return unpack(best), 100 * float(np.median(np.abs(errors(best))))


@cache
def the_question():
    """Return what `ask` would search for ten classes at 32 px."""
    shapes, prices = (
        Shapes(PAPER_FAMILIES, {"data": "shapes-count"}, {}, Resolver()),
        Prices("flops", "flops", Timings({}, False), 0, 0),
    )
    shapes.list_for(BUDGET, BUDGET, 32, prices, lambda _: 0)
    listed = tuple(shapes.shape(settings, prices) for settings in shapes.listed())
    return Question(listed, (Target(BUDGET, SUBSET),), AUGMENTATIONS, VAL_IMAGES)


def columns(configs, budget):
    rows = [
        (c.shape.params, c.shape.grid, c.shape.image_size, c.shape.steps(budget), c.lr, c.weight_decay) for c in configs
    ]
    names = ("params", "grid", "image_size", "steps", "lr", "weight_decay")
    found = dict(zip(names, np.array(rows, float).T, strict=True))
    return found | {"augmentation": np.array([c.augmentation for c in configs]), "subset_size": SUBSET}


@dataclass
class Family:
    """`late` is what its dearer shapes lose in short runs. A run diverges near `unstable` times its best rate."""

    coefficients: dict
    roughness: dict
    steepness: float
    noise: float = 0.003
    late: float = 0.0
    unstable: float = np.inf
    offset: float = 0.0

    def accuracy(self, configs, budget):
        runs = columns(configs, budget)
        score = self.steepness * log_odds(self.coefficients, runs) + [self.roughness[c.shape] for c in configs]
        dearness = (runs["steps"] * BUDGET / budget / 3000) ** -0.5
        return 0.1 + 0.9 * expit(score + self.offset - self.late * np.log(BUDGET / budget) * dearness)

    def risk(self, configs, budget):
        runs = columns(configs, budget)
        return expit(12 * (np.log(runs["lr"] / best_lr(self.coefficients, runs)) - np.log(self.unstable)))

    def truth(self, configs):
        """Return the mean over seeds at the budget, in which one that diverges counts as 0."""
        return self.accuracy(configs, BUDGET) * (1 - self.risk(configs, BUDGET))


class World:
    """One question. `best` has each family's true best, and `lead` is the leader's, in points."""

    def __init__(self, question, seed):
        self.seed, self.kind, rng = seed, KINDS[seed % len(KINDS)], np.random.default_rng(seed)
        order = [str(family) for family in rng.permutation(question.families)]
        self.lead = 0.0 if rng.random() < 0.15 else rng.uniform(0, 4)
        tops = rng.uniform(0.45, 0.88) - np.array([0, self.lead, self.lead + rng.uniform(0, 3)]) / 100
        # Fashion-MNIST likes a coarse grid and no crops, and other data less so.
        shared = {key: np.exp(rng.normal(0, 0.3)) for key in START} | {"grid": np.exp(rng.uniform(0, 1.4))}
        shared |= {"crop": rng.uniform(0, 1), "flip": rng.uniform(-1, 1), "small": np.exp(rng.uniform(-0.5, 1.5))}
        steepness, misled = rng.uniform(0.4, 1), order[int(rng.random() < 0.25)]
        self.families, self.best = {}, {}
        for name, top in zip(order, tops, strict=True):
            own = {key: value * shared[key] for key, value in fitted()[0][name].items()}
            own |= {key: own[key] * np.exp(rng.normal(0, 0.6 if key == "lr" else 0.25)) for key in OWN}
            shapes = [shape for shape in question.shapes if shape.family == name]
            family = self.families[name] = Family(own, {shape: rng.normal(0, 0.02) for shape in shapes}, steepness)
            if name == misled:
                family.late = 0.15 * (self.kind == "curves cross")
                family.noise *= 3.3 if self.kind == "noisy family" else 1
                own["lr"] *= 25.0 ** rng.choice([-1, 1]) if self.kind == "rate out of range" else 1
            family.unstable = rng.uniform(1.5, 3) if self.kind == "rates diverge" else np.inf
            # Each shape's best rate is near its own optimum, or below it where runs diverge.
            near = best_lr(own, columns([Config(shape, 1, 0, "") for shape in shapes], BUDGET))
            everything = [
                Config(shape, lr, decay, augmentation)
                for shape, centre in zip(shapes, near, strict=True)
                for lr in RATES
                if centre / 4 < lr < 2 * centre
                for decay in DECAYS
                for augmentation in AUGMENTATIONS
            ]
            scores = family.truth(everything)
            leaders = [everything[at] for at in np.argsort(-scores)[:30]]
            for _ in range(4):
                family.offset += logit((top - 0.1) / 0.9) - logit((family.truth(leaders).max() - 0.1) / 0.9)
            self.best[name] = float(family.truth(leaders).max())

    def normal(self, *key, size=None):
        return np.random.default_rng([self.seed, zlib.crc32(repr(key).encode())]).standard_normal(size)

    def answers(self, trial, split):
        """Return which images a run gets right. Some are hard for all, some for these settings, some for this run."""
        family, settings = self.families[trial.family], trial.config.settings()
        luck = 0.8 * self.normal(settings, trial.seed) + 0.6 * self.normal(settings, trial.seed, trial.target)
        mean = family.accuracy([trial.config], trial.target.budget)[0]
        # Poor settings are noisier.
        accuracy = np.clip(mean + luck * (family.noise + 0.06 * max(0, self.best[trial.family] - mean)), 0.01, 0.99)
        size = VAL_IMAGES if split == "val" else TEST_IMAGES
        parts = {0.7: (), 0.08: (trial.family,), 0.07: (settings,), 0.15: (settings, trial.seed, trial.target)}
        return sum(share**0.5 * self.normal(split, *key, size=size) for share, key in parts.items()) < ndtri(accuracy)

    def train(self, trial):
        steps, family = trial.config.shape.steps(trial.target.budget), self.families[trial.family]
        diverged = self.normal("risk", trial.config.settings(), trial.seed) < ndtri(
            family.risk([trial.config], trial.target.budget)[0]
        )
        return Result(None if diverged else float(self.answers(trial, "val").mean()), steps, steps)

    def truth(self, config):
        return float(self.families[config.shape.family].truth([config])[0])
