"""Bringing anyone's table into our columns and units."""

import re
from collections.abc import Mapping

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
_IDS = ("run_id", "trunk_id", "config_id", "code_id", "data_fingerprint")
_TEXT = (*_IDS, "name", "family", "model", "data", "subset", "budget", "sweep")
_SCORES = [f"{split}/{metric}" for split in ("train", "val", "test") for metric in ("accuracy", "loss")]
_OTHERS = ("steps", "step", "epochs", "stage", "state", "origin")
_OURS = (*_COUNTS, *_TEXT, *RunConfig.model_fields, *PAPER_METRICS, *_OTHERS, *_SCORES)
# In others' tables, `loss` and `precision` are scores, and not our settings of those names.
_STANDARD = {simplified(name): name for name in _OURS if name not in ("loss", "precision")}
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


def _name_and_unit(header: str) -> tuple[str, float | None]:
    """Split a header into its name and its unit's factor. A cost under a foreign name is left for `aliases.py`."""
    if (match := _PERCENT.fullmatch(header)) and metric_kind(match["name"]):
        return match["name"], UNITS["percent"]
    if not (match := _BRACKETED.fullmatch(header)):
        return header, None
    if cost := cost_in(header):
        simple = simplified(match["name"])
        is_ours = cost.column in (_STANDARD.get(simple), _ALIASES.get(simple))
        return (match["name"], cost.factor) if is_ours else (header, None)
    factor = _UNITS_OF_ANY_COLUMN.get(match["unit"].strip().lower())
    return (match["name"], factor) if factor else (header, None)


def parse_mapping(columns: Mapping[str, str]) -> dict[str, tuple[str, float | None]]:
    """Read `{"train_flops": "Compute:exaflops"}` as our name, their name and the factor of their unit."""
    mapping = {}
    for name, source in columns.items():
        ours = _STANDARD.get(simplified(name), name)
        units = TIME_UNITS if ours in TIMES else UNITS
        theirs, colon, unit = source.rpartition(":")
        if colon and unit.strip().lower() not in units and unit.isalpha():
            raise InputError(f"--column {name}: unknown unit {shown(unit)}. {suggestion(unit, units)}")
        factor = units.get(unit.strip().lower()) if colon else None
        mapping[ours] = (theirs if factor else source).strip(), factor
    return mapping


def column_kind(header: str, mapping: Mapping[str, tuple[str, float | None]]) -> str:
    """Tell whether a column is `text`, a `count` (which may be written like 86M), a `loss`, a `score` or `any`."""
    mapped = {simplified(theirs): ours for ours, (theirs, _) in mapping.items()}
    simple = simplified(_name_and_unit(header)[0])
    name = mapped.get(simplified(header)) or _STANDARD.get(simple) or _ALIASES.get(simple)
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


def _renamed(table: Table, mapping: Mapping[str, tuple[str, float | None]]) -> dict[str, tuple[str, float | None]]:
    """Return, for each of our names, the column that it comes from and that column's factor if it is known."""
    sources = {}
    for ours, (theirs, factor) in mapping.items():
        header = table.column(theirs)
        in_header = factor_in(header, ours) if ours in (*_COUNTS, *TIMES) else None
        sources[ours] = header, factor or in_header or _name_and_unit(header)[1]
    taken = {header for header, _ in sources.values()}
    # Our exact spelling goes first, so that it keeps its name where another differs only in case, as W&B's do.
    for header in sorted((column for column in table.rows if column not in taken), key=lambda name: name not in _OURS):
        name, factor = _name_and_unit(header)
        name = _STANDARD.get(simplified(name), name)
        if name not in mapping:
            sources[header if name in sources else name] = header, factor
    for name in list(sources):
        if (alias := _ALIASES.get(simplified(name))) and alias not in sources:
            sources[alias] = sources.pop(name)
    order = {header: place for place, header in enumerate(table.rows)}
    return dict(sorted(sources.items(), key=lambda item: order[item[1][0]]))


def _is_all_percent(rows: pd.DataFrame, name: str) -> bool:
    """Tell whether the values of up to 1, in a column with larger ones, are plainly percentages too."""
    low = rows[name].between(0, 1, inclusive="right")
    others = [
        column
        for column in rows
        if column != name and metric_kind(column) == "accuracy" and pd.api.types.is_numeric_dtype(rows[column])
    ]
    explained = (rows[others] > 1).any(axis=1)
    for column in ("epoch", "step"):
        # A learning curve starts at chance.
        if column in rows and pd.api.types.is_numeric_dtype(rows[column]):
            explained |= rows[column] < rows[column][rows[name] > 1].quantile(0.25)
    return bool(explained[low].all())


def _as_fractions(table: Table, name: str, header: str, has_signs: bool) -> pd.Series:
    values = table.numbers(name)
    if not values.max() > 1:
        return values
    if has_signs or values.max() > 100 or not _is_all_percent(table.rows, name):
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
    others = rows["data"][(names != rows["data"]) & names.notna()]
    notes = [
        f"{other} is the same data as {names[line]}, and counts as that."
        for line, other in others.drop_duplicates().items()
    ]
    return table.with_rows(rows.assign(data=names)).noting(*notes)


def interpret(table: Table) -> Table:
    """Find our columns in a table and keep its finished runs. Even a table that is in our units needs this."""
    table = finished_only(one_name_for_each_data(with_our_columns(table)))
    rows = table.rows
    spreads = [column for column in rows if is_spread(column)]
    if spreads and not varying(rows, ["seed"]) and note_on_spread(spreads[0]) not in table.notes:
        table = table.noting(note_on_spread(spreads[0]))
    losses = [column for column in rows if metric_kind(column) == "loss" and rows[column].dtype == float]
    return table.with_rows(rows.assign(**{column: table.numbers(column) for column in losses}))


def standardise(raw: Table, mapping: Mapping[str, tuple[str, float | None]], roles: Mapping[str, str]) -> Table:
    """Return a file's table with our column names, accuracies as fractions, and finished runs only."""
    sources = _renamed(raw, mapping)
    columns = {}
    for name, (header, factor) in sources.items():
        columns[name] = raw.rows[header]
        if factor or name in (*_COUNTS, "lr", "patch_size", "stem_stride", "image_size", "steps", "epochs"):
            columns[name] = raw.numbers(header) * (1 if header in raw.percentages else factor or 1)
    rows = pd.DataFrame(columns)
    if "family" in rows:
        rows["family"] = _one_spelling(rows["family"])
    if "run_id" not in rows:
        rows["run_id"] = rows["name"] if "name" in rows else [f"line {line}" for line in rows.index]
    renamed = {header: name for name, (header, _) in sources.items() if header != name}
    not_numbers = {name: raw.not_numbers[header] for name, (header, _) in sources.items() if header in raw.not_numbers}
    factors = {name: factor for name, (_, factor) in sources.items() if factor}
    table = interpret(
        Table(rows, raw.notes, renamed=renamed, not_numbers=not_numbers, factors=factors).with_roles(roles)
    )
    fractions = {
        name: _as_fractions(table, name, header, header in raw.percentages)
        for name, (header, factor) in sources.items()
        if not factor and metric_kind(name) == "accuracy" and pd.api.types.is_numeric_dtype(rows[name])
    }
    return table.with_rows(table.rows.assign(**fractions).reset_index(drop=True))
