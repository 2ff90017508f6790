"""Copy the reference study's runs and answers from its folders into the tables beside this file.

python analysis/reference/collect.py FOLDER

FOLDER is where study.sh ran. Rows are only ever added, so that parts can run on different machines, and later runs
cannot change a prediction. Collect a part once it has finished.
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
MOST_CLASS_COLUMNS = 100
LARGEST_FITTED_BUDGET = 1e12
PREDICTED_BUDGET = 1e13
# The part `again` answers these cells anew: the study, the images and the budget.
ASKED_AGAIN = [("cifar10-study", 45000, 1e10), ("cifar10-study", 45000, 1e11)]


def without_many_classes(runs: pd.DataFrame) -> pd.DataFrame:
    """Drop a study's scores for each class, if they would swamp the table."""
    by_class = runs.filter(like="/class_").columns
    return runs.drop(columns=by_class) if len(by_class) > MOST_CLASS_COLUMNS else runs


def runs_of(studies: list[Path]) -> pd.DataFrame:
    tables = [without_many_classes(scaling.read_table(study)).copy().assign(study=study.name) for study in studies]
    return pd.concat(tables, ignore_index=True).drop(columns=[*TIMES, "subset"])


def without_idle_columns(runs: pd.DataFrame) -> pd.DataFrame:
    is_kept = (runs.nunique() > 1) | runs.columns.isin(CONSTANTS) | runs.columns.str.startswith("test/")
    return runs.loc[:, is_kept]


def filed_under(study: str, subset_size: int, budget: float) -> str:
    """A cell's second answer takes the place of its first, which is kept under another name."""
    if (study, subset_size, budget) in ASKED_AGAIN:
        return "cifar10-first-answer"
    return "cifar10-study" if study == "again-study" else study


def picks_of(studies: list[Path]) -> pd.DataFrame:
    """Return a row for each family in each cell: its score, and the cell's verdict, as `ask` gave them."""
    rows = []
    for study in studies:
        for path in sorted(study.glob("asks/*/answer.json")):
            for cell in json.loads(path.read_text())["answers"]:
                name = filed_under(study.name, cell["subset"], cell["budget"])
                place = {"study": name, "subset_size": cell["subset"], "budget": cell["budget"]}
                for pick in cell["ranking"]:
                    score = {key: pick[key] for key in ("family", "value", "low", "high", "tuned", "why_not_tuned")}
                    validation = {key: pick[key] for key in ("validation", "recipe_validation")}
                    run_ids = "; ".join(pick["run_ids"])
                    rows.append(place | {"verdict": cell["verdict"]} | score | validation | {"run_ids": run_ids})
    return pd.DataFrame(rows)


def predictions_from(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each family's prediction on every subset of CIFAR-10."""
    is_fitted = (runs["study"] == "cifar10-study") & (runs["train_flops"] <= LARGEST_FITTED_BUDGET)
    rows = []
    for subset_size, subset_runs in runs[is_fitted].groupby("subset_size"):
        for fit in scaling.fit_laws(subset_runs, "train_flops", "test/accuracy", predict=[PREDICTED_BUDGET]):
            (guess,) = fit.predictions
            place = {"subset_size": subset_size, "budget": PREDICTED_BUDGET, "family": fit.group["family"]}
            rows.append(place | {"value": guess.y, "low": guess.low, "high": guess.high})
    return pd.DataFrame(rows)


def merged(name: str, new_rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return a table with the rows added whose keys it lacks."""
    rows = pd.concat([pd.read_csv(HERE / name), new_rows], ignore_index=True)
    return rows.drop_duplicates(keys).sort_values(keys)


def save(table: pd.DataFrame, name: str) -> None:
    table.to_csv(HERE / name, index=False, float_format="%.6g")


if __name__ == "__main__":
    studies = sorted(Path(sys.argv[1]).glob("*-study"))
    cell = ["subset_size", "budget", "family"]
    runs = merged("runs.csv", runs_of(studies), ["study", "family", "subset_size", "run_id"])
    save(without_idle_columns(runs), "runs.csv")
    save(merged("picks.csv", picks_of(studies), ["study", *cell]), "picks.csv")
    save(merged("prediction.csv", predictions_from(runs), cell), "prediction.csv")
