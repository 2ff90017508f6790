"""From the rows of a results table back to the keys that would train them again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scaling.errors import InputError
from scaling.study.config import RunConfig, check_value
from scaling.study.folder import Study
from scaling.study.run import SHAPE_KEYS
from scaling.tables.aliases import is_optuna, split_prefix
from scaling.tables.table import Table

_OF_ONE_RUN = {"budget", "seed", "recipe", "max_test_images"}
_STAGED = ("resnet", "convnext", "swin")


def plain(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def is_ours(table: Table) -> bool:
    return all(column in table for column in ("trunk_id", "data", "model", "budget"))


class Keys:
    """A table of ours gives sweep keys. Any other gives its own `settings`, as it spells them."""

    def __init__(self, table: Table, settings: list[str]) -> None:
        self.table, self.settings = table, settings
        self._runs = {run.id: run for folder in table.studies for run in Study(folder).runs()}
        self._spelling = {ours: theirs for theirs, ours in table.renamed.items()}

    def written(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return some cells under the table's own names, and in its own units."""
        if is_ours(self.table):
            return {column: plain(cell) for column, cell in cells.items()}
        own = {}
        for column, cell in cells.items():
            source = self.table.sources.get(column, column)
            name = split_prefix(self._spelling.get(source, source), is_optuna(self.table.rows))[1]
            own[name] = plain(float(f"{cell / factor:.12g}") if (factor := self.table.factors.get(source)) else cell)
        return own

    def of(self, row: pd.Series) -> dict[str, Any]:
        if run := self._runs.get(row.get("run_id")):
            return {key: value for key, value in run.sweep_keys().items() if key not in _OF_ONE_RUN}
        cells = {str(column): plain(cell) for column, cell in row.items() if pd.notna(cell)}
        if not is_ours(self.table):
            return self.written({column: cells[column] for column in self.settings if column in cells})
        own = {key: check_value(key, cell) for key, cell in cells.items() if key in RunConfig.model_fields}
        own = {key: value for key, value in own.items() if value != RunConfig.model_fields[key].default}
        dropped = {*_OF_ONE_RUN, "family", "pretrained"}
        if cells.get("stage") == "finetune" or ":" in own["model"]:
            raise InputError(f"the table does not say where {own['model']} is. Give its study folder instead.")
        if cells.get("family") in _STAGED:
            # A table holds the total of their blocks, and the key is for each stage.
            rows = self.table.rows
            if "depth" in rows and rows["depth"][rows["model"] == own["model"]].nunique() > 1:
                raise InputError(
                    f"the table does not say how deep each stage of {own['model']} is. Give its study folder instead."
                )
            dropped |= set(SHAPE_KEYS) - {"width", "stem_stride", "patch_size", "heads"}
        return {key: value for key, value in own.items() if key not in dropped}
