"""Synthetic studies with a known truth, and what `compare_families` makes of them. The tests run some of these too."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from scaling.stats.compare import whole_comparison
from scaling.stats.contest import Contest
from scaling.stats.question import budget_and_cost
from scaling.tables.metric import Metric
from scaling.tables.read import as_table


@dataclass(frozen=True)
class Family:
    """A family's settings, by how many points each is below its best. All noise is in points too.

    Of a seed's variance, `trunk` is shared by a setting's budgets and `shared` by all settings. `bad` is the chance
    that a seed loses `drop` points, and `wilder` is the noise that a setting gains for each point that it is worse,
    unless it is `calm_within` so many points of the best.
    """

    best: float = 85.0
    below: tuple[float, ...] = (0.0,)
    seeds: int | tuple[int, ...] = 3
    noise: float = 0.3
    trunk: float = 0.5
    shared: float = 0.0
    bad: float = 0.0
    drop: float = 3.0
    wilder: float = 0.0
    calm_within: float = 0.0
    heavy_tails: bool = False


@dataclass(frozen=True)
class Design:
    """Families, each with `budgets` that double, and gain `gain` points when they do."""

    families: dict[str, Family]
    budgets: int = 1
    gain: float = 1.5
    val_test_correlation: float = 0.9
    test_images: int | None = None
    targets: dict[str, tuple[float, float]] = field(default_factory=dict)


def true_score(family, below):
    return (family.best - below - family.bad * family.drop) / 100


def seed_errors(family, shape, rng):
    """Return [settings, seeds, budgets] errors of unit variance, correlated as the family says."""
    settings, seeds, _ = shape

    def unit(size):
        return rng.standard_t(3, size) / 3**0.5 if family.heavy_tails else rng.standard_normal(size)

    of_seed = np.sqrt(family.shared) * unit((1, seeds, 1))
    of_trunk = np.sqrt(family.trunk) * unit((settings, seeds, 1))
    of_run = np.sqrt(1 - family.shared - family.trunk) * unit(shape)
    return of_seed + of_trunk + of_run


def draw_family(design, family, rng):
    """Return one family's runs. A setting is told by its learning rate."""
    below = np.array(family.below)
    seeds = np.broadcast_to(family.seeds, len(below))
    shape = (len(below), seeds.max(), design.budgets)
    setting, seed, budget = np.indices(shape)

    rho = design.val_test_correlation
    val_errors = seed_errors(family, shape, rng)
    test_errors = rho * val_errors + np.sqrt(1 - rho**2) * seed_errors(family, shape, rng)
    went_bad = rng.random((len(below), seeds.max(), 1)) < family.bad
    mean = family.best - below[setting] - design.gain * (design.budgets - 1 - budget)
    mean = mean - np.where(went_bad, family.drop, 0)
    noise = family.noise + np.where(below[setting] > family.calm_within, family.wilder * below[setting], 0)
    val = (mean + noise * val_errors) / 100
    test = (mean + noise * test_errors) / 100
    if design.test_images:
        # One test set suits a family better or worse, at all its settings.
        share = family.best / 100
        test += rng.normal(0, np.sqrt(share * (1 - share) / design.test_images))

    columns = {
        "lr": 1e-4 * 2.0**setting,
        "seed": seed,
        "train_flops": 1e15 * 2.0**budget,
        "val/accuracy": val.clip(0, 1),
        "test/accuracy": test.clip(0, 1),
    }
    if design.test_images:
        columns["test/images"] = np.full(shape, design.test_images)
    was_run = seed < seeds[setting]
    return pd.DataFrame({column: values[was_run] for column, values in columns.items()})


def draw(design, rng):
    """Return one study's table."""
    tables = [draw_family(design, family, rng).assign(family=name) for name, family in design.families.items()]
    return pd.concat(tables, ignore_index=True)


def judge(design, comparison):
    """Return what one comparison got right or wrong. The truth of a family is that of the setting that was chosen."""
    families = design.families
    truth = {}
    for standing in comparison.ranking:
        family = families[standing.family]
        setting = round(np.log2(standing.lr / 1e-4))
        halvings = np.log2(comparison.budget / standing.model_cost)
        truth[standing.family] = true_score(family, family.below[setting] + design.gain * halvings)
    best = {name: true_score(family, 0) for name, family in families.items()}
    leaders = [name for name in best if best[name] > max(best.values()) - 1e-12]
    first, second = (standing.family for standing in comparison.ranking[:2])
    held = {standing.family: standing.low <= truth[standing.family] <= standing.high for standing in comparison.ranking}
    return {
        "first holds": held[next(iter(families))],
        "last holds": held[list(families)[-1]],
        "margin holds": comparison.margin.low <= truth[first] - truth[second] <= comparison.margin.high,
        "called": leaders == [comparison.winner],
        "false winner": comparison.winner is not None and leaders != [comparison.winner],
        "best ruled out": leaders[0] in comparison.ruled_out,
        "regret exceeded": max(truth.values()) - truth[first] > comparison.max_regret + 1e-12,
        "lead or crossing": any(
            crossover.status in ("crossing", "no crossing in the measured range") and crossover.before
            for crossover in comparison.crossovers
        ),
    }


def compared(runs, budget=None):
    """Return what `compare_families` does, but for the exponents, which take longest and have their own benchmark."""
    table = as_table(runs)
    amount, unit = budget_and_cost(table, budget, None)
    return whole_comparison(Contest(table, Metric.of(table), unit), amount)


def simulate(design, studies, seed=0):
    """Return the share of some studies in which each thing happened."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(judge(design, compared(draw(design, rng))) for _ in range(studies)).mean()


# The range in which each share should lie. The intervals are at 90%.
HOLDS = (0.86, 0.97)
SELDOM = (0.0, 0.05)
HONEST = {"first holds": HOLDS, "last holds": HOLDS, "false winner": SELDOM, "best ruled out": SELDOM}
# Three sizes and three rates.
GRID = tuple(size + rate for size, rate in itertools.product([0, 1, 2.5], [0, 0.8, 3]))


def pair(family, lead=0.0, other=None, targets=HONEST, **options):
    """Return a design of two families, in which the first one's best is `lead` points ahead."""
    other = replace(other or family, best=family.best - lead)
    return Design({"vit": family, "resnet": other}, targets=targets, **options)


CORE = {
    "A lead of 1.2 points, two seeds, in a grid": pair(
        Family(below=GRID, seeds=2, wilder=0.1), 1.2, budgets=3, targets=HONEST | {"called": (0.7, 1.0)}
    ),
    "The best setting has 2 seeds and the rest 8": pair(Family(below=(0, 1, 1, 1.5, 2), seeds=(2, 8, 8, 8, 8)), 1.2),
    "12 equal settings, 5 seeds, one family noisier": pair(
        Family(below=(0,) * 12, seeds=5, noise=0.9), other=Family(below=(0,) * 12, seeds=5)
    ),
    "15% of seeds go bad, in a grid": pair(Family(below=GRID, seeds=5, bad=0.15), budgets=3),
    "Equal families over 6 budgets": pair(Family(), budgets=6, targets=HONEST | {"lead or crossing": SELDOM}),
}
AWKWARD = {
    "That lead, with a third family": Design(
        {name: Family(best, GRID, 2, wilder=0.1) for name, best in (("vit", 85), ("hybrid", 83), ("resnet", 83.8))},
        budgets=3,
        targets=HONEST | {"called": (0.7, 1.0)},
    ),
    "That lead, with the other settings 3 points off": pair(
        Family(below=(0, 3, 3, 5, 8), seeds=2, wilder=0.1), 1.2, budgets=3, gain=4
    ),
    "Only settings over 2 points off are noisier": pair(
        Family(below=GRID, seeds=2, wilder=0.3, calm_within=2), budgets=3
    ),
    "One setting, two seeds": pair(Family(seeds=2)),
    "One setting, three seeds, one family noisier": pair(
        Family(noise=0.9), other=Family(), targets=HONEST | {"last holds": (0.86, 1.0)}
    ),
    "One setting, 15% of 5 seeds go bad": pair(Family(seeds=5, bad=0.15, drop=2)),
    "One setting, 15% of 8 seeds go bad": pair(Family(seeds=8, bad=0.15, drop=5)),
    "15% of 3 seeds lose 10 points, in a grid": pair(Family(below=GRID, bad=0.15, drop=10), budgets=3),
    "Heavy tails": pair(Family(below=GRID, heavy_tails=True), budgets=3),
    "One setting 0.5 points above 11 equal ones": pair(Family(below=(0, *[0.5] * 11))),
    "2 seeds for a setting 0.4 points above those with 8": pair(Family(below=(0, *[0.4] * 4), seeds=(2, 8, 8, 8, 8))),
    "40 equal settings against one": pair(Family(below=(0,) * 40, seeds=2), other=Family(seeds=5)),
    "12 equal settings, validation is the test": pair(Family(below=(0,) * 12), val_test_correlation=1),
    "12 equal settings, unrelated validation noise": pair(Family(below=(0,) * 12), val_test_correlation=0),
    "A seed's luck reaches all settings": pair(Family(below=GRID, trunk=0.2, shared=0.6), budgets=3),
    "Budgets that gain nothing": pair(
        Family(trunk=0), budgets=8, gain=0, targets=HONEST | {"lead or crossing": SELDOM}
    ),
    "Independent budgets": pair(Family(trunk=0), budgets=9, targets=HONEST | {"lead or crossing": SELDOM}),
    "Budgets that share nearly all their noise": pair(
        Family(seeds=2, trunk=0.95), budgets=9, targets=HONEST | {"lead or crossing": SELDOM}
    ),
    "Five equal families": Design(dict.fromkeys("abcde", Family(below=GRID, seeds=2)), targets=HONEST),
    "500 test images": pair(Family(below=GRID), test_images=500),
}
