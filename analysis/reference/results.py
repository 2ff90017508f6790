"""Print the reference study's results from the tables beside this file, and draw its figures into figures/reference.

python analysis/reference/results.py [TABLE ...]
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

import scaling
from scaling.families import family_name
from scaling.study.units import format_flops

HERE = Path(__file__).parent
RUNS = scaling.read_table(HERE / "runs.csv")
PICKS = pd.read_csv(HERE / "picks.csv")
CELL = ["study", "subset_size", "budget"]
# The cell of the sceptic's check and of the probes.
CHECKED = PICKS.query("study == 'cifar10-study' and subset_size == 45000 and budget == 1e12").set_index("family")


def runs_behind(run_ids: Iterable[str]) -> pd.DataFrame:
    """Return the fresh seeds that some picks were tested with."""
    return RUNS[RUNS["run_id"].isin("; ".join(run_ids).split("; "))]


def percent(values: pd.Series) -> pd.Series:
    return (100 * values).map("{:.1f}".format)


def with_interval(rows: pd.DataFrame) -> pd.Series:
    return percent(rows["value"]) + " (" + percent(rows["low"]) + "-" + percent(rows["high"]) + ")"


def as_text(table: pd.DataFrame) -> str:
    """Write a table whose columns are families."""
    table = table.rename(columns=family_name).reset_index().rename_axis(columns=None)
    table = table.rename(columns={"subset_size": "images"})
    lines = table.to_string(index=False, formatters={"budget": format_flops}).splitlines()
    return "\n".join(line.rstrip() for line in lines)


def by_family(rows: pd.DataFrame, index: list[str], cells: pd.Series) -> str:
    return as_text(rows.assign(cell=cells).pivot(index=index, columns="family", values="cell"))


def for_each_study(picks: pd.DataFrame, title: str, index: list[str], cells: pd.Series) -> str:
    tables = (f"{study}\n{by_family(rows, index, cells)}" for study, rows in picks.groupby("study"))
    return "\n".join([title, *tables])


def marked_scores(picks: pd.DataFrame) -> pd.Series:
    return with_interval(picks) + picks["tuned"].map({True: " ", False: "*"})


def scores_of(*studies: str) -> str:
    picks = PICKS[PICKS["study"].isin(studies)]
    title = "Test accuracy in percent, with 90% intervals. * marks a family that is not tuned."
    return for_each_study(picks, title, ["subset_size", "budget", "verdict"], marked_scores(picks))


def scores() -> str:
    return scores_of("cifar10-study")


def first_answer() -> str:
    return scores_of("cifar10-first-answer")


def shapes() -> str:
    return scores_of("shapes-study")


def shapes_sceptic() -> str:
    picks = PICKS.query("study == 'shapes-study' and family == 'vit'").set_index("subset_size")
    tries = RUNS.query("study == 'shapes-sceptic-study'").set_index("subset_size")
    columns = {"the search's pick": picks["value"], "with a pooled head": tries["test/accuracy"]}
    table = pd.DataFrame(columns).dropna().apply(percent).rename(index=int)
    return f"The ViT's test accuracy in percent\n{as_text(table)}"


def other_images() -> str:
    return scores_of("eurosat-study", "flowers-study")


def adamw() -> str:
    picks = PICKS[PICKS["study"] == "adamw-study"].set_index("family")
    rows = {"Muon": marked_scores(CHECKED), "AdamW": marked_scores(picks)}
    table = pd.DataFrame(rows).T.rename_axis("optimiser")
    return f"Test accuracy in percent, at 1e12 FLOPs\n{as_text(table)}"


def search() -> str:
    picks = PICKS.query("study != 'cifar10-first-answer'")
    gains = (100 * (picks["validation"] - picks["recipe_validation"])).map("{:+.1f}".format)
    return for_each_study(picks, "Points by which each pick beats its recipe on validation data", CELL[1:], gains)


def sceptic() -> str:
    tries = RUNS[RUNS["study"] == "sceptic-study"].groupby("family")
    chosen = RUNS.loc[tries["val/accuracy"].idxmax()].set_index("family")
    rows = {
        "the search's pick": CHECKED["value"],
        "by hand, chosen on validation": chosen["test/accuracy"],
        "by hand, the best on test": tries["test/accuracy"].max(),
    }
    table = pd.DataFrame(rows).apply(percent).T.rename_axis("settings")
    return f"Test accuracy in percent, at 1e12 FLOPs\n{as_text(table)}"


def transfer() -> str:
    seeds = runs_behind(CHECKED["run_ids"]).set_index("family").filter(regex="^fewshot/.*/10shot$").sort_index(axis=1)
    means = seeds.groupby("family").mean().apply(percent)
    errors = seeds.groupby("family").sem().apply(percent)
    table = (means + " ± " + errors).T.rename(index=lambda column: column.split("/")[1]).rename_axis("task")
    return f"10-shot accuracy in percent, with the standard error over seeds\n{as_text(table)}"


def prediction() -> str:
    predicted = pd.read_csv(HERE / "prediction.csv")
    lines = ["Predicted test accuracy, with 90% intervals", by_family(predicted, CELL[1:], with_interval(predicted))]
    measured = PICKS.loc[PICKS["study"] == "cifar10-study", [*CELL[1:], "family", "value"]]
    both = predicted.merge(measured.rename(columns={"value": "measured"}))
    held = both["measured"].between(both["low"], both["high"])
    errors = (100 * (both["value"] - both["measured"])).map("{:+.1f}".format)
    lines += ["Predicted less measured, in points", by_family(both, CELL[1:], errors)]
    lines.append(f"{held.sum()} of {len(predicted)} intervals held.")
    return "\n".join(lines)


def runs_where(condition: str) -> pd.DataFrame:
    return runs_behind(PICKS.query(condition)["run_ids"])


def draw() -> None:
    on_all_images = runs_where("study == 'cifar10-study' and subset_size == 45000")
    on_subsets = runs_where("study == 'cifar10-study' and budget == 1e12")
    on_shapes = runs_where("study == 'shapes-study'")
    figures = {
        "compute": scaling.compute_figure(scaling.compute_points(on_all_images)),
        "data": scaling.data_figure(scaling.data_points(on_subsets)),
        "shapes": scaling.data_figure(scaling.data_points(on_shapes)),
    }
    for name, figure in figures.items():
        scaling.save_figure(figure, f"figures/reference/reference-{name}")


TABLES = {
    table.__name__: table
    for table in (
        scores,
        first_answer,
        shapes,
        shapes_sceptic,
        other_images,
        adamw,
        search,
        sceptic,
        transfer,
        prediction,
    )
}

if __name__ == "__main__":
    print("\n\n".join(TABLES[name]() for name in sys.argv[1:] or TABLES))
    if not sys.argv[1:]:
        draw()
