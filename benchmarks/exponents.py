"""How often exponents' tests err, and predictions hold, on synthetic studies: python benchmarks/exponents.py

Each study has two families, a few budgets, and a grid of rates or of sizes. `--real TABLE` also predicts the largest
budget of a real table from those that are at least ten times smaller.
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

import scaling
from scaling.stats.contest import Contest
from scaling.stats.growth import error_exponents, size_exponents
from scaling.tables.metric import Metric
from scaling.tables.read import as_table


@dataclass(frozen=True)
class Design:
    """`quirk` is how far a family's best lies off its curve at each budget, as a share of the error."""

    budgets: int = 4
    seeds: int = 3
    seed_noise: float = 0.004
    quirk: float = 0.01
    form: str = "floor"
    rates: tuple[int, ...] = (5,)
    test_images: int = 10_000


DESIGNS = {
    "plain": Design(),
    "no floor": Design(form="power"),
    "a slow start": Design(form="logistic"),
    "a real plateau": Design(form="plateau"),
    "smooth": Design(quirk=0),
    "rough": Design(quirk=0.025),
    "one seed": Design(seeds=1),
    "1,000 test images": Design(test_images=1000),
    "six budgets": Design(budgets=6),
    "larger budgets less tuned": Design(rates=(7, 5, 2, 1)),
}


def drawn_curve(form: str, rng: np.random.Generator):
    """Return the error of a tuned family, as a function of compute over the smallest budget."""
    first, exponent = rng.uniform(0.3, 0.6), rng.uniform(0.1, 0.3)
    floor = first * rng.uniform(0.1, 0.5)
    return {
        "floor": lambda x: floor + (first - floor) * x**-exponent,
        "power": lambda x: first * x ** (-exponent * 0.7),
        "logistic": lambda x: 0.05 + 0.85 / (1 + 0.4 * x ** (1.5 * exponent)),
        "plateau": lambda x: 0.7 * first + 0.3 * first * x ** (-3 * exponent),
    }[form]


def family_runs(name: str, curve, design: Design, rng: np.random.Generator) -> list[dict]:
    """The best rate drifts with the budget, so a budget with few rates misses it."""
    rows = []
    drift = rng.normal(0, 0.5)
    for at in range(design.budgets):
        x = 10 ** (at / 2)
        best = curve(x) * np.exp(rng.normal(0, design.quirk))
        images = rng.normal(0, np.sqrt(best * (1 - best) / design.test_images / 2))
        count = design.rates[min(at, len(design.rates) - 1)]
        for step, seed in itertools.product(np.arange(count) - (count - 1) // 2, range(design.seeds)):
            error = best * (1 + 0.015 * (step - drift * at) ** 2)
            val, test = np.clip(1 - error + rng.normal(0, design.seed_noise, 2) + [0, images], 0, 1)
            run = {"family": name, "lr": 1e-3 * 2.0**step, "seed": seed, "train_flops": 1e10 * x}
            rows.append(run | {"val/accuracy": val, "test/accuracy": test, "test/images": design.test_images})
    return rows


def error_gap(design: Design, steeper_by: float, rng: np.random.Generator) -> bool:
    curve = drawn_curve(design.form, rng)
    runs = family_runs("a", curve, design, rng)
    runs += family_runs("b", lambda x: 1.1 * curve(x) * x**-steeper_by, design, rng)
    table = as_table(pd.DataFrame(runs))
    return error_exponents(Contest(table, Metric.of(table), "flops"))[0].gaps[0].differ


def prediction(design: Design, rng: np.random.Generator) -> tuple[bool, float]:
    """Return whether the interval holds a tuned family's new score at ten times the largest budget, and its width."""
    curve = drawn_curve(design.form, rng)
    x = 10 * 10 ** ((design.budgets - 1) / 2)
    runs = pd.DataFrame(family_runs("a", curve, design, rng))
    truth = 1 - curve(x) * np.exp(rng.normal(0, design.quirk)) + rng.normal(0, design.seed_noise / design.seeds**0.5)
    try:
        ((guess,),) = (
            fit.predictions for fit in scaling.fit_laws(runs, "train_flops", "test/accuracy", predict=[1e10 * x])
        )
    except scaling.InputError:
        return np.nan, np.nan
    return guess.low <= truth <= guess.high, 100 * (guess.high - guess.low)


def size_gap(bend: float, steeper_by: float, rng: np.random.Generator) -> tuple[float, float]:
    """Return whether two sizes' exponents are said to differ, and whether the first's interval holds, if they exist."""
    rows = []
    for (family, exponent), at, step, seed in itertools.product(
        {"a": 0.5, "b": 0.5 + steeper_by}.items(), range(4), range(-2, 3), range(2)
    ):
        x = 10 ** (at / 2)
        # The grid follows a guess of 0.55.
        params = 1e4 * x**0.55 * 2.0**step
        score = 1 - 0.5 * x**-0.15 - bend * np.log(params / (1e4 * x**exponent)) ** 2
        val, test = score + rng.normal(0, 0.004, 2)
        run = {"family": family, "params": round(params), "seed": seed, "train_flops": 1e10 * x}
        rows.append(run | {"val/accuracy": val, "test/accuracy": test})
    table = as_table(pd.DataFrame(rows))
    sizes = size_exponents(Contest(table, Metric.of(table), "flops"))[0]
    first = [each.low <= 0.5 <= each.high for each in sizes.families if each.family == "a"]
    return sizes.gaps[0].differ if sizes.gaps else False, first[0] if first else np.nan


def real_predictions(path: str) -> None:
    table = scaling.read_table(path)
    held = []
    for _, runs in table.groupby(["family", "subset_size"]):
        tested = runs.dropna(subset="test/accuracy")
        largest = tested["train_flops"].max()
        truth = scaling.compare_families(tested, budget=largest).ranking[0].model_value
        try:
            (fit,) = scaling.fit_laws(
                runs[runs["train_flops"] < 0.11 * largest], "train_flops", "test/accuracy", predict=[largest]
            )
        except scaling.InputError:
            continue
        (guess,) = fit.predictions
        if guess.low is not None:
            held.append((guess.low <= truth <= guess.high, 100 * (guess.high - guess.low), 100 * abs(guess.y - truth)))
    if not held:
        raise SystemExit(f"{path} has no family with four budgets under a tenth of its largest.")
    holds, widths, misses = np.array(held).T
    print(
        f"{path}: {holds.sum():.0f} of {len(holds)} intervals hold. Their median width is {np.median(widths):.1f} "
        f"points, and the mean miss {misses.mean():.1f}."
    )


def main(arguments: argparse.Namespace) -> None:
    rng = np.random.default_rng(arguments.seed)
    studies = range(arguments.studies)
    for name, design in DESIGNS.items():
        cells = []
        if "errors" in arguments.parts:
            level, *power = (np.mean([error_gap(design, gap, rng) for _ in studies]) for gap in (0, 0.05))
            cells.append(f"equal exponents differ in {level:.1%}, and those 0.05 apart in {power[0]:.0%}")
        if "predictions" in arguments.parts:
            holds, widths = np.array([prediction(design, rng) for _ in studies], float).T
            cells.append(f"predictions hold in {np.nanmean(holds):.1%}, and are {np.nanmedian(widths):.1f} points wide")
        if cells:
            print(f"{name}: {'; '.join(cells)}", flush=True)
    for bend in (0.02, 0.004) if "sizes" in arguments.parts else ():
        level, holds = np.nanmean([size_gap(bend, 0, rng) for _ in studies], axis=0)
        power = np.mean([size_gap(bend, 0.2, rng)[0] for _ in studies])
        print(
            f"Best sizes, with a bend of {bend}: equal exponents differ in {level:.1%}, and those 0.2 apart in "
            f"{power:.0%}; intervals hold in {holds:.1%}"
        )
    for path in arguments.real:
        real_predictions(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=["errors", "predictions", "sizes"])
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--real", nargs="*", default=[])
    main(parser.parse_args())
