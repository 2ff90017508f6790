"""The chooser against random search and TPE, replayed on other people's real runs.

    python benchmarks/chooser.py OPDA DEEPOBS

OPDA is a clone of github.com/nicholaslourie/opda (Lourie et al., CC BY-SA 4.0), and DEEPOBS one of
github.com/fsschneider/DeepOBS_Baselines (Schneider et al. 2019, MIT). Every method starts from the same four random
runs, and may only choose runs that exist. Regret is the points by which its best run lies below the best of all.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from scipy.special import comb

import scaling
from scaling.optimize.chooser import next_points
from scaling.optimize.coordinates import coordinates
from scaling.tables.read import as_table

ROUND = 4
DEEPOBS = ("fmnist_2c2d", "cifar10_3c3d", "cifar100_allcnnc", "svhn_wrn164")
ON_A_LOG_SCALE = ("lr", "weight_decay", "batch_size")


def opda_tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in ("alexnet", "convnext"):
        for path in folder.glob(f"data/{name}/*.jsonl"):
            runs = pd.read_json(path, lines=True)
            scores = runs["learning_curve"].map(lambda curve: curve[-1]["top_1"] if curve else 0)
            runs["warmup_share"] = runs.pop("lr_peak_epoch") / runs["epochs"]
            yield name, runs.drop(columns=["iteration", "nan_train_loss", "learning_curve"]).assign(score=scores)


def deepobs_tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in DEEPOBS:
        runs = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}/*/*/random_seed__42__*.json"))]
        rows = [(run["optimizer"], run["learning_rate"], run["test_accuracies"][-1]) for run in runs]
        if rows:
            yield name, pd.DataFrame(rows, columns=["optimizer", "lr", "score"]).drop_duplicates(["optimizer", "lr"])


def nearest_untried(settings: pd.DataFrame, wanted: dict, tried: list[int]) -> int:
    points = coordinates(pd.concat([settings, pd.DataFrame([wanted])[settings.columns]]).astype(object))
    distances = np.linalg.norm(points[:-1] - points[-1], axis=1)
    distances[tried] = np.inf
    return int(distances.argmin())


def by_chooser(settings: pd.DataFrame, scores: np.ndarray, tried: list[int], runs: int) -> list[int]:
    records = settings.to_dict("records")
    while len(tried) < runs:
        rest = [at for at in range(len(records)) if at not in tried]
        chosen = next_points([records[at] for at in tried], scores[tried], [records[at] for at in rest], ROUND)
        tried = tried + [rest[at] for at in chosen]
    return tried[:runs]


def by_next(settings: pd.DataFrame, scores: np.ndarray, tried: list[int], runs: int) -> list[int]:
    """`scaling next` sees only the runs so far. A run that it asks for again, as another seed, is spent."""
    while len(tried) < runs:
        rows = list(dict.fromkeys(tried))
        table = settings.iloc[rows].assign(val_accuracy=scores[rows])
        table = as_table(table, roles={key: "setting" for key in settings if key != "epochs"})
        for wanted in scaling.next_runs(table, runs=ROUND).runs:
            tried = [*tried, tried[0] if wanted["seed"] else nearest_untried(settings, wanted, tried)]
    return tried[:runs]


def by_tpe(settings: pd.DataFrame, scores: np.ndarray, tried: list[int], runs: int) -> list[int]:
    """It sees each result before its next choice, where the others choose four at a time."""
    space = {
        key: optuna.distributions.FloatDistribution(cells.min(), cells.max(), log=key in ON_A_LOG_SCALE)
        if pd.api.types.is_numeric_dtype(cells)
        else optuna.distributions.CategoricalDistribution(list(cells.unique()))
        for key, cells in settings.items()
    }
    sampler = optuna.samplers.TPESampler(seed=tried[0], n_startup_trials=ROUND)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    records = settings.to_dict("records")
    tried = list(tried)
    for number in range(runs):
        if number == len(tried):
            tried.append(nearest_untried(settings, study.ask(space).params, tried))
        at = tried[number]
        study.add_trial(optuna.trial.create_trial(params=records[at], distributions=space, value=scores[at]))
    return tried


def random_regret(scores: np.ndarray, runs: int) -> float:
    """Return the exact expectation, for runs drawn without replacement."""
    chances = comb(np.arange(len(scores)), runs - 1) / comb(len(scores), runs)
    return scores.max() - np.sort(scores) @ chances


def main(arguments: argparse.Namespace) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    warnings.simplefilter("ignore")
    methods = {"chooser": by_chooser, "next": by_next, "TPE": by_tpe}
    rows = {}
    for name, table in (*opda_tables(arguments.opda), *deepobs_tables(arguments.deepobs)):
        scores = 100 * table.pop("score").to_numpy()
        rows[name] = {"random": random_regret(scores, arguments.runs)}
        generators = map(np.random.default_rng, range(arguments.first_seed, arguments.first_seed + arguments.repeats))
        starts = [rng.choice(len(table), ROUND, replace=False).tolist() for rng in generators]
        for method in arguments.methods:
            bests = [scores[methods[method](table, scores / 100, start, arguments.runs)].max() for start in starts]
            rows[name][method] = scores.max() - np.mean(bests)
    regrets = pd.DataFrame(rows).T
    regrets.loc["mean"] = regrets.mean()
    print(regrets.round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opda", type=Path)
    parser.add_argument("deepobs", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--methods", nargs="+", default=["chooser", "next", "TPE"])
    main(parser.parse_args())
