"""Filling in our columns from those that other tools write. The table's own columns stay as they are."""

import re
from dataclasses import replace

import pandas as pd

from scaling.tables.columns import simplified
from scaling.tables.model_names import SEED_IN_NAME, family_of, without_seed
from scaling.tables.table import Table

# What W&B, MLflow, Ray Tune and TensorBoard put before a name. Optuna's prefixes count only in its own tables.
_PREFIX = re.compile(r"(config|cfg|args|hparams|params|metrics|summary|tags)[./:]", re.I)
_OPTUNA_PREFIX = re.compile(r"(params|user_attrs|system_attrs)_")
_MILLISECONDS = ("latencyms", "latencymilliseconds")
_ALIASES = {
    "family": ("modelfamily", "archfamily"),
    "model": ("modelname", "arch", "architecture", "backbone", "network", "net", "modeltype", "modelarch"),
    "name": ("runname", "mlflowrunname", "experimentname", "expname"),
    "seed": ("randomseed", "rngseed", "randomstate", "manualseed"),
    "lr": ("learningrate", "baselr"),
    "params": ("nparams", "numparams", "numparameters", "nparameters"),
    "inference_flops": ("forwardflops", "flopsperimage"),
    "latency_seconds": ("latencys", "latencysec", *_MILLISECONDS),
    "subset_size": ("trainsize", "ntrain", "numtrainimages", "trainimages", "numtrainexamples"),
    "images_seen": ("samplesseen", "examplesseen"),
    "test/images": ("ntest", "testsize", "numtest", "numtestimages", "testsetsize"),
    "train_flops": ("trainingflops", "totalflops", "totalflos", "totaltrainflops"),
    "train_seconds": ("runtime", "trainruntime", "timetotals"),
}
# Alone, "flops" is as often the cost of one image. No image costs this much, and few runs cost less.
_LEAST_TRAINING_FLOPS = 1e13
_TIME = re.compile(r"(?:total)?(?:train|training|wall|wallclock|run|elapsed)?(?:time|duration)?")
_SECONDS = {"seconds": 1, "secs": 1, "sec": 1, "s": 1, "minutes": 60, "mins": 60, "min": 60, "hours": 3600, "h": 3600}


def is_optuna(rows: pd.DataFrame) -> bool:
    return "number" in rows and any(_OPTUNA_PREFIX.match(str(column)) for column in rows)


def split_prefix(column: str, optuna: bool) -> tuple[str, str]:
    """Return a tool's prefix, such as `params`, and the rest of a column's name."""
    match = _PREFIX.match(column) or (optuna and _OPTUNA_PREFIX.match(column))
    return (match[1].lower(), column[match.end() :]) if match else ("", column)


def _seconds(name: str, cells: pd.Series) -> pd.Series | None:
    """Return a column of training times in seconds, if its name or its cells give their unit."""
    if pd.api.types.is_numeric_dtype(cells):
        units = (unit for unit in _SECONDS if name.endswith(unit) and _TIME.fullmatch(name.removesuffix(unit)))
        return next((cells * _SECONDS[unit] for unit in units if len(name) > 2), None)
    if name and _TIME.fullmatch(name):
        text = cells.dropna().astype(str)
        times = pd.to_timedelta(text.where(text.str.contains(r"[a-z]|:\d\d:")), errors="coerce")
        return times.dt.total_seconds().reindex(cells.index) if len(text) and times.notna().all() else None
    return None


def _stand_in(ours: str, name: str, cells: pd.Series) -> pd.Series | None:
    numeric = pd.api.types.is_numeric_dtype(cells)
    if name in (simplified(ours), *_ALIASES[ours]) and numeric != (ours in ("family", "model", "name")):
        cells = cells / 1000 if name in _MILLISECONDS else cells
        # scikit-learn's test_size is a share.
        return None if ours in ("test/images", "subset_size") and cells.max() <= 1 else cells
    if ours == "train_flops" and name in ("flops", "compute") and numeric and cells.median() >= _LEAST_TRAINING_FLOPS:
        return cells
    return _seconds(name, cells) if ours == "train_seconds" else None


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
        if families.notna().any():
            # A model of no known family stands for itself, so that it is compared and not dropped.
            added["family"] = families.astype(object).fillna(models)
    return added


def with_our_columns(table: Table) -> Table:
    """Add each of our columns that the table lacks but has under another name, and note where it came from."""
    rows, sources, optuna = table.rows, dict(table.sources), is_optuna(table.rows)
    names = {column: simplified(split_prefix(column, optuna)[1]) for column in rows if column not in _ALIASES}
    for ours in (ours for ours in _ALIASES if ours not in rows):
        for column in sorted(names, key=lambda column: names[column] != simplified(ours)):
            if (cells := _stand_in(ours, names[column], rows[column])) is not None:
                rows, sources[ours] = rows.assign(**{ours: cells}), column
                break
    return replace(table, rows=rows.assign(**_from_names(rows)), sources=sources)
