"""Bringing anyone's table into our columns and units."""

import re
from collections.abc import Mapping

import pandas as pd

from scaling.errors import InputError, shown, suggestion
from scaling.study.config import RunConfig
from scaling.study.units import MULTIPLES, PREFIXES
from scaling.tables.columns import COSTS, PAPER_METRICS, metric_kind, simplified
from scaling.tables.table import Table

_COUNTS = ("params", "subset_size", *COSTS.values())
_TEXT = ("run_id", "trunk_id", "name", "family", "model", "data", "data_fingerprint", "subset", "budget", "sweep")
_OURS = (
    *(*_COUNTS, *_TEXT, *RunConfig.model_fields, *PAPER_METRICS, "steps", "step", "epochs", "stage", "state", "origin"),
    *(f"{split}/{metric}" for split in ("train", "val", "test") for metric in ("accuracy", "loss")),
)
_STANDARD = {simplified(name): name for name in _OURS if name not in ("loss", "precision")}
# These only stand in for a column that the table lacks.
_ALIASES = {
    "id": "run_id",
    "learning_rate": "lr",
    "dataset": "data",
    "resolution": "image_size",
    "random_seed": "seed",
    "parameters": "params",
    "val_acc": "val/accuracy",
    "validation_accuracy": "val/accuracy",
    "test_acc": "test/accuracy",
}
_UNFINISHED = (
    *("running", "pending", "preempted", "preempting", "interrupted"),
    *("crashed", "failed", "killed", "diverged"),
)
UNITS = {
    **{"percent": 0.01, "%": 0.01, "fraction": 1.0, "flops": 1.0, "images": 1.0},
    **{"seconds": 1.0, "s": 1.0, "minutes": 60.0, "min": 60.0, "hours": 3600.0, "h": 3600.0, "days": 86400.0},
    **{"k": 1e3, "thousands": 1e3, "m": 1e6, "millions": 1e6, "b": 1e9, "billions": 1e9},
    **{f"{name}flops": float(MULTIPLES[letter]) for prefix, letter in PREFIXES.items() for name in (letter, prefix)},
}
_BRACKETED = re.compile(r"(?P<name>.{1,200}?)\s*[(\[](?P<unit>[^()\[\]]{1,20})[)\]]")
_FAMILIES = {
    "hybrid": re.compile(r"hybrid|\br(esnet)?\d*(x\d)?\+(vit|ti|[sblh]/)"),
    "vit": re.compile(r"(?<![a-z])(vit|deit)(?![a-z]{2})"),
    "resnet": re.compile(r"resnet|(?<![a-z])bit(?![a-z])|(?<![a-z\d])r\d+x\d"),
}
_SEED_IN_NAME = re.compile(r"[\s_,-]*seed[\s=_-]?(\d{1,15})", re.I)


def _name_and_unit(header: str) -> tuple[str, float | None]:
    match = _BRACKETED.fullmatch(header)
    if match and (unit := UNITS.get(match["unit"].strip().lower())):
        return match["name"], unit
    return header, None


def parse_mapping(columns: Mapping[str, str]) -> dict[str, tuple[str, float | None]]:
    """Read `{"train_flops": "Compute:exaflops"}` as our name, their name and the factor of their unit."""
    mapping = {}
    for ours, source in columns.items():
        theirs, colon, unit = source.rpartition(":")
        if colon and unit.strip().lower() not in UNITS and unit.isalpha():
            raise InputError(f"--column {ours}: unknown unit {shown(unit)}. {suggestion(unit, UNITS)}")
        factor = UNITS.get(unit.strip().lower()) if colon else None
        mapping[_STANDARD.get(simplified(ours), ours)] = (theirs if factor else source).strip(), factor
    return mapping


def column_kind(header: str, mapping: Mapping[str, tuple[str, float | None]]) -> str:
    """Tell whether a column is `text`, a `count` (which may be written like 86M), or `any`."""
    mapped = {simplified(theirs): ours for ours, (theirs, _) in mapping.items()}
    simple = simplified(_name_and_unit(header)[0])
    name = mapped.get(simplified(header)) or _STANDARD.get(simple) or _ALIASES.get(simple)
    return "text" if name in _TEXT else "count" if name in _COUNTS else "any"


def family_of(name: object) -> str | None:
    """Tell a family from a model's or a run's name, where the name shows just one."""
    found = [family for family, pattern in _FAMILIES.items() if pattern.search(str(name)[:200].lower())]
    return found[0] if found[:1] == ["hybrid"] or len(found) == 1 else None


def _renamed(table: Table, mapping: Mapping[str, tuple[str, float | None]]) -> dict[str, tuple[str, float | None]]:
    """Return, for each of our names, the column that it comes from and that column's factor if it is known."""
    sources = {}
    for ours, (theirs, factor) in mapping.items():
        header = table.column(theirs)
        sources[ours] = header, factor or _name_and_unit(header)[1]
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


def _as_fractions(values: pd.Series, name: str, header: str, has_signs: bool) -> pd.Series:
    if not values.max() > 1:
        return values
    if has_signs or values.max() > 100 or values.between(0, 1, inclusive="right").any():
        raise InputError(
            f"{header} runs from {values.min():g} to {values.max():g}, so it is neither all fractions nor plainly all "
            f"percentages. Correct the cells, or pass --column '{name}={header}:percent'."
        )
    return values / 100


def _name_runs(table: pd.DataFrame) -> pd.DataFrame:
    """Fill in the ids, models, seeds and families that only a run's name gives."""
    if "name" in table:
        names = table["name"].astype(str)
        if "run_id" not in table:
            table["run_id"] = table["name"]
        if "seed" not in table and (seeds := names.str.extract(_SEED_IN_NAME)[0]).notna().all():
            table["seed"] = seeds.astype(int)
        if "model" not in table and "family" not in table:
            table["model"] = names.str.replace(_SEED_IN_NAME, "", regex=True)
    if "family" in table:
        given = table["family"].astype(str).str.normalize("NFKC").str.lower().str.strip(" .,;:")
        table["family"] = given.replace({"bit": "resnet", "resnet (bit)": "resnet"}).where(table["family"].notna())
    elif "model" in table and (families := table["model"].map(family_of)).notna().any():
        # A model of no known family stands for itself, so that it is compared and not dropped.
        table["family"] = families.fillna(table["model"])
    return table


def standardise(raw: Table, mapping: Mapping[str, tuple[str, float | None]]) -> Table:
    """Return a table with our column names, accuracies as fractions, and finished runs only."""
    sources = _renamed(raw, mapping)
    notes, percentages = list(raw.notes), raw.percentages
    columns = {}
    for name, (header, factor) in sources.items():
        values = raw.rows[header]
        if factor or name in (*_COUNTS, "lr", "patch_size", "image_size", "steps", "epochs"):
            values = raw.numbers(header) * (1 if header in percentages else factor or 1)
        elif metric_kind(name) == "accuracy" and pd.api.types.is_numeric_dtype(values):
            values = _as_fractions(raw.numbers(header), name, header, header in percentages)
        columns[name] = values
    table = pd.DataFrame(columns)
    if "state" in table:
        unfinished = table["state"].astype(str).str.lower().isin(_UNFINISHED)
        if unfinished.any():
            notes.append(f"Left out {unfinished.sum()} of {len(table)} runs that have not finished.")
        table = table[~unfinished].copy()
    table = _name_runs(table)
    if "run_id" not in table:
        table["run_id"] = [f"line {line}" for line in table.index]
    return Table(
        table.reset_index(drop=True),
        tuple(notes),
        renamed={header: name for name, (header, _) in sources.items() if header != name},
        not_numbers={
            name: raw.not_numbers[header] for name, (header, _) in sources.items() if header in raw.not_numbers
        },
    )
