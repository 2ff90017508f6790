"""Bringing anyone's table into our columns and units.

A *header* is a column's name in the file, and a *factor* turns its cells into our unit: 1e6 for `Params (M)`.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from scaling.errors import InputError, shown, suggestion
from scaling.study.config import RunConfig
from scaling.study.units import PREFIXES
from scaling.tables.aliases import with_our_columns
from scaling.tables.columns import COSTS, PAPER_METRICS, simplified, varying
from scaling.tables.header_units import COUNT_UNITS, TIME_UNITS, TIMES, cost_in, factor_in
from scaling.tables.metric import metric_kind
from scaling.tables.spreads import is_spread, note_on_spread
from scaling.tables.states import finished_only
from scaling.tables.table import Table

_COUNTS = ("params", "inference_flops", "subset_size", *COSTS.values())
_MUST_BE_NUMBERS = (*_COUNTS, "lr", "patch_size", "stem_stride", "image_size", "steps", "epochs")
_IDS = ("run_id", "trunk_id", "config_id", "code_id", "data_fingerprint")
_TEXT = (*_IDS, "name", "family", "model", "data", "subset", "budget", "sweep")
_SCORES = [f"{split}/{metric}" for split in ("train", "val", "test") for metric in ("accuracy", "loss")]
_OTHERS = ("steps", "step", "epochs", "stage", "state", "origin")
_OUR_COLUMNS = (*_COUNTS, *_TEXT, *RunConfig.model_fields, *PAPER_METRICS, *_OTHERS, *_SCORES)
# In others' tables, `loss` and `precision` are scores, and not our settings of those names.
_BY_SIMPLE_NAME = {simplified(name): name for name in _OUR_COLUMNS if name not in ("loss", "precision")}
# These only stand in for a column that the table lacks.
_ALIASES = {
    "id": "run_id",
    "learningrate": "lr",
    "dataset": "data",
    "resolution": "image_size",
    "randomseed": "seed",
    "parameters": "params",
    "valacc": "val/accuracy",
    "validationaccuracy": "val/accuracy",
    "testacc": "test/accuracy",
}
_PLAIN_UNITS = {"percent": 0.01, "%": 0.01, "fraction": 1.0, "ones": 1.0, "flops": 1.0, "images": 1.0}
_FLOP_UNITS = {f"{name}flops": COUNT_UNITS[name] for pair in PREFIXES.items() for name in pair}
UNITS = _PLAIN_UNITS | TIME_UNITS | COUNT_UNITS | _FLOP_UNITS
# After a name that is no cost, "(g)" or "(t)" could be anything.
_UNITS_OF_ANY_COLUMN = {unit: size for unit, size in UNITS.items() if unit not in ("d", "e", "g", "p", "t", "ms", "us")}
_BRACKETED = re.compile(r"(?P<name>.{1,200}?)\s*[(\[](?P<unit>[^()\[\]]{1,20})[)\]]")
_PERCENT = re.compile(r"(?P<name>.{1,200}?)(?:\s*%|[\s_,/-]+(?:in )?(?:%|pct|percent))", re.I)


class Origin(NamedTuple):
    """The header that one of our columns comes from, and its factor if its unit is known."""

    header: str
    factor: float | None


def _name_and_unit(header: str) -> tuple[str, float | None]:
    """Split a header into its name and its unit's factor. A cost under a foreign name is left for `aliases.py`."""
    if (match := _PERCENT.fullmatch(header)) and metric_kind(match["name"]):
        return match["name"], UNITS["percent"]
    if not (match := _BRACKETED.fullmatch(header)):
        return header, None
    if cost := cost_in(header):
        simple = simplified(match["name"])
        has_our_name = cost.column in (_BY_SIMPLE_NAME.get(simple), _ALIASES.get(simple))
        return (match["name"], cost.factor) if has_our_name else (header, None)
    factor = _UNITS_OF_ANY_COLUMN.get(match["unit"].strip().lower())
    return (match["name"], factor) if factor else (header, None)


def parse_mapping(columns: Mapping[str, str]) -> dict[str, Origin]:
    """Read `{"train_flops": "Compute:exaflops"}` as the origin of each of our columns."""
    mapping = {}
    for name, source in columns.items():
        column = _BY_SIMPLE_NAME.get(simplified(name), name)
        units = TIME_UNITS if column in TIMES else UNITS
        header, colon, unit = source.rpartition(":")
        factor = units.get(unit.strip().lower()) if colon else None
        if colon and not factor and unit.isalpha():
            raise InputError(f"--column {name}: unknown unit {shown(unit)}. {suggestion(unit, units)}")
        # A colon that no unit follows is part of the header.
        mapping[column] = Origin((header if factor else source).strip(), factor)
    return mapping


def column_kind(header: str, mapping: Mapping[str, Origin]) -> str:
    """Tell whether a column is `text`, a `count` (which may be written like 86M), a `loss`, a `score` or `any`."""
    mapped = {simplified(origin.header): name for name, origin in mapping.items()}
    simple = simplified(_name_and_unit(header)[0])
    name = mapped.get(simplified(header)) or _BY_SIMPLE_NAME.get(simple) or _ALIASES.get(simple)
    if name in _TEXT:
        return "text"
    cost = cost_in(name or header)
    if cost and cost.column in TIMES:
        # "5m" is no five million seconds.
        return "any"
    if cost or name in _COUNTS:
        return "count"
    kind = metric_kind(name or header)
    if kind is None:
        return "any"
    return "loss" if kind == "loss" else "score"


def _origins(table: Table, mapping: Mapping[str, Origin]) -> dict[str, Origin]:
    """Return each column's new name and its origin, in the file's order. The user's `mapping` goes first."""
    origins = {}
    for name, requested in mapping.items():
        header = table.column(requested.header)
        factor_in_header = factor_in(header, name) if name in (*_COUNTS, *TIMES) else None
        origins[name] = Origin(header, requested.factor or factor_in_header or _name_and_unit(header)[1])
    mapped_headers = {origin.header for origin in origins.values()}
    other_headers = [header for header in table.rows if header not in mapped_headers]
    # Our exact spelling goes first, so that it keeps its name where another differs only in case, as W&B's do.
    for header in sorted(other_headers, key=lambda header: header not in _OUR_COLUMNS):
        name, factor = _name_and_unit(header)
        name = _BY_SIMPLE_NAME.get(simplified(name), name)
        if name not in mapping:
            origins[header if name in origins else name] = Origin(header, factor)
    for name in list(origins):
        if (our_name := _ALIASES.get(simplified(name))) and our_name not in origins:
            origins[our_name] = origins.pop(name)
    place_in_file = {header: place for place, header in enumerate(table.rows)}
    return {name: origins[name] for name in sorted(origins, key=lambda name: place_in_file[origins[name].header])}


def _is_all_percent(rows: pd.DataFrame, name: str) -> bool:
    """Tell whether the values of up to 1, in a column with larger ones, are plainly percentages too.

    They are if the row has another accuracy above 1, or if it comes early in a learning curve.
    """
    low = rows[name].between(0, 1, inclusive="right")
    others = [
        column
        for column in rows
        if column != name and metric_kind(column) == "accuracy" and pd.api.types.is_numeric_dtype(rows[column])
    ]
    explained = (rows[others] > 1).any(axis=1)
    for column in ("epoch", "step"):
        if column in rows and pd.api.types.is_numeric_dtype(rows[column]):
            # A curve starts at chance. "Early" is before three quarters of the rows that score above 1.
            progress_above_one = rows[column][rows[name] > 1]
            explained |= rows[column] < progress_above_one.quantile(0.25)
    return bool(explained[low].all())


def _as_fractions(table: Table, name: str, header: str, *, has_percent_signs: bool) -> pd.Series:
    """Return a column of accuracies as fractions. Cells with a percent sign were divided by 100 on reading."""
    values = table.numbers(name)
    if not (values > 1).any():
        return values
    if has_percent_signs or values.max() > 100 or not _is_all_percent(table.rows, name):
        raise InputError(
            f"{header} runs from {values.min():g} to {values.max():g}, so it is neither all fractions nor plainly all "
            f"percentages. Correct the cells, or pass --column '{name}={header}:percent'."
        )
    return values / 100


def _one_spelling(families: pd.Series) -> pd.Series:
    names = families.astype(str).str.normalize("NFKC").str.lower().str.strip(" .,;:")
    return names.replace({"bit": "resnet", "resnet (bit)": "resnet"}).where(families.notna())


def one_name_for_each_data(table: Table) -> Table:
    """Give runs on the same images one name for them, though their folder was renamed in between."""
    rows = table.rows
    if not {"data", "data_fingerprint"} <= set(rows):
        return table
    names = rows["data"].groupby(rows["data_fingerprint"]).transform("min").fillna(rows["data"])
    dropped_names = rows["data"][(names != rows["data"]) & names.notna()].drop_duplicates()
    notes = [f"{name} is the same data as {names[line]}, and counts as that." for line, name in dropped_names.items()]
    return table.with_rows(rows.assign(data=names)).noting(*notes)


def interpret(table: Table) -> Table:
    """Find our columns in a table and keep its finished runs. Even a table that is in our units needs this."""
    table = with_our_columns(table)
    table = one_name_for_each_data(table)
    table = finished_only(table)
    rows = table.rows
    spreads = [column for column in rows if is_spread(column)]
    if spreads and not varying(rows, ["seed"]) and note_on_spread(spreads[0]) not in table.notes:
        table = table.noting(note_on_spread(spreads[0]))
    # An infinite loss was kept until now as a sign of divergence. `numbers` makes it an empty cell.
    losses = [column for column in rows if metric_kind(column) == "loss" and rows[column].dtype == float]
    return table.with_rows(rows.assign(**{column: table.numbers(column) for column in losses}))


def _renamed_and_scaled(raw: Table, origins: Mapping[str, Origin]) -> Table:
    columns = {}
    for name, (header, factor) in origins.items():
        if not factor and name not in _MUST_BE_NUMBERS:
            columns[name] = raw.rows[header]
        elif factor and header not in raw.percentages:  # Cells with a percent sign were scaled on reading.
            columns[name] = raw.numbers(header) * factor
        else:
            columns[name] = raw.numbers(header)
    rows = pd.DataFrame(columns)
    if "family" in rows:
        rows["family"] = _one_spelling(rows["family"])
    if "run_id" not in rows:
        rows["run_id"] = rows["name"] if "name" in rows else [f"line {line}" for line in rows.index]
    renamed = {header: name for name, (header, _) in origins.items() if header != name}
    not_numbers = {name: raw.not_numbers[header] for name, (header, _) in origins.items() if header in raw.not_numbers}
    factors = {name: factor for name, (_, factor) in origins.items() if factor}
    return Table(rows, raw.notes, renamed=renamed, not_numbers=not_numbers, factors=factors)


def standardise(raw: Table, mapping: Mapping[str, Origin], roles: Mapping[str, str]) -> Table:
    """Return a file's table with our column names, accuracies as fractions, and finished runs only."""
    origins = _origins(raw, mapping)
    renamed = _renamed_and_scaled(raw, origins)
    table = interpret(renamed.with_roles(roles))
    fractions = {
        name: _as_fractions(table, name, header, has_percent_signs=header in raw.percentages)
        for name, (header, factor) in origins.items()
        if not factor and metric_kind(name) == "accuracy" and pd.api.types.is_numeric_dtype(renamed.rows[name])
    }
    return table.with_rows(table.rows.assign(**fractions).reset_index(drop=True))
