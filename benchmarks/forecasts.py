"""How well laws predict: on published learning curves, cross-validated over whole models, and on synthetic ones.

python benchmarks/forecasts.py learning-curves.csv
"""

import sys

import numpy as np
import pandas as pd

from scaling.stats.law import fit_law

PULLS = (0, 0.5, 1, 2, 4)


def forecast(seen, unseen, pull):
    """Return the RMS log error on some unseen [points, (x, y)], and the share of them that the intervals hold."""
    estimate = fit_law(seen[:, :1], seen[:, 1], pull=pull).predict(unseen[:, :1])
    low, high = estimate.interval()
    truth = np.log(unseen[:, 1])
    return {
        "error": np.sqrt(np.mean((estimate.value - truth) ** 2)),
        "holds": np.mean((low <= truth) & (truth <= high)),
    }


def published(path):
    for (model, _), curve in pd.read_csv(path).groupby(["Model", "Task"]):
        points = curve[["Seen Examples", "Loss"]].to_numpy()
        seen = points[curve["Training"] == 1]
        unseen = points[curve["Training"] == 0]
        for pull in PULLS:
            yield {"model": model, "pull": pull} | forecast(seen, unseen, pull)


def synthetic(curves=100):
    """Laws with a small exponent, which the pull can only harm, predicted four times beyond their data."""
    rng = np.random.default_rng(0)
    for points in (7, 30):
        x = np.append(np.geomspace(1, 256, points), 1024)
        for _ in range(curves):
            curve = np.column_stack([x, (0.1 + 0.4 * x**-0.3) * np.exp(rng.normal(0, 0.01, len(x)))])
            for pull in PULLS:
                yield {"points": points, "pull": pull} | forecast(curve[:-1], curve[-1:], pull)


def main():
    results = pd.DataFrame(published(sys.argv[1]))
    errors = results.pivot_table("error", "pull", "model")
    print(errors.join(results.groupby("pull")[["error", "holds"]].mean()).round(4))
    held_out = [errors[model][errors.drop(columns=model).mean(axis=1).idxmin()] for model in errors]
    print(f"With the pull chosen on the other models, the error is {np.mean(held_out):.4f}.\n")
    print(pd.DataFrame(synthetic()).pivot_table(["error", "holds"], "pull", "points").round(4))


if __name__ == "__main__":
    main()
