"""The runs of a page: their table, the commands that repeat them, and the learning curves of those that are marks."""

import json
import re
import shlex
from contextlib import suppress
from functools import cached_property
from pathlib import Path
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

_MOST_ROWS, _MOST_COLUMNS, _MOST_SCORES = 20_000, 48, 8
_MOST_CURVES, _CURVE_POINTS = 1500, 30
_IN_THE_LABEL = ("family", "model", "data", "budget", "subset_size", "params", "inference_flops", "config_id")


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _as_given(study: Path, run: Run) -> dict[str, Any]:
    """Return the keys that resolve to the same run. Its own code is the study's copy, and a time its steps."""
    keys = run.sweep_keys()
    for key, code in (("model", None if run.start else run.architecture.factory), ("objective", run.objective_code)):
        if code and code.files:
            own = next(path for path, _ in code.files if path.replace("/", ".").startswith(f"{code.module}."))
            keys[key] = f"{study.resolve() / 'code' / code.id / own}:{code.name}"
        elif code:
            keys[key] = f"{code.module}:{code.name}"
    is_timed = parse_budget(run.config.budget).unit == "seconds"
    return keys | ({"budget": f"{run.steps} steps"} if is_timed else {})


class RunIndex:
    """A page's runs go by their rows, since other people's ids need not be there, or be unique."""

    def __init__(self, table: Table) -> None:
        self.table, rows = table, table.rows
        ids = rows["run_id"].fillna("?").astype(str) if "run_id" in rows else [f"row {at + 1}" for at in rows.index]
        self._ids = list(ids)
        self._places = {name: place for place, name in enumerate(self._ids)}
        self._marked: dict[int, None] = {}
        if is_ours(table):
            self._settings = telling_settings(rows)
        else:
            roles = named_roles(table)
            self._settings = varying(rows, [column for column, role in roles.items() if role in ("setting", None)])
        shown = [key for key in dict.fromkeys([*["lr"] * ("lr" in rows), *self._settings]) if key not in _IN_THE_LABEL]
        self._cells = {key: rows[key].to_numpy(object) for key in shown[:_MOST_SCORES]}

    def settings(self, run_id: str, label: str) -> str:
        """Return the settings that tell a run from the others, but for those that its model's label has."""
        in_label = {"patch_size"} if re.search(r"/\d", label) else set()
        in_label |= set(re.findall(r" (\w+)=", label))
        cells = ((key, own[self._places[run_id]]) for key, own in self._cells.items() if key not in in_label)
        # A network of the user's own has no width that we know of.
        known = ((key, cell) for key, cell in cells if pd.notna(cell) and (cell or key not in ("width", "depth")))
        return " ".join(f"{key}={_text(plain(cell))}" for key, cell in known)

    def rows_of(self, run_ids: list[str]) -> list[int]:
        """Return the rows of a mark's runs, whose curves the page then holds."""
        places = [self._places[name] for name in run_ids]
        self._marked.update(dict.fromkeys(places))
        return places

    @cached_property
    def _in_studies(self) -> dict[str, tuple[Study, Run]]:
        studies = map(Study, self.table.studies)
        return {run.id: (study, run) for study in studies for run in study.runs() if run.id in self._places}

    def _keys(self, place: int, from_table: Keys) -> dict[str, Any]:
        if found := self._in_studies.get(self._ids[place]):
            return _as_given(found[0].path, found[1])
        if is_ours(self.table) and not self.table.studies and place in self._marked:
            # A table does not say where a user's model is.
            with suppress(InputError):
                row = self.table.rows.iloc[place]
                return from_table.of(row) | {key: plain(row[key]) for key in ("budget", "seed") if key in row}
        return {}

    def _commands(self, places: list[int]) -> tuple[list[str], list[list[int]]]:
        """Return the words of all commands, and each run's by number, since most of them are shared."""
        words: dict[str, int] = {}
        commands, from_table = [], Keys(Table(self.table.rows), [])
        for keys in (self._keys(place, from_table) for place in places):
            texts = {key: own if isinstance(own, str) else json.dumps(own) for key, own in keys.items()}
            texts |= {"transfer": ",".join(keys["transfer"])} if keys.get("transfer") else {}
            own = (
                f"--set {shlex.quote(f'{key}={text}')}" for key, text in texts.items() if key in RunConfig.model_fields
            )
            commands.append([words.setdefault(word, len(words)) for word in own])
        return list(words), commands

    def _curves(self) -> dict[int, dict[str, list[list[float]]]]:
        curves: dict[int, dict[str, list[list[float]]]] = {}
        for place in list(self._marked)[:_MOST_CURVES]:
            if found := self._in_studies.get(self._ids[place]):
                history, curves[place] = found[0].history(found[1]), {}
                for key in ("train/loss", "val/accuracy"):
                    rows = [row for row in history if key in row]
                    rows = rows[evenly(len(rows), _CURVE_POINTS)]
                    curves[place][key] = [[row["step"] for row in rows], [float(f"{row[key]:.4g}") for row in rows]]
        return curves

    def _columns(self, rows: pd.DataFrame, first_scores: list[str]) -> list[str]:
        scores = [c for c in rows if metric_kind(c) and not c.startswith(OF_ONE_CLASS)]
        scores = [
            c for c in scores if pd.api.types.is_numeric_dtype(rows[c]) and "/best_" not in c and "/final_" not in c
        ]
        wanted = ["family", "model", *first_scores, "budget", "subset_size", "seed", "lr", *ALL_COSTS.values()]
        arguments = [column for column in rows if column.partition(".")[0] in ARGUMENT_KEYS and "." in column]
        settings = [key for key in self._settings if key not in ARGUMENT_KEYS]
        columns = dict.fromkeys([*wanted, *scores[:_MOST_SCORES], *arguments, *settings])
        return [c for c in columns if c in rows and c != "run_id" and rows[c].notna().any()][:_MOST_COLUMNS]

    def to_dict(self, first_scores: list[str]) -> dict[str, Any]:
        """Call this after the marks have been made. Of a very long table it has their runs, and the first others."""
        count = len(self._ids)
        rows = with_every_argument(self.table).rows
        columns = self._columns(rows, first_scores)
        places = sorted({*range(min(count, _MOST_ROWS)), *self._marked})
        cells = rows[columns].iloc[places].replace([float("inf"), -float("inf")], None)
        cells = cells.astype(object).where(cells.notna(), None).to_numpy().tolist()
        words, commands = self._commands(places)
        return {
            "columns": ["run_id", *columns],
            "rows": [[self._ids[place], *map(plain, row)] for place, row in zip(places, cells, strict=True)],
            **{"places": places, "count": count, "words": words, "commands": commands, "curves": self._curves()},
            "where": page_rules(rows[columns].iloc[places]),
        }
