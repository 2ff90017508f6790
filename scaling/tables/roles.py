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

# `test-set` stands for all that makes another question, such as the data or the resolution.
Role = Literal["identity", "setting", "seed", "cost", "metric", "state", "test-set"]

SEEDS = ("seed", "subset_seed", "trunk_id")
LENGTHS = ("budget", "steps", "step", "epoch", "epochs", *COSTS.values())
_NOT_SETTINGS = {*SEEDS, *LENGTHS, *CONDITIONS, "subset", "recipe", *OBSERVING_KEYS, *READING_KEYS, "uncounted_flops"}
SETTINGS = tuple(
    dict.fromkeys(
        [
            "family",
            "params",
            "inference_flops",
            "code_id",
            *(key for key in RunConfig.model_fields if key not in _NOT_SETTINGS),
        ]
    )
)
_OF_THE_TEST_SET = (
    *("test/images", "test/leaked_images", "test/balanced_images", "test/classes", "test/majority_share"),
    *("test/groups", "test/shared_group_images"),
)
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
_TEST_SET_WORDS = {
    *("dataset", "data", "task", "benchmark", "bench", "split", "set", "testset", "domain", "corruption", "severity"),
    *("subset", "shift", "shots", "shot", "downstream", "metric", "measure", "variable"),
}
_SETTING_WORDS = {
    *("lr", "rate", "wd", "decay", "dropout", "drop", "momentum", "eps", "epsilon", "alpha", "beta", "betas", "gamma"),
    *("lambda", "warmup", "mixup", "cutmix", "smoothing", "clip", "ema", "temperature", "weight", "scale", "ratio"),
    *("batch", "bs", "size", "width", "depth", "dim", "layers", "heads", "patch", "kernel", "channels", "hidden"),
    *("opt", "optim", "optimizer", "optimiser", "sched", "schedule", "scheduler", "aug", "augment", "augmentation"),
    *("act", "activation", "init", "pool", "pooling", "recipe", "method", "model", "arch", "variant", "config"),
    *("pretrained", "freeze", "regularization", "stem", "attention", "loss", "precision", "setting", "hparams"),
}
_BOOKKEEPING_WORDS = {
    *("id", "uuid", "hash", "name", "user", "tags", "note", "notes", "comment", "comments", "description", "sweep"),
    *("created", "updated", "date", "datetime", "timestamp", "group", "job", "host", "hostname", "node", "pid"),
    *("hardware", "gpu", "device", "version", "commit", "path", "dir", "url", "uri", "file", "checkpoint", "ckpt"),
    *("wandb", "mlflow", "index", "unnamed", "workers", "port"),
}
_MEASUREMENT_WORDS = {
    *("time", "runtime", "duration", "elapsed", "seconds", "per", "mfu", "share", "throughput", "speed", "latency"),
    *("mem", "memory", "best", "final", "last", "peak", "std", "sd", "sem", "stderr", "ci", "grad", "fps", "flops"),
}


def parse_role(column: str, role: str) -> Role:
    known: dict[str, Role] = {simplified(each): each for each in get_args(Role)}
    if simplified(role) not in known:
        raise InputError(f"--role {column}: unknown role {shown(role)}. {suggestion(role, get_args(Role))}")
    return known[simplified(role)]


def is_state(column: str) -> bool:
    return words(column)[-1:] in (("state",), ("status",)) and "random" not in words(column)


def _by_name(column: str, cells: pd.Series, optuna: bool, is_ours: bool) -> Role | None:
    is_float, is_number = pd.api.types.is_float_dtype(cells), pd.api.types.is_numeric_dtype(cells)
    if column in _OURS and (is_ours or column not in _RESOLVED_IN_OURS):
        # In others' tables, `loss` and `precision` are often scores.
        return "metric" if column in ("loss", "precision") and is_float else _OURS[column]
    prefix, name = split_prefix(column, optuna)
    parts, simple = set(words(name)), simplified(name)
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
    roles, sure = named_roles(table), {*_OURS, *table.roles, *table.sources.values()}
    if roles.get("config_id") == "setting":
        return []
    return [c for c, role in roles.items() if role in ("identity", "metric") and c not in sure and not metric_kind(c)]


def named_roles(table: Table) -> dict[str, Role | None]:
    """Return the role of each column as the user gave it or as its name says, and None where neither does."""
    rows, optuna, copied = table.rows, is_optuna(table.rows), set(table.sources.values())
    is_ours = "config_id" in rows or "trunk_id" in rows
    roles = {c: "identity" if c in copied else _by_name(c, rows[c], optuna, is_ours) for c in rows}
    if "config_id" in rows and rows["config_id"].notna().all():
        # It stands for all the settings, so nothing about them is inferred.
        roles |= {column: "identity" for column, role in roles.items() if role in (None, "setting")}
        roles |= {column: "setting" for column in ("config_id", "family") if column in rows}
    return roles | {column: parse_role(column, role) for column, role in table.roles.items() if column in rows}


def varying_conditions(table: Table) -> list[str]:
    """Return the test sets and other conditions that tell a table's runs apart, but for those that others imply."""
    rows, found = table.rows, list[str]()
    conditions = [column for column, role in named_roles(table).items() if role == "test-set"]
    for column in varying(rows, sorted(conditions, key=lambda name: (*CONDITIONS, name).index(name))):
        if not found or rows.groupby(found, dropna=False)[column].nunique(dropna=False).max() > 1:
            found.append(column)
    return found
