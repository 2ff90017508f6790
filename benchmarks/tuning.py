"""`ask` against Optuna's TPE with five times the FLOPs, on real training: python benchmarks/tuning.py DATA ask tpe

TPE searches the keys that `ask` does. It starts from the recipe, and keeps within two of `ask`'s steps of it, since
over their whole ranges it would spend its runs on absurd settings. Both picks are scored with fresh seeds. Runs are
kept in --out, so the same command continues.
"""

import argparse
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

import scaling
from scaling.asking.entrants import Entrant
from scaling.asking.question import Question
from scaling.asking.runs import Runs
from scaling.asking.setup import Setup
from scaling.optimize.steps import stepped
from scaling.study.folder import Study
from scaling.study.journal import FIRST_FRESH_SEED, Place
from scaling.study.timings import Timings

REACH = 2


def distributions(entrant: Entrant, recipe: dict) -> dict[str, BaseDistribution]:
    space: dict[str, BaseDistribution] = {}
    for key, values in entrant.space.items():
        if isinstance(values, scaling.Choice):
            space[key] = CategoricalDistribution(list(dict.fromkeys([*values.values, recipe[key]])))
        else:
            low, high = (stepped(values, recipe[key], steps) for steps in (-REACH, REACH))
            space[key] = FloatDistribution(low, high, log=True)
    return space


def scores_of(sweeps: list[dict], column: str, arguments: argparse.Namespace, pool: scaling.WorkerPool) -> list[float]:
    """A run that diverged scores 0."""
    scaling.run_sweeps(sweeps, arguments.out / "tpe", quiet=True, workers=arguments.workers, pool=pool)
    results = map(Study(arguments.out / "tpe").result, scaling.plan_sweeps(sweeps).requested)
    return [result["metrics"][column] if result else 0 for result in results]


def by_tpe(family: str, arguments: argparse.Namespace, pool: scaling.WorkerPool) -> dict:
    question = Question.checked(arguments.data, "1e20 flops", f"{arguments.budget} flops", models=family)
    runs = Runs(question, arguments.out, scaling.Resources(), Timings({}, on_gpu=False), workers=1)
    (entrant,) = Setup(runs, arguments.out).entrants
    place = Place(arguments.budget, len(runs.source.train))
    recipe = entrant.starts(place)[0]
    space = distributions(entrant, recipe)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, constant_liar=True))
    study.enqueue_trial({key: recipe[key] for key in space})
    tried = []
    while len(tried) < 5 * arguments.spend:
        asked = []
        while len(asked) < 2:
            proposal = study.ask(space)
            settings = {
                key: entrant.space[key].nearest(value) if isinstance(entrant.space[key], scaling.Log) else value
                for key, value in proposal.params.items()
            }
            if trial := entrant.trial(entrant.repaired(settings, settings), place):
                keys = runs.keys(trial)
                del keys["transfer"]
                asked.append((proposal, keys))
            else:
                study.tell(proposal, 0)
        scores = scores_of([keys for _, keys in asked], "val/accuracy", arguments, pool)
        for (proposal, keys), score in zip(asked, scores, strict=True):
            study.tell(proposal, score)
            tried.append((score, keys))
    return max(tried, key=lambda pair: pair[0])[1] | {"max_test_images": None}


def by_ask(family: str, arguments: argparse.Namespace, pool: scaling.WorkerPool) -> dict:
    spend = f"{arguments.spend * arguments.budget} flops"
    options = {"models": family, "workers": arguments.workers, "quiet": True, "pool": pool}
    answer = scaling.ask(arguments.data, arguments.out / "ask", spend, f"{arguments.budget} flops", **options)
    return answer.answers[0].picks[family].settings


def main(arguments: argparse.Namespace) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    searches = {"ask": by_ask, "tpe": by_tpe}
    with scaling.WorkerPool() as pool:
        for family in arguments.families:
            for side in arguments.sides:
                pick = searches[side](family, arguments, pool)
                seeds = [pick | {"seed": FIRST_FRESH_SEED + number} for number in range(arguments.seeds)]
                scores = [100 * score for score in scores_of(seeds, "test/accuracy", arguments, pool)]
                each = ", ".join(f"{score:.1f}" for score in scores)
                print(f"{family}, by {side}: {sum(scores) / len(scores):.1f} ({each})\n  {pick}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("sides", nargs="+", choices=["ask", "tpe"])
    parser.add_argument("--families", nargs="+", default=["vit", "resnet"])
    parser.add_argument("--budget", type=float, default=2e11)
    parser.add_argument("--spend", type=int, default=10, help="In budgets, for `ask`.")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("studies/tuning"))
    main(parser.parse_args())
