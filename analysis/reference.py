"""Print the reference study's scores and how its prediction fared, and draw its figures into figures/reference.

python analysis/reference.py [STUDY]

Given the study's folder, it first writes the study's files in analysis/ anew. A prediction is written only once.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

import scaling
from scaling.families import family_name
from scaling.study.units import format_flops

RUNS = Path("analysis/reference.csv")
VERDICTS = Path("analysis/reference-verdicts.csv")
PREDICTION = Path("analysis/reference-prediction.csv")
# These are dropped, since the machine had other work while the study ran.
TIMES = ["train_seconds", "latency_seconds", "images_per_second", "mfu", "data_wait_share"]
# Of the columns that never vary, these are kept.
CONSTANTS = ["data", "data_fingerprint", "origin", "sweep", "batch_size", "hardware", "code_version", "diverged_seeds"]


def save_tables(study: Path) -> None:
    runs = scaling.read_table(study).drop(columns=TIMES)
    is_kept = (runs.nunique() > 1) | runs.columns.isin(CONSTANTS) | runs.columns.str.startswith("test/")
    runs = runs.loc[:, is_kept].sort_values(["family", "subset_size", "train_flops", "run_id"])
    runs.to_csv(RUNS, index=False, float_format="%.6g")
    pd.read_csv(study / "report/figures/winner-map.csv").to_csv(VERDICTS, index=False, float_format="%.6g")
    predicted = [
        {
            "budget": answer["budget"],
            "subset_size": answer["subset"],
            "family": standing["family"],
            "value": standing["value"],
            "low": standing["low"],
            "high": standing["high"],
        }
        for answer in json.loads((study / "answer.json").read_text())["answers"]
        for standing in answer["ranking"]
        if answer["extrapolated"]
    ]
    if predicted and not PREDICTION.exists():
        pd.DataFrame(predicted).to_csv(PREDICTION, index=False, float_format="%.6g")


def runs_behind(runs: pd.DataFrame, run_ids: Iterable[str]) -> pd.DataFrame:
    """Return the runs that some verdicts rest on."""
    return runs[runs["run_id"].isin("; ".join(run_ids).split("; "))]


def scores(runs: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Return each family's score in each cell, from the runs that its verdict rests on."""
    rows = []
    for cell in verdicts.itertuples():
        for standing in scaling.compare_families(runs_behind(runs, [cell.run_ids])).ranking:
            rows.append((cell.budget, cell.subset_size, cell.verdict, standing.family, standing.value))
    return pd.DataFrame(rows, columns=["budget", "subset_size", "verdict", "family", "value"])


def as_text(table: pd.DataFrame) -> str:
    table = table.reset_index().rename_axis(columns=None).rename(columns={"subset_size": "images"})
    lines = table.to_string(index=False, formatters={"budget": format_flops}).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def by_family(rows: pd.DataFrame, index: list[str], cells: pd.Series) -> str:
    return as_text(
        rows.assign(cell=cells).pivot(index=index, columns="family", values="cell").rename(columns=family_name)
    )


def check_prediction(measured: pd.DataFrame) -> str:
    predicted = pd.read_csv(PREDICTION)
    ranges = predicted.apply(lambda row: f"{100 * row.value:.1f} ({100 * row.low:.1f}-{100 * row.high:.1f})", axis=1)
    lines = ["Predicted, with 90% intervals", by_family(predicted, ["budget", "subset_size"], ranges)]
    both = predicted.merge(measured, on=["budget", "subset_size", "family"], suffixes=("", "_measured"))
    if len(both):
        misses = 100 * (both["value"] - both["value_measured"])
        held = both.eval("low <= value_measured <= high")
        cells = misses.map("{:+.1f}".format) + held.map({True: " ", False: "*"})
        lines += [
            f"Predicted less measured: {held.sum()} of {len(both)} intervals held, and * marks the others",
            by_family(both, ["budget", "subset_size"], cells),
        ]
    return "\n".join(lines)


def draw(runs: pd.DataFrame, verdicts: pd.DataFrame) -> None:
    most_data = verdicts[verdicts["subset_size"] == verdicts["subset_size"].max()]
    most_compute = verdicts[verdicts["budget"] == verdicts["budget"].max()]
    figures = {
        "winner-map": scaling.winner_figure(verdicts),
        "reference-compute": scaling.compute_figure(scaling.compute_points(runs_behind(runs, most_data["run_ids"]))),
        "reference-data": scaling.data_figure(scaling.data_points(runs_behind(runs, most_compute["run_ids"]))),
    }
    for name, figure in figures.items():
        scaling.save_figure(figure, f"figures/reference/{name}")


if __name__ == "__main__":
    if sys.argv[1:]:
        save_tables(Path(sys.argv[1]))
    runs = scaling.read_table(RUNS)
    verdicts = pd.read_csv(VERDICTS)
    measured = scores(runs, verdicts)
    print("Test accuracy, in percent")
    print(by_family(measured, ["subset_size", "budget", "verdict"], (100 * measured["value"]).map("{:.1f}".format)))
    print(check_prediction(measured), end="")
    draw(runs, verdicts)
