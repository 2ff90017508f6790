"""How often `ask`'s verdict is right, on synthetic questions whose truth is known: python benchmarks/search.py

The surfaces are random bowls over made-up settings. Nothing in them comes from the recipes or from real runs. It exits
with 1 if ties get a false winner clearly more often than 5% of the time, in any kind of question or over all.
"""

import argparse
import math
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from targets import is_clear_miss

from scaling.asking.search import Search
from scaling.families.space import Choice, Log
from scaling.optimize.steps import steps_between
from scaling.stats.contest import Contest
from scaling.study.journal import Place, Trial
from scaling.study.run import SEARCH_LABEL
from scaling.tables.metric import Metric
from scaling.tables.table import Table

# The verdict is given at the goal. The search starts at the scout, which is cheaper.
GOAL = Place(8e12, 1000)
SCOUT = Place(1e12, 1000)
# In one question of three the second family's best is this far ahead. The others are exact ties.
LEAD = 0.03
NUMBERS = {
    "width": Log(4, 4096, multiple_of=4),
    "lr": Log(1e-7, 10, step=2),
    **dict.fromkeys(["depth", "decay", "other"], Log(1e-3, 1e3)),
}
SPACE = NUMBERS | {"optimizer": Choice("a", "b"), "pool": Choice("a", "b", "c")}
START = {"width": 64, "lr": 0.01, "depth": 1.0, "decay": 1.0, "other": 1.0, "optimizer": "a", "pool": "a"}


@dataclass(frozen=True)
class Kind:
    """A kind of question, by what is awkward about its second family.

    `distance` is how far its start is from its best settings, and `drift` how far the best at the cheaper budget is
    from the best at the goal, both in steps. With `has_cliff`, a rate nearly a step above the best diverges.
    """

    distance: float = 0.7
    seed_noise: float = 0.004
    val_images: int = 3000
    drift: float = 0.3
    has_cliff: bool = False


KINDS = {
    "Plain": Kind(),
    "One recipe is far off": Kind(distance=2.5),
    "One family is 3 times as noisy": Kind(seed_noise=0.012),
    "300 validation images": Kind(val_images=300),
    "Cheap runs mislead": Kind(drift=1.5),
    "High rates diverge": Kind(has_cliff=True),
}


class Surface:
    """A family whose best accuracy at the goal is `top`. It stands in for an `Entrant`."""

    space = SPACE
    size_key = "width"
    main_keys = ("optimizer", "pool", "depth", "decay")

    def __init__(self, name: str, top: float, kind: Kind, rng: np.random.Generator) -> None:
        self.name = name
        self.top = top
        self.kind = kind
        self._salt = int(rng.integers(2**31))
        self._best = rng.normal(0, kind.distance, len(NUMBERS))
        self._drift = rng.normal(0, kind.drift, len(NUMBERS))
        self._mixing = np.diag(rng.uniform(0.02, 0.1, len(NUMBERS))) + rng.normal(0, 0.012, (len(NUMBERS),) * 2)
        # The start's own choice is usually the best.
        effects = {key: np.append(0, rng.normal(-0.02 / kind.distance, 0.02, 2)) for key in ("optimizer", "pool")}
        effects["optimizer"] = effects["optimizer"][:2]
        self._effects = {key: dict(zip("abc", gains - gains.max(), strict=False)) for key, gains in effects.items()}

    def starts(self, place: Place) -> list[dict]:
        return [START]

    def repaired(self, settings: dict, before: dict) -> dict:
        return settings

    def reshaped(self, before: dict, key: str, value: float, place: Place) -> dict:
        return before | {key: value}

    def trial(self, settings: dict, place: Place, reason: str = "") -> Trial:
        name = repr([settings[key] for key in SPACE])
        return Trial(family=self.name, settings=settings, place=place, reason=reason, settings_id=name)

    def truth(self, settings: dict, place: Place) -> float:
        """Return the accuracy without noise. A tenth of the budget loses 6 points, and bad settings up to 40."""
        offsets = np.array([steps_between(values, START[key], settings[key]) for key, values in NUMBERS.items()])
        offsets -= self._best if place == GOAL else self._best + self._drift
        lr_offset = offsets[list(NUMBERS).index("lr")]
        if self.kind.has_cliff and lr_offset > 0.8:
            return math.nan
        loss = np.sum((self._mixing @ offsets) ** 2) - sum(self._effects[key][settings[key]] for key in self._effects)
        return self.top - 0.06 * math.log10(GOAL.budget / place.budget) - 0.4 * math.tanh(loss / 0.4)

    def score(self, trial: Trial, split: str, images: int) -> float:
        """The images' luck is the same for all seeds of a setting, and a seed's for both splits."""

        def luck(*parts: object) -> float:
            return np.random.default_rng([self._salt, zlib.crc32(repr(parts).encode())]).normal()

        truth = self.truth(trial.settings, trial.place)
        # Of the validation images' luck, half is the same for all settings, and cannot mislead a search.
        image_noise = math.sqrt(truth * (1 - truth) / images / (2 if split == "val" else 1))
        image_luck = image_noise * luck(trial.settings_id, trial.place, split)
        seed_luck = self.kind.seed_noise * luck(trial.settings_id, trial.place, trial.seed)
        return truth + image_luck + seed_luck


def surfaces(kind: Kind, lead: float, seed: int) -> list[Surface]:
    """The second family has the awkwardness, and its best is `lead` ahead of the first's."""
    rng = np.random.default_rng(seed)
    plain = Kind(val_images=kind.val_images)
    return [Surface("first", 0.7, plain, rng), Surface("second", 0.7 + lead, kind, rng)]


def new_search(families: list[Surface], test_images: int = 10_000, tolerance: float = 0.005) -> Search:
    by_name = {family.name: family for family in families}

    def judge(trials, goal, searched):
        rows = pd.DataFrame(
            {"family": trial.family, "seed": trial.seed, "train_flops": goal.budget, "sweep": SEARCH_LABEL}
            | {"val/accuracy": trial.score, "test/images": test_images}
            | {"test/accuracy": by_name[trial.family].score(trial, "test", test_images)}
            for trial in trials
        )
        table = Table(rows.fillna(0))
        return Contest(table, Metric.of(table), "flops").at(goal.budget, 100 * tolerance, searched)

    return Search(
        entrants=families,
        goals=[GOAL],
        scout=SCOUT,
        tolerance=tolerance,
        price=lambda trials: sum(trial.place.budget for trial in trials),
        judge=judge,
        val_images=families[0].kind.val_images,
    )


def run(search: Search, budgets_per_family: float):
    """Take a search to its end, and return its verdict."""
    by_name = {family.name: family for family in search.entrants}
    spend = budgets_per_family * len(by_name) * search.goals[-1].budget
    while round_ := search.next_round(spend, spend - search.price(search.trials)):
        for trial in round_.trials:
            family = by_name[trial.family]
            trial.score = family.score(trial, "val", family.kind.val_images)
            trial.run_id = "0"
        search.rounds.append(round_)
    return search.verdict(search.tunings(), search.goals[-1])


def one_question(case: tuple[str, float, float, int]) -> dict:
    kind, lead, spend, seed = case
    families = surfaces(KINDS[kind], lead, seed)
    search = new_search(families)
    verdict = run(search, spend)
    picks = [tuning.pick(GOAL) for tuning in search.tunings()]
    regrets = [family.top - family.truth(pick.settings, GOAL) for family, pick in zip(families, picks, strict=True)]
    winner = verdict.comparison.winner
    return {
        "kind": kind,
        "spend": spend,
        "false winner, in a tie": np.nan if lead else winner is not None,
        "false winner, 3 points behind": winner == "first" if lead else np.nan,
        "right winner, 3 points ahead": winner == "second" if lead else np.nan,
        "tuned": 1 - len(verdict.searched.remaining_gain) / 2,
        "regret in points": np.nanmean(regrets),
        "allowed for": np.mean(list(verdict.searched.tuning_error.values())),
        "regret of the start": np.nanmean([family.top - family.truth(START, GOAL) for family in families]),
    }


def main(arguments: argparse.Namespace) -> None:
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.questions)
    cases = []
    for seed in seeds:
        cycle, kind_number = divmod(seed, len(KINDS))
        lead = LEAD if cycle % 3 == 0 else 0.0
        cases += [(list(KINDS)[kind_number], lead, spend, seed) for spend in arguments.spends]
    with ProcessPoolExecutor(arguments.workers) as pool:
        rows = pd.DataFrame(pool.map(one_question, cases))
    columns = list(rows.columns[2:])
    rows[columns] = 100 * rows[columns].astype(float)
    by_kind = rows.groupby("kind", sort=False)[columns].mean()
    print(pd.concat([by_kind, rows.groupby("spend")[columns].mean()]).round(1).to_string())
    false_winners = rows["false winner, in a tie"].dropna() > 0
    samples = [false_winners, *(of_kind for _, of_kind in false_winners.groupby(rows["kind"]))]
    sys.exit(any(is_clear_miss(sample.sum(), len(sample), (0, 0.05), len(samples)) for sample in samples))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=180)
    parser.add_argument("--spends", type=float, nargs="+", default=[10, 40], help="In budgets, for each family.")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--workers", type=int)
    main(parser.parse_args())
