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

RUNS, VERDICTS, PREDICTION = (Path(f"analysis/reference{part}.csv") for part in ("", "-verdicts", "-prediction"))
# The machine had other work meanwhile.
TIMES = ["train_seconds", "latency_seconds", "images_per_second", "mfu", "data_wait_share"]
# Of the columns that never vary, these are kept.
CONSTANTS = ["data", "data_fingerprint", "origin", "sweep", "batch_size", "hardware", "code_version", "diverged_seeds"]


def keep(study: Path) -> None:
    runs = scaling.read_table(study).drop(columns=TIMES)
    says_something = (runs.nunique() > 1) | runs.columns.isin(CONSTANTS) | runs.columns.str.startswith("test/")
    runs = runs.loc[:, says_something].sort_values(["family", "subset_size", "train_flops", "run_id"])
    runs.to_csv(RUNS, index=False, float_format="%.6g")
    pd.read_csv(study / "report/figures/winner-map.csv").to_csv(VERDICTS, index=False, float_format="%.6g")
    predicted = [
        {"budget": answer["budget"], "subset_size": answer["subset"]}
        | {key: standing[key] for key in ("family", "value", "low", "high")}
        for answer in json.loads((study / "answer.json").read_text())["answers"]
        for standing in answer["ranking"]
        if answer["extrapolated"]
    ]
    if predicted and not PREDICTION.exists():
        pd.DataFrame(predicted).to_csv(PREDICTION, index=False, float_format="%.6g")


def behind(runs: pd.DataFrame, run_ids: Iterable[str]) -> pd.DataFrame:
    """Return the runs that some verdicts rest on."""
    return runs[runs["run_id"].isin("; ".join(run_ids).split("; "))]


def scores(runs: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Return each family's score in each cell, from the runs that its verdict rests on."""
    rows = []
    for cell in verdicts.itertuples():
        own = behind(runs, [cell.run_ids])
        about = {"budget": cell.budget, "subset_size": cell.subset_size, "verdict": cell.verdict}
        rows += [about | {"family": each.family, "value": each.value} for each in scaling.compare_families(own).ranking]
    return pd.DataFrame(rows)


def shown(table: pd.DataFrame) -> str:
    table = table.reset_index().rename_axis(columns=None).rename(columns={"subset_size": "images"})
    lines = table.to_string(index=False, formatters={"budget": format_flops}).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def by_family(rows: pd.DataFrame, index: list[str], cells: pd.Series) -> str:
    return shown(
        rows.assign(cell=cells).pivot(index=index, columns="family", values="cell").rename(columns=family_name)
    )


def fate_of_the_prediction(measured: pd.DataFrame) -> str:
    predicted = pd.read_csv(PREDICTION)
    ranges = predicted.apply(lambda own: f"{100 * own.value:.1f} ({100 * own.low:.1f}-{100 * own.high:.1f})", axis=1)
    lines = ["Predicted, with 90% intervals", by_family(predicted, ["budget", "subset_size"], ranges)]
    if len(both := predicted.merge(measured, on=["budget", "subset_size", "family"], suffixes=("", "_measured"))):
        misses, held = 100 * (both["value"] - both["value_measured"]), both.eval("low <= value_measured <= high")
        cells = misses.map("{:+.1f}".format) + held.map({True: " ", False: "*"})
        lines += [
            f"Predicted less measured: {held.sum()} of {len(both)} intervals held, and * marks the others",
            by_family(both, ["budget", "subset_size"], cells),
        ]
    return "\n".join(lines)


def draw(runs: pd.DataFrame, verdicts: pd.DataFrame) -> None:
    most_data, most_compute = (verdicts[verdicts[key] == verdicts[key].max()] for key in ("subset_size", "budget"))
    for name, figure in {
        "winner-map": scaling.winner_figure(verdicts),
        "reference-compute": scaling.compute_figure(scaling.compute_points(behind(runs, most_data["run_ids"]))),
        "reference-data": scaling.data_figure(scaling.data_points(behind(runs, most_compute["run_ids"]))),
    }.items():
        scaling.save_figure(figure, f"figures/reference/{name}")


if __name__ == "__main__":
    if sys.argv[1:]:
        keep(Path(sys.argv[1]))
    runs, verdicts = scaling.read_table(RUNS), pd.read_csv(VERDICTS)
    measured = scores(runs, verdicts)
    print("Test accuracy, in percent")
    print(by_family(measured, ["subset_size", "budget", "verdict"], (100 * measured["value"]).map("{:.1f}".format)))
    print(fate_of_the_prediction(measured), end="")
    draw(runs, verdicts)
