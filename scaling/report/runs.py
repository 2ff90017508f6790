"""A report's runs: their table, the commands that repeat them, and the learning curves of those in the chart.

A mark is one point of the page's chart, and stands for the seeds of one choice of settings.
"""

import json
import re
import shlex
from contextlib import suppress
from functools import cached_property
from typing import Any

import pandas as pd

from scaling.errors import InputError
from scaling.optimize.table_keys import Keys, is_ours, plain
from scaling.printing import evenly
from scaling.study.config import ARGUMENT_KEYS, RunConfig
from scaling.study.folder import Study
from scaling.study.run import Run
from scaling.study.tasks import OF_ONE_CLASS
from scaling.study.units import parse_budget
from scaling.tables.arguments import with_every_argument
from scaling.tables.columns import ALL_COSTS, varying
from scaling.tables.leaderboard import telling_settings
from scaling.tables.metric import metric_kind
from scaling.tables.roles import named_roles
from scaling.tables.table import Table
from scaling.tables.where import page_rules

# The page holds all of these, and must stay small enough to send.
_MOST_ROWS = 20_000
_MOST_COLUMNS = 48
_MOST_SCORES = 8
_MOST_CURVES = 1500
_CURVE_POINTS = 30
# A mark's settings are one line of text.
_MOST_SETTINGS = 8
# A mark's title or its position already says these.
_SAID_ELSEWHERE = ("family", "model", "data", "budget", "subset_size", "params", "inference_flops", "config_id")


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _repeating_keys(study: Study, run: Run) -> dict[str, Any]:
    """Return the sweep keys that repeat a run. A user's code is the study's copy, and a time budget becomes steps."""
    keys = run.sweep_keys()
    model_code = None if run.start else run.architecture.factory
    for key, code in (("model", model_code), ("objective", run.objective_code)):
        if code and code.files:
            module_file = next(path for path, _ in code.files if path.replace("/", ".").startswith(f"{code.module}."))
            keys[key] = f"{study.path.resolve() / 'code' / code.id / module_file}:{code.name}"
        elif code:
            keys[key] = f"{code.module}:{code.name}"
    if parse_budget(run.config.budget).unit == "seconds":
        keys["budget"] = f"{run.steps} steps"
    return keys


def _set_flag(key: str, value: Any) -> str:
    if key == "transfer" and value:
        text = ",".join(value)
    elif isinstance(value, str):
        text = value
    else:
        text = json.dumps(value)
    return "--set " + shlex.quote(f"{key}={text}")


class RunIndex:
    """A report's runs, identified by row number, because a user's table may lack ids or repeat them."""

    def __init__(self, table: Table) -> None:
        self.table = table
        rows = table.rows
        if "run_id" in rows:
            self._ids = list(rows["run_id"].fillna("?").astype(str))
        else:
            self._ids = [f"row {index + 1}" for index in rows.index]
        self._row_numbers = {run_id: number for number, run_id in enumerate(self._ids)}
        # The rows behind the chart's marks, in order and without repeats.
        self._marked: dict[int, None] = {}
        if is_ours(table):
            self._settings = telling_settings(rows)
        else:
            roles = named_roles(table)
            self._settings = varying(rows, [column for column, role in roles.items() if role in ("setting", None)])
        keys = ["lr", *self._settings] if "lr" in rows else self._settings
        keys = [key for key in dict.fromkeys(keys) if key not in _SAID_ELSEWHERE]
        self._setting_values = {key: rows[key].to_numpy(object) for key in keys[:_MOST_SETTINGS]}

    def settings(self, run_id: str, label: str) -> str:
        """Return the settings that tell a run from the others, except those that its model's label has."""
        # A label such as `vit/4 width=32` has a patch size after its slash, and then other settings.
        in_label = set(re.findall(r" (\w+)=", label))
        if re.search(r"/\d", label):
            in_label.add("patch_size")
        words = []
        for key, column in self._setting_values.items():
            cell = column[self._row_numbers[run_id]]
            if key in in_label or pd.isna(cell):
                continue
            # A user's own network has 0 for its width and depth, which are unknown.
            if key in ("width", "depth") and not cell:
                continue
            words.append(f"{key}={_text(plain(cell))}")
        return " ".join(words)

    def rows_of(self, run_ids: list[str]) -> list[int]:
        """Return the row numbers of a chart mark's runs, and note that the page needs their learning curves."""
        numbers = [self._row_numbers[run_id] for run_id in run_ids]
        self._marked.update(dict.fromkeys(numbers))
        return numbers

    @cached_property
    def _in_studies(self) -> dict[str, tuple[Study, Run]]:
        studies = map(Study, self.table.studies)
        return {run.id: (study, run) for study in studies for run in study.runs() if run.id in self._row_numbers}

    def _sweep_keys(self, number: int, from_table: Keys) -> dict[str, Any]:
        """Return the keys that repeat a run, from its study or else from its row, or none if they are unknown."""
        if self._ids[number] in self._in_studies:
            study, run = self._in_studies[self._ids[number]]
            return _repeating_keys(study, run)
        if is_ours(self.table) and not self.table.studies and number in self._marked:
            # This fails for a user's own model, since a table does not say where its code is.
            with suppress(InputError):
                row = self.table.rows.iloc[number]
                return from_table.of(row) | {key: plain(row[key]) for key in ("budget", "seed") if key in row}
        return {}

    def _commands(self, numbers: list[int]) -> tuple[list[str], list[list[int]]]:
        """Return the flags of all commands, and each run's as indices into them, since runs share most flags."""
        flag_indices: dict[str, int] = {}
        commands = []
        from_table = Keys(Table(self.table.rows), [])
        for number in numbers:
            keys = self._sweep_keys(number, from_table)
            flags = [_set_flag(key, value) for key, value in keys.items() if key in RunConfig.model_fields]
            commands.append([flag_indices.setdefault(flag, len(flag_indices)) for flag in flags])
        return list(flag_indices), commands

    def _curves(self) -> dict[int, dict[str, list[list[float]]]]:
        curves: dict[int, dict[str, list[list[float]]]] = {}
        for number in list(self._marked)[:_MOST_CURVES]:
            if self._ids[number] not in self._in_studies:
                continue
            study, run = self._in_studies[self._ids[number]]
            history = study.history(run)
            curves[number] = {}
            for key in ("train/loss", "val/accuracy"):
                rows = [row for row in history if key in row]
                rows = rows[evenly(len(rows), _CURVE_POINTS)]
                curves[number][key] = [[row["step"] for row in rows], [float(f"{row[key]:.4g}") for row in rows]]
        return curves

    def _columns(self, rows: pd.DataFrame, first_scores: list[str]) -> list[str]:
        scores = [
            column
            for column in rows
            if metric_kind(column)
            and pd.api.types.is_numeric_dtype(rows[column])
            and not column.startswith(OF_ONE_CLASS)
            and "/best_" not in column
            and "/final_" not in column
        ]
        wanted = ["family", "model", *first_scores, "budget", "subset_size", "seed", "lr", *ALL_COSTS.values()]
        arguments = [column for column in rows if column.partition(".")[0] in ARGUMENT_KEYS and "." in column]
        settings = [key for key in self._settings if key not in ARGUMENT_KEYS]
        columns = dict.fromkeys([*wanted, *scores[:_MOST_SCORES], *arguments, *settings])
        filled = [column for column in columns if column in rows and column != "run_id" and rows[column].notna().any()]
        return filled[:_MOST_COLUMNS]

    def to_dict(self, first_scores: list[str]) -> dict[str, Any]:
        """Return the runs as the page's JSON. A long table is cut, but keeps the marks' runs, so make the charts first.

        `places` are the row numbers of the `rows` that are kept. Each of `commands` is a list of indices into `words`.
        """
        count = len(self._ids)
        rows = with_every_argument(self.table).rows
        columns = self._columns(rows, first_scores)
        numbers = sorted({*range(min(count, _MOST_ROWS)), *self._marked})
        cells = rows[columns].iloc[numbers].replace([float("inf"), -float("inf")], None)
        cells = cells.astype(object).where(cells.notna(), None).to_numpy().tolist()
        words, commands = self._commands(numbers)
        return {
            "columns": ["run_id", *columns],
            "rows": [[self._ids[number], *map(plain, row)] for number, row in zip(numbers, cells, strict=True)],
            "places": numbers,
            "count": count,
            "words": words,
            "commands": commands,
            "curves": self._curves(),
            "where": page_rules(rows[columns].iloc[numbers]),
        }
