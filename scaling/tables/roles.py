"""The one place that says what each column of a table is for.

A name that we know decides. For the rest, `grouping.py` looks at what the column would tell apart.
"""

from typing import Literal, get_args

import pandas as pd

from scaling.errors import InputError, shown, suggestion
from scaling.study.config import READING_KEYS, RunConfig
from scaling.study.run import OBSERVING_KEYS
from scaling.study.tasks import CLASS_IMAGES, SCORE_PREFIXES
from scaling.tables.aliases import is_optuna, split_prefix
from scaling.tables.columns import AMOUNTS, CONDITIONS, COSTS, simplified, varying, words
from scaling.tables.metric import metric_kind, split_of
from scaling.tables.spreads import is_spread
from scaling.tables.table import Table

# `test-set` covers any condition under which runs cannot be ranked together, such as the data or the resolution.
Role = Literal["identity", "setting", "seed", "cost", "metric", "state", "test-set"]

SEEDS = ("seed", "subset_seed", "trunk_id")
LENGTHS = ("budget", "steps", "step", "epoch", "epochs", *COSTS.values())
_NOT_SETTINGS = {*SEEDS, *LENGTHS, *CONDITIONS, "subset", "recipe", *OBSERVING_KEYS, *READING_KEYS, "uncounted_flops"}
_CONFIG_SETTINGS = [key for key in RunConfig.model_fields if key not in _NOT_SETTINGS]
SETTINGS = tuple(dict.fromkeys(["family", "params", "inference_flops", "code_id", *_CONFIG_SETTINGS]))
_OF_THE_TEST_SET = [
    f"test/{name}"
    for name in (
        "images",
        "leaked_images",
        "balanced_images",
        "classes",
        "majority_share",
        "groups",
        "shared_group_images",
    )
]
_OURS: dict[str, Role] = {
    **dict.fromkeys([*_NOT_SETTINGS, "run_id", "name", *AMOUNTS, "diverged_seeds", *_OF_THE_TEST_SET], "identity"),
    **dict.fromkeys([*SETTINGS, "config_id"], "setting"),
    **dict.fromkeys(SEEDS, "seed"),
    "latency_seconds": "metric",
    **dict.fromkeys(LENGTHS, "cost"),
    **dict.fromkeys(CONDITIONS, "test-set"),
}

# In a table of ours, other columns stand for these. In any other, they may be all that tells two runs apart.
_RESOLVED_IN_OURS = {"subset", "recipe", *OBSERVING_KEYS, *READING_KEYS}

_SEED_NAMES = {"rep", "repeat", "repetition", "replicate", "replica", "fold", "cvfold"}
_TEST_SET_WORDS = {"dataset", "data", "task", "benchmark", "bench", "split", "set", "testset", "domain"}
_TEST_SET_WORDS |= {"corruption", "severity", "subset", "shift", "shots", "shot", "downstream", "metric", "measure"}
_TEST_SET_WORDS |= {"variable"}
_SETTING_WORDS = {"lr", "rate", "wd", "decay", "dropout", "drop", "momentum", "eps", "epsilon", "alpha", "beta"}
_SETTING_WORDS |= {"betas", "gamma", "lambda", "warmup", "mixup", "cutmix", "smoothing", "clip", "ema"}
_SETTING_WORDS |= {"temperature", "weight", "scale", "ratio", "batch", "bs", "size", "width", "depth", "dim"}
_SETTING_WORDS |= {"layers", "heads", "patch", "kernel", "channels", "hidden", "opt", "optim", "optimizer"}
_SETTING_WORDS |= {"optimiser", "sched", "schedule", "scheduler", "aug", "augment", "augmentation", "act"}
_SETTING_WORDS |= {"activation", "init", "pool", "pooling", "recipe", "method", "model", "arch", "variant", "config"}
_SETTING_WORDS |= {"pretrained", "freeze", "regularization", "stem", "attention", "loss", "precision", "setting"}
_SETTING_WORDS |= {"hparams"}
_BOOKKEEPING_WORDS = {"id", "uuid", "hash", "name", "user", "tags", "note", "notes", "comment", "comments"}
_BOOKKEEPING_WORDS |= {"description", "sweep", "created", "updated", "date", "datetime", "timestamp", "group", "job"}
_BOOKKEEPING_WORDS |= {"host", "hostname", "node", "pid", "hardware", "gpu", "device", "version", "commit", "path"}
_BOOKKEEPING_WORDS |= {"dir", "url", "uri", "file", "checkpoint", "ckpt", "wandb", "mlflow", "index", "unnamed"}
_BOOKKEEPING_WORDS |= {"workers", "port"}
_MEASUREMENT_WORDS = {"time", "runtime", "duration", "elapsed", "seconds", "per", "mfu", "share", "throughput"}
_MEASUREMENT_WORDS |= {"speed", "latency", "mem", "memory", "best", "final", "last", "peak", "std", "sd", "sem"}
_MEASUREMENT_WORDS |= {"stderr", "ci", "grad", "fps", "flops"}


def parse_role(column: str, role: str) -> Role:
    known: dict[str, Role] = {simplified(name): name for name in get_args(Role)}
    if simplified(role) not in known:
        raise InputError(f"--role {column}: unknown role {shown(role)}. {suggestion(role, get_args(Role))}")
    return known[simplified(role)]


def is_state(column: str) -> bool:
    return words(column)[-1:] in (("state",), ("status",)) and "random" not in words(column)


def _by_name(column: str, cells: pd.Series, optuna: bool, is_ours: bool) -> Role | None:
    is_float = pd.api.types.is_float_dtype(cells)
    is_number = pd.api.types.is_numeric_dtype(cells)
    if column in _OURS and (is_ours or column not in _RESOLVED_IN_OURS):
        # In others' tables, `loss` and `precision` are often scores.
        return "metric" if column in ("loss", "precision") and is_float else _OURS[column]
    prefix, name = split_prefix(column, optuna)
    parts = set(words(name))
    simple = simplified(name)
    if (
        column.startswith((*SCORE_PREFIXES, CLASS_IMAGES))
        or prefix == "metrics"
        or is_spread(name)
        or (is_number and (metric_kind(name) or simple == "value"))
    ):
        return "metric"
    if is_state(name):
        return "state"
    if "seed" in parts or simple in _SEED_NAMES:
        return "seed"
    # Points that were read off a figure come with their colour.
    if simple in ("number", "trial", "run", "color", "colour", "hexcolor"):
        return "identity"
    is_label = not is_number or not parts.isdisjoint({"severity", "shots", "shot", "task", "subset"})
    of_a_test = parts & _TEST_SET_WORDS or split_of(name) in ("test", "val") or simple in ("tag", "key")
    if is_label and of_a_test and not parts & (_SETTING_WORDS | (_BOOKKEEPING_WORDS - {"name"})):
        return "test-set"
    if prefix in ("config", "cfg", "args", "hparams", "params") and not parts & _BOOKKEEPING_WORDS:
        return "setting"
    if parts & _SETTING_WORDS:
        # drop_path and peak_lr are settings, and model_path and final_lr are not: their names cannot tell.
        unsure = parts & (_BOOKKEEPING_WORDS - {"name"}) or (is_number and parts & _MEASUREMENT_WORDS)
        return None if unsure else "setting"
    if parts & _BOOKKEEPING_WORDS:
        return "identity"
    return "metric" if parts & _MEASUREMENT_WORDS or (is_number and split_of(name)) else None


def guessed_to_be_no_setting(table: Table) -> list[str]:
    """Return the columns that only a word in their names marks as bookkeeping or measurements."""
    roles = named_roles(table)
    if roles.get("config_id") == "setting":
        return []
    certain = {*_OURS, *table.roles, *table.sources.values()}
    guessed = [column for column in roles if column not in certain and not metric_kind(column)]
    return [column for column in guessed if roles[column] in ("identity", "metric")]


def named_roles(table: Table) -> dict[str, Role | None]:
    """Return the role of each column as the user gave it or as its name says, and None where neither does."""
    rows = table.rows
    optuna = is_optuna(rows)
    copied = set(table.sources.values())
    is_ours = "config_id" in rows or "trunk_id" in rows
    roles = {
        column: "identity" if column in copied else _by_name(column, rows[column], optuna, is_ours) for column in rows
    }
    if "config_id" in rows and rows["config_id"].notna().all():
        # It stands for all the settings, so nothing about them is inferred.
        roles |= {column: "identity" for column, role in roles.items() if role in (None, "setting")}
        roles |= {column: "setting" for column in ("config_id", "family") if column in rows}
    return roles | {column: parse_role(column, role) for column, role in table.roles.items() if column in rows}


def varying_conditions(table: Table) -> list[str]:
    """Return the test sets and other conditions that vary, except those that follow from earlier ones."""
    rows = table.rows
    independent: list[str] = []
    conditions = [column for column, role in named_roles(table).items() if role == "test-set"]
    # Our own come first, in their order.
    conditions.sort(key=lambda name: CONDITIONS.index(name) if name in CONDITIONS else len(CONDITIONS))
    for column in varying(rows, conditions):
        if not independent or rows.groupby(independent, dropna=False)[column].nunique(dropna=False).max() > 1:
            independent.append(column)
    return independent
