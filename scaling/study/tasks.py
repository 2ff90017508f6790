"""The suites of transfer tasks, their groups, and the result columns that their scores and means go to."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from statistics import mean

# The built-in suite is in the style of VTAB. It is not VTAB, and its scores cannot be set beside VTAB's.
SUITE = {
    "digits": "real",
    "fashion-mnist-small": "real",
    "shapes-count": "synthetic",
    "shapes-location": "synthetic",
    "shapes-orientation": "synthetic",
    "shapes-distance": "synthetic",
}
CLASS_ACCURACY = "test/class_accuracy/"
CLASS_IMAGES = "test/class_images/"
VAL_CLASS_ACCURACY = "val/class_accuracy/"
OF_ONE_CLASS = (CLASS_ACCURACY, VAL_CLASS_ACCURACY, CLASS_IMAGES)
# The columns of scores that are measured after a run has finished. They have no validation counterpart.
SCORE_PREFIXES = ("fewshot/", "probe/", "finetune/", "vtab/", "transfer/", "attention/")


@cache
def vtab_tasks() -> dict[str, dict[str, str]]:
    rows = csv.DictReader((files("scaling") / "paper/vtab_tasks.csv").read_text().splitlines())
    return {row["name"]: row for row in rows}


def group_means(scores: Mapping[str, float], groups: Mapping[str, str]) -> dict[str, float]:
    """Return the mean of each group whose tasks all have scores. If every group has a mean, add two overall means."""
    members = defaultdict(list)
    for task, group in groups.items():
        members[group].append(task)
    means = {
        group: mean(scores[task] for task in tasks) for group, tasks in members.items() if set(tasks) <= set(scores)
    }
    if len(means) == len(members):
        means |= {"mean_of_groups": mean(means.values()), "mean_of_tasks": mean(scores[task] for task in groups)}
    return means


def suite_means(columns: Mapping[str, float]) -> dict[str, float]:
    """Return the means that these score columns allow, such as `vtab/natural` and `fewshot/suite_real/5shot`."""
    # A score's column is like `vtab/TASK` or `fewshot/TASK/5shot`. One with another ending, like `/lr`, is not a score.
    task_scores: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for column, value in columns.items():
        prefix, _, rest = column.partition("/")
        task, slash, ending = rest.partition("/")
        if not slash or ending.endswith("shot"):
            task_scores[prefix, slash + ending][task] = value
    vtab_groups = {name: task["group"] for name, task in vtab_tasks().items()}
    vtab_means = group_means(task_scores.get(("vtab", ""), {}), vtab_groups)
    means = {f"vtab/{name}": value for name, value in vtab_means.items()}
    for (prefix, shots), scores in task_scores.items():
        if prefix in ("fewshot", "transfer"):
            # A probe on the pre-training data is not transfer, and stays out of every mean.
            groups = {task: group for task, group in SUITE.items() if f"probe/{task}{shots or '/vtab'}" not in columns}
            means |= {f"{prefix}/suite_{name}{shots}": value for name, value in group_means(scores, groups).items()}
    return means
