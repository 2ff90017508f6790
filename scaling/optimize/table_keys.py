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

# A proposed run gets these anew, and does not inherit them from the row that it starts from.
_PER_RUN_KEYS = {"budget", "seed", "recipe", "max_test_images"}
# The families whose `depth` is given for each stage.
_STAGED_FAMILIES = ("resnet", "convnext", "swin")


def plain(cell: Any) -> Any:
    """Return a cell as a Python value, and a whole number as an int."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def is_ours(table: Table) -> bool:
    """Tell whether this package wrote a table."""
    return all(column in table for column in ("trunk_id", "data", "model", "budget"))


class Keys:
    """Turns rows into keys: sweep keys for a table of ours, and for any other its `settings` in its own spelling."""

    def __init__(self, table: Table, settings: list[str]) -> None:
        self.table = table
        self.settings = settings
        self._runs = {run.id: run for folder in table.studies for run in Study(folder).runs()}
        self._spelling = {column: original for original, column in table.renamed.items()}

    def written(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return some cells under the table's own names, and in its own units."""
        if is_ours(self.table):
            return {column: plain(cell) for column, cell in cells.items()}
        keys = {}
        for column, cell in cells.items():
            source = self.table.sources.get(column, column)
            _, name = split_prefix(self._spelling.get(source, source), is_optuna(self.table.rows))
            factor = self.table.factors.get(source)
            # Twelve digits drop the rounding error of the change of unit.
            keys[name] = plain(float(f"{cell / factor:.12g}") if factor else cell)
        return keys

    def of(self, row: pd.Series) -> dict[str, Any]:
        """Return the keys that would train a row's run again, but for its budget and its seed."""
        if run := self._runs.get(row.get("run_id")):
            return {key: value for key, value in run.sweep_keys().items() if key not in _PER_RUN_KEYS}
        cells = {str(column): plain(cell) for column, cell in row.items() if pd.notna(cell)}
        if is_ours(self.table):
            return self._sweep_keys(cells)
        return self.written({column: cells[column] for column in self.settings if column in cells})

    def _sweep_keys(self, cells: dict[str, Any]) -> dict[str, Any]:
        """Rebuild the keys of one of our runs from its cells alone, where its study folder is not at hand."""
        fields = RunConfig.model_fields
        keys = {key: check_value(key, cell) for key, cell in cells.items() if key in fields}
        keys = {key: value for key, value in keys.items() if value != fields[key].default}
        model = keys["model"]
        if cells.get("stage") == "finetune" or ":" in model:
            raise InputError(f"the table does not say where {model} is. Give its study folder instead.")
        dropped = {*_PER_RUN_KEYS, "family", "pretrained"}
        if cells.get("family") in _STAGED_FAMILIES:
            # The column `depth` holds the total of the blocks, but the key `depth` counts those of each stage.
            rows = self.table.rows
            if "depth" in rows and rows["depth"][rows["model"] == model].nunique() > 1:
                raise InputError(
                    f"the table does not say how deep each stage of {model} is. Give its study folder instead."
                )
            dropped |= set(SHAPE_KEYS) - {"width", "stem_stride", "patch_size", "heads"}
        return {key: value for key, value in keys.items() if key not in dropped}
