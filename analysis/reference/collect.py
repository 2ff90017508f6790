"""Copy the reference study's runs and answers from its folders into the tables beside this file.

python analysis/reference/collect.py FOLDER

FOLDER is where study.sh ran. A prediction is written only once, so that later runs cannot change it.
"""

import json
import sys
from pathlib import Path

import pandas as pd

import scaling

HERE = Path(__file__).parent
# The machine had other work while the study ran, so its times say nothing.
TIMES = ["train_seconds", "latency_seconds", "images_per_second", "mfu", "data_wait_share"]
# Of the columns that never vary, these are kept.
CONSTANTS = ["study", "data", "data_fingerprint", "subset_size", "origin", "hardware", "code_version"]
LARGEST_FITTED_BUDGET = 1e12
PREDICTED_BUDGET = 1e13


def runs_of(studies: list[Path]) -> pd.DataFrame:
    tables = [scaling.read_table(study).copy().assign(study=study.name) for study in studies]
    runs = pd.concat(tables, ignore_index=True).drop(columns=TIMES)
    is_kept = (runs.nunique() > 1) | runs.columns.isin(CONSTANTS) | runs.columns.str.startswith("test/")
    return runs.loc[:, is_kept].sort_values(["study", "family", "subset_size", "train_flops", "run_id"])


def picks_of(studies: list[Path]) -> pd.DataFrame:
    """Return a row for each family in each cell: its score, and the cell's verdict, as `ask` gave them."""
    rows = []
    for study in studies:
        for path in sorted(study.glob("asks/*/answer.json")):
            for cell in json.loads(path.read_text())["answers"]:
                place = {"study": study.name, "subset_size": cell["subset"], "budget": cell["budget"]}
                for pick in cell["ranking"]:
                    score = {key: pick[key] for key in ("family", "value", "low", "high", "tuned", "why_not_tuned")}
                    validation = {key: pick[key] for key in ("validation", "recipe_validation")}
                    run_ids = "; ".join(pick["run_ids"])
                    rows.append(place | {"verdict": cell["verdict"]} | score | validation | {"run_ids": run_ids})
    return pd.DataFrame(rows).sort_values(["study", "subset_size", "budget", "family"])


def with_new_predictions(predictions: list[dict], runs: pd.DataFrame) -> list[dict]:
    """Add each family's prediction on every subset of CIFAR-10 that has none yet."""
    is_fitted = (runs["study"] == "cifar10-study") & (runs["train_flops"] <= LARGEST_FITTED_BUDGET)
    is_predicted = runs["subset_size"].isin([row["subset_size"] for row in predictions])
    added = []
    for subset_size, subset_runs in runs[is_fitted & ~is_predicted].groupby("subset_size"):
        for fit in scaling.fit_laws(subset_runs, "train_flops", "test/accuracy", predict=[PREDICTED_BUDGET]):
            (guess,) = fit.predictions
            place = {"subset_size": subset_size, "budget": PREDICTED_BUDGET, "family": fit.group["family"]}
            added.append(place | {"value": guess.y, "low": guess.low, "high": guess.high})
    return predictions + added


def save(table: pd.DataFrame, name: str) -> None:
    table.to_csv(HERE / name, index=False, float_format="%.6g")


if __name__ == "__main__":
    studies = sorted(Path(sys.argv[1]).glob("*-study"))
    runs = runs_of(studies)
    save(runs, "runs.csv")
    save(picks_of(studies), "picks.csv")
    earlier = pd.read_csv(HERE / "prediction.csv").to_dict("records") if (HERE / "prediction.csv").exists() else []
    save(pd.DataFrame(with_new_predictions(earlier, runs)), "prediction.csv")
