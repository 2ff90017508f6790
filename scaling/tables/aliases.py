"""Filling in our columns from those that other tools write. The table's own columns stay as they are."""

import re
from dataclasses import replace

import pandas as pd

from scaling.tables.columns import ALL_COSTS, simplified, words
from scaling.tables.data_amounts import with_data_amounts
from scaling.tables.header_units import SOME_FLOPS, TIMES, Cost, cost_in
from scaling.tables.model_names import SEED_IN_NAME, family_of, timm_family_of, without_seed
from scaling.tables.table import Table

# What W&B, MLflow, Ray Tune and TensorBoard put before a name. Optuna's prefixes count only in its own tables.
_PREFIX = re.compile(r"(config|cfg|args|hparams|params|metrics|summary|tags)[./:]", re.I)
_OPTUNA_PREFIX = re.compile(r"(params|user_attrs|system_attrs)_")
_ALIASES = {
    "family": ("modelfamily", "archfamily"),
    "model": ("modelname", "arch", "architecture", "backbone", "network", "net", "modeltype", "modelarch"),
    "name": ("runname", "mlflowrunname", "experimentname", "expname"),
    "seed": ("randomseed", "rngseed", "randomstate", "manualseed"),
    "lr": ("learningrate", "baselr"),
    "test/images": ("ntest", "testsize", "numtest", "numtestimages", "testsetsize"),
}
# Alone, "flops" is as often the cost of one image. No image costs this much, and few runs cost less.
_LEAST_TRAINING_FLOPS = 1e13
# ViT-g/14 takes half of this for an image. Between these two limits, the user has to say which FLOPs they are.
_MOST_INFERENCE_FLOPS = 1e12
# Below this, a "model size" is more likely a width, or megabytes.
_LEAST_MODEL_SIZE = 1e5
# W&B, Hugging Face's trainer, scikit-learn and fastai write these in seconds.
_IN_SECONDS = ("runtime", "trainruntime", "fittime")


def is_optuna(rows: pd.DataFrame) -> bool:
    return "number" in rows and any(_OPTUNA_PREFIX.match(str(column)) for column in rows)


def split_prefix(column: str, optuna: bool) -> tuple[str, str]:
    """Return a tool's prefix, such as `params`, and the rest of a column's name. `optuna` is from `is_optuna`."""
    match = _PREFIX.match(column) or (optuna and _OPTUNA_PREFIX.match(column))
    return (match[1].lower(), column[match.end() :]) if match else ("", column)


def _durations(cells: pd.Series) -> pd.Series | None:
    """Return the seconds of cells such as `1h 20m` or `01:20:00`, if all are such."""
    text = cells.dropna().astype(str)
    times = pd.to_timedelta(text.where(text.str.contains(r"[a-z]|:\d\d:")), errors="coerce")
    return times.dt.total_seconds().reindex(cells.index) if len(text) and times.notna().all() else None


def _as_cost(name: str, cells: pd.Series) -> tuple[Cost, pd.Series] | None:
    """Return the cost that a column holds, and its values in our unit."""
    if not (cost := cost_in(name)):
        return None
    if not pd.api.types.is_numeric_dtype(cells):
        seconds = _durations(cells) if cost.column in TIMES else None
        return None if seconds is None else (Cost(cost.column, None), seconds)
    values = cells * cost.factor if cost.factor else cells
    if cost.column in TIMES and not cost.factor and simplified(name) not in _IN_SECONDS:
        return None
    if "size" in words(name) and (values.isna().all() or values.median() < _LEAST_MODEL_SIZE):
        return None
    if cost.column != SOME_FLOPS:
        return cost, values
    if values.median() >= _LEAST_TRAINING_FLOPS:
        return Cost("train_flops", cost.factor), values
    is_per_image = values.median() < _MOST_INFERENCE_FLOPS and "compute" not in words(name)
    return (Cost("inference_flops", cost.factor), values) if is_per_image else None


def _with_costs(table: Table, names: dict[str, str]) -> Table:
    """Add each cost that the table has under another name. `names` gives each column's name without a tool's prefix."""
    rows = table.rows
    sources = dict(table.sources)
    factors = dict(table.factors)
    for column, name in names.items():
        if column in ALL_COSTS.values() or not (reading := _as_cost(name, rows[column])):
            continue
        cost, values = reading
        if cost.column not in rows:
            rows = rows.assign(**{cost.column: values})
            sources[cost.column] = column
            if cost.factor:
                factors[column] = cost.factor
    return replace(table, rows=rows, sources=sources, factors=factors)


def _stands_in(our_column: str, name: str, cells: pd.Series) -> bool:
    """Tell whether a column, whose simplified name is `name`, can serve as `our_column`."""
    if name not in (simplified(our_column), *_ALIASES[our_column]):
        return False
    is_number = pd.api.types.is_numeric_dtype(cells)
    if our_column in ("family", "model", "name"):
        return not is_number
    if is_number and our_column == "test/images" and cells.max() <= 1:
        return False  # scikit-learn's test_size is a share.
    return is_number


def _from_names(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the seeds, models and families that only a run's name gives."""
    added = {}
    if "name" in rows:
        if "seed" not in rows and (seeds := rows["name"].astype(str).str.extract(SEED_IN_NAME)[0]).notna().all():
            added["seed"] = seeds.astype(int)
        if "model" not in rows and "family" not in rows:
            added["model"] = without_seed(rows["name"], rows.get("seed"))
    models = added.get("model", rows.get("model"))
    if "family" not in rows and models is not None:
        families = models.map({model: family_of(model) for model in models.dropna().unique()})
        timm_families = models.map({model: timm_family_of(model) for model in models.dropna().unique()})
        # A table of nothing but EfficientNets is there to compare its models.
        if families.notna().any() or timm_families.nunique() > 1:
            # A model of no known family stands for itself, so that it is compared and not dropped.
            added["family"] = families.astype(object).fillna(timm_families.astype(object)).fillna(models)
    return added


def with_our_columns(table: Table) -> Table:
    """Add each of our columns that the table lacks but has under another name, and note where it came from."""
    rows = table.rows
    sources = dict(table.sources)
    optuna = is_optuna(rows)
    names = {column: split_prefix(column, optuna)[1] for column in rows if column not in _ALIASES}
    for our_column in _ALIASES:
        if our_column in rows:
            continue
        # Our own name, in any spelling, comes before its aliases.
        for column in sorted(names, key=lambda column: simplified(names[column]) != simplified(our_column)):
            if _stands_in(our_column, simplified(names[column]), rows[column]):
                rows = rows.assign(**{our_column: rows[column]})
                sources[our_column] = column
                break
    table = replace(table, rows=rows.assign(**_from_names(rows)), sources=sources)
    return with_data_amounts(_with_costs(table, names), names)
