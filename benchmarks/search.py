"""How often `ask` is right on synthetic questions, and its regret against two tuners and a grid.

python benchmarks/search.py [--questions 200] [--first 1000] [--models 54] [--no-tuners]

It exits 1 if it misses a target.
"""

import argparse
import itertools
import multiprocessing
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from scaling.search.affordable import usual_shape
from scaling.search.confirm import picks_of
from scaling.search.engine import looks_at, next_round
from scaling.search.question import Config, History, Trial
from surfaces import AUGMENTATIONS, BUDGET, TEST_IMAGES, World, fitted, the_question

from scaling import compare_families
from scaling.study.folder import record_right_answers
from scaling.study.run import SEARCH_LABEL
from scaling.tables.states import finished_only
from scaling.tables.table import Table

# A fifth of a grid of 3 families, 3 sizes, 3 patches or strides, 5 rates and 2 seeds.
A_FIFTH_OF_THE_GRID = 3 * 3 * 3 * 5 * 2 // 5


def judge(world, history, folder, trials, budget, searched):
    """Compare some runs as `ask` does, through a table and the answers in a study's folder."""
    rows = []
    for trial in trials:
        name, result = f"run{list(history.results).index(trial)}", history.results[trial]
        row = {
            "run_id": name,
            "family": trial.family,
            "seed": trial.seed,
            "sweep": SEARCH_LABEL,
            "data_fingerprint": "x",
        }
        row |= {"steps": result.steps, "train_flops": float(result.steps * trial.config.shape.step_flops)}
        if result.accuracy is not None:
            right = world.answers(trial, "test")
            if not (folder / "runs" / name).exists():
                record_right_answers(folder / "runs" / name, right.tolist())
            row |= {"val/accuracy": result.accuracy, "test/accuracy": right.mean(), "test/images": TEST_IMAGES}
        rows.append(row | {"state": "diverged" if result.accuracy is None else "finished"})
    table = finished_only(Table(pd.DataFrame(rows), studies=(str(folder),)))
    return compare_families(table, budget=budget, tolerance=0.5, searched=searched)


def ask(question, world, spends, history=None):
    """Search under each of some spends in turn, and return the history and the last look."""
    history = history or History()
    with tempfile.TemporaryDirectory() as folder:
        judged = partial(judge, world, history, Path(folder))
        for spend in spends:
            while chosen := next_round(question, history, spend, judged):
                trained, new = history.trunks(), [trial for trial in chosen.trials if trial not in history.results]
                history.results |= {trial: world.train(trial) for trial in new}
                history.rounds.append(replace(chosen, price=history.flops_of(new, trained)))
        *_, look = looks_at(question, history, history.rounds[-1].reach, judged).values()
    return history, look


def tune(question, world, family, spend, with_tpe):
    """Return what Optuna finds for one family. It starts from what `ask` knows too: the usual cost and rate."""
    usual = usual_shape(question, family, BUDGET).step_flops
    shapes = [shape for shape in question.shapes if shape.family == family and 1 / 8 <= shape.step_flops / usual <= 8]
    places = np.log([[shape.params, shape.grid, shape.image_size] for shape in shapes])
    sampler = (optuna.samplers.TPESampler if with_tpe else optuna.samplers.RandomSampler)(seed=world.seed)
    pruner = optuna.pruners.HyperbandPruner(1, 8, reduction_factor=2) if with_tpe else optuna.pruners.NopPruner()
    study = optuna.create_study(study_name=str(world.seed), direction="maximize", sampler=sampler, pruner=pruner)
    scores = {}
    while spend >= BUDGET:
        asked = study.ask()
        place = [asked.suggest_float(str(axis), own.min(), own.max()) for axis, own in enumerate(places.T)]
        shape = shapes[int((((places - place) / places.std(axis=0)) ** 2).sum(axis=1).argmin())]
        lr, decay = (
            shape.usual_lr * asked.suggest_float("lr", 0.1, 10, log=True),
            asked.suggest_float("wd", 0.01, 3, log=True),
        )
        config, trained = Config(shape, lr, decay, asked.suggest_categorical("augmentation", AUGMENTATIONS)), 0
        for eighths in (1, 2, 4, 8) if with_tpe else (8,):
            trial = Trial(config, question.goals[0]._replace(budget=BUDGET * eighths / 8))
            result, spend = world.train(trial), spend - trial.price(trained)
            trained, scores[config] = round(0.8 * result.steps), (eighths * bool(result.accuracy), result.accuracy or 0)
            asked.report(result.accuracy or 0.1, eighths)
            if eighths < 8 and (result.accuracy is None or asked.should_prune()):
                study.tell(asked, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(asked, result.accuracy or 0.1)
    best = max(scores, key=scores.get)
    return best, scores[best]


def grid(question, world, family):
    """Return the best of 3 sizes, 3 patches or strides and 5 rates around what `ask` starts from, over 2 seeds."""
    usual = usual_shape(question, family, BUDGET)
    left = [shape for shape in question.shapes if shape.family == family and shape.steps(BUDGET) >= shape.fewest_steps]
    scores = {}
    for size, fineness in itertools.product((1, 1 / 3, 3), (1, 1 / 2, 2)):
        place = np.log([usual.params * size, usual.grid * fineness, usual.image_size])
        shape = min(left, key=lambda own: ((np.log([own.params, own.grid, own.image_size]) - place) ** 2).sum())
        left.remove(shape)
        for factor in (0.1, 0.3, 1, 3, 10):
            config = Config(shape, shape.usual_lr * factor, shape.usual_decay, "flip")
            results = [world.train(Trial(config, question.goals[0], seed)) for seed in (0, 1)]
            scores[config] = np.mean([result.accuracy or 0 for result in results])
    best = max(scores, key=scores.get)
    return best, scores[best]


def regrets(world, picks, leader):
    """Return the points that the chosen model loses against the best, and a family's pick against its own best."""
    own = np.mean([world.best[family] - world.truth(config) for family, config in picks.items()])
    return 100 * (max(world.best.values()) - world.truth(picks[leader])), 100 * own


def one_question(seed, models=A_FIFTH_OF_THE_GRID, tuners=True):
    question = the_question()
    world, spend = World(question, seed), models * BUDGET
    history, look = ask(question, world, [spend])
    answer, picks = look.comparison, {family: config for (family, _), config in picks_of(history).items()}
    leader, rivals = answer.ranking[0].family, [each.family for each in answer.ranking[1:]]
    behind = max(best for family, best in world.best.items() if family != leader) - world.best[leader]
    gap = world.truth(picks[leader]) - world.truth(picks[rivals[0]])
    row = {
        "kind": world.kind,
        "false winner": answer.verdict == "winner" and behind > -1e-6,
        "false tolerance": answer.verdict == "within tolerance" and behind > 0.005,
        "scores hold": np.mean([each.low <= world.truth(picks[each.family]) <= each.high for each in answer.ranking]),
        "lead holds": answer.margin.low <= gap <= answer.margin.high,
        "decided at 1.5": float(look.is_decided and behind < 0) if world.lead >= 1.5 else np.nan,
        "room": 100 * np.mean(list(look.searched.room.values())),
        "spent": history.spent() / spend,
    }
    row["regret"], row["family regret"] = regrets(world, picks, leader)
    others = {"random": partial(tune, spend=spend / 3, with_tpe=False), "grid": grid}
    for name, search in (others | {"TPE": partial(tune, spend=spend / 3, with_tpe=True)}).items() if tuners else ():
        found = {family: search(question, world, family) for family in question.families}
        chosen, best = (
            {family: own[0] for family, own in found.items()},
            max(found, key=lambda family: found[family][1]),
        )
        row[f"{name} regret"], row[f"{name} family regret"] = regrets(world, chosen, best)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument(
        "--first", type=int, default=1000, help="The first seed. The search was developed on lower ones."
    )
    parser.add_argument("--models", type=float, default=A_FIFTH_OF_THE_GRID, help="The spend, in final models.")
    parser.add_argument("--tuners", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(
        f"{len(the_question().shapes)} shapes. The median real run is {fitted()[1]:.1f} points from the fitted surface."
    )
    with multiprocessing.get_context("fork").Pool() as pool:
        seeds = range(options.first, options.first + options.questions)
        rows = pd.DataFrame(pool.map(partial(one_question, models=options.models, tuners=options.tuners), seeds, 1))
    table = rows.groupby("kind").mean().T.assign(all=rows.drop(columns="kind").mean())
    print(table.to_string(float_format="%.3f"))
    found = table["all"]
    met = [
        found["false winner"] <= 0.05,
        found["decided at 1.5"] >= 0.8,
        found[["scores hold", "lead holds"]].between(0.86, 0.97).all(),
    ]
    sys.exit(not all([*met, found["regret"] == found.filter(["regret", "random regret", "TPE regret"]).min()]))


if __name__ == "__main__":
    main()
