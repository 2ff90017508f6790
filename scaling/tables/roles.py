"""The one place that says what each column of a table is for.

A column's name decides its role where it can. For the other columns, `grouping.py` looks at the values.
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

# `test-set` covers any condition under which runs cannot be ranked together, such as the data or the stage.
# `identity` covers the columns that only name or describe a run.
Role = Literal["identity", "setting", "seed", "cost", "metric", "state", "test-set"]

_SEEDS = ("seed", "subset_seed", "trunk_id")
_LENGTHS = ("budget", "steps", "step", "epoch", "epochs", *COSTS.values())
_TEST_SET_FACTS = (
    "test/images", "test/leaked_images", "test/balanced_images", "test/classes", "test/majority_share", "test/groups",
    "test/shared_group_images",
)  # fmt: skip
# A study's table spells out what these do: a `recipe` shows in `lr` and the other settings, and a `subset` in
# `subset_size`. In another tool's table, `recipe` may be all that tells two runs apart, so its role is guessed.
_IDENTITIES_ONLY_IN_A_STUDY = ("subset", "recipe", *OBSERVING_KEYS, *READING_KEYS)
_IDENTITIES = (
    "run_id", "name", "diverged_seeds", "uncounted_flops", *AMOUNTS, *_TEST_SET_FACTS, *_IDENTITIES_ONLY_IN_A_STUDY,
)  # fmt: skip
_CONFIG_SETTINGS = [key for key in RunConfig.model_fields if key not in (*_SEEDS, *_LENGTHS, *CONDITIONS, *_IDENTITIES)]
SETTINGS = tuple(dict.fromkeys(["family", "params", "inference_flops", "code_id", *_CONFIG_SETTINGS]))
# The roles of the columns that this package writes. No column is in two of these lists.
_STANDARD_ROLES: dict[str, Role] = {
    **dict.fromkeys(_IDENTITIES, "identity"),
    **dict.fromkeys([*SETTINGS, "config_id"], "setting"),
    **dict.fromkeys(_SEEDS, "seed"),
    **dict.fromkeys(_LENGTHS, "cost"),
    **dict.fromkeys(CONDITIONS, "test-set"),
    "latency_seconds": "metric",
}

_SEED_NAMES = {"rep", "repeat", "repetition", "replicate", "replica", "fold", "cvfold"}
# Points that were read off a figure come with their colour.
_IDENTITY_NAMES = {"number", "trial", "run", "color", "colour", "hexcolor"}
_SETTING_PREFIXES = {"config", "cfg", "args", "hparams", "params"}
_TEST_SET_WORDS = {
    "dataset", "data", "task", "benchmark", "bench", "split", "set", "testset", "domain", "corruption", "severity",
    "subset", "shift", "shots", "shot", "downstream", "metric", "measure", "variable",
}  # fmt: skip
# Test sets are named in text, except for these, which may be numbered.
_NUMBERED_TEST_SET_WORDS = {"severity", "shots", "shot", "task", "subset"}
_SETTING_WORDS = {
    "lr", "rate", "wd", "decay", "dropout", "drop", "momentum", "eps", "epsilon", "alpha", "beta", "betas", "gamma",
    "lambda", "warmup", "mixup", "cutmix", "smoothing", "clip", "ema", "temperature", "weight", "scale", "ratio",
    "batch", "bs", "size", "width", "depth", "dim", "layers", "heads", "patch", "kernel", "channels", "hidden", "opt",
    "optim", "optimizer", "optimiser", "sched", "schedule", "scheduler", "aug", "augment", "augmentation", "act",
    "activation", "init", "pool", "pooling", "recipe", "method", "model", "arch", "variant", "config", "pretrained",
    "freeze", "regularization", "stem", "attention", "loss", "precision", "setting", "hparams",
}  # fmt: skip
# "name" is not among these, since it may label a setting or a test set too: `optimizer_name`, `dataset_name`.
_BOOKKEEPING_WORDS = {
    "id", "uuid", "hash", "user", "tags", "note", "notes", "comment", "comments", "description", "sweep", "created",
    "updated", "date", "datetime", "timestamp", "group", "job", "host", "hostname", "node", "pid", "hardware", "gpu",
    "device", "version", "commit", "path", "dir", "url", "uri", "file", "checkpoint", "ckpt", "wandb", "mlflow",
    "index", "unnamed", "workers", "port",
}  # fmt: skip
_MEASUREMENT_WORDS = {
    "time", "runtime", "duration", "elapsed", "seconds", "per", "mfu", "share", "throughput", "speed", "latency", "mem",
    "memory", "best", "final", "last", "peak", "std", "sd", "sem", "stderr", "ci", "grad", "fps", "flops",
}  # fmt: skip


def parse_role(column: str, role: str) -> Role:
    roles: dict[str, Role] = {simplified(name): name for name in get_args(Role)}
    if simplified(role) not in roles:
        raise InputError(f"--role {column}: unknown role {shown(role)}. {suggestion(role, get_args(Role))}")
    return roles[simplified(role)]


def _names_a_score(name: str, *, is_number: bool) -> bool:
    return is_spread(name) or (is_number and (metric_kind(name) is not None or simplified(name) == "value"))


def _names_a_test_set(name: str, *, is_number: bool) -> bool:
    name_words = set(words(name))
    # `data_aug` is a setting, and `data_dir` is bookkeeping.
    if name_words & (_SETTING_WORDS | _BOOKKEEPING_WORDS):
        return False
    if is_number:
        return bool(name_words & _NUMBERED_TEST_SET_WORDS)
    return bool(name_words & _TEST_SET_WORDS) or split_of(name) in ("test", "val") or simplified(name) in ("tag", "key")


def _guessed_role(column: str, *, is_number: bool, optuna: bool) -> Role | None:
    """Guess the role of another tool's column from the words in its name. The first rule that fits decides."""
    prefix, name = split_prefix(column, optuna)
    name_words = set(words(name))
    has_bookkeeping_word = bool(name_words & _BOOKKEEPING_WORDS)
    has_measurement_word = bool(name_words & _MEASUREMENT_WORDS)
    is_marked_as_metric = prefix == "metrics" or column.startswith((*SCORE_PREFIXES, CLASS_IMAGES))

    if is_marked_as_metric or _names_a_score(name, is_number=is_number):
        return "metric"  # metrics/anything, val_acc, acc_std
    if words(name)[-1:] in (("state",), ("status",)) and "random" not in name_words:
        return "state"  # trial_status, but not random_state
    if "seed" in name_words or simplified(name) in _SEED_NAMES:
        return "seed"  # init_seed, fold
    if simplified(name) in _IDENTITY_NAMES:
        return "identity"  # trial
    if _names_a_test_set(name, is_number=is_number):
        return "test-set"  # benchmark, severity
    if prefix in _SETTING_PREFIXES and not has_bookkeeping_word and "name" not in name_words:
        return "setting"  # config/anything
    if name_words & _SETTING_WORDS:
        if has_bookkeeping_word or (is_number and has_measurement_word):
            return None  # drop_path and peak_lr are settings, but model_path and final_lr are not.
        return "setting"  # hidden_dim
    if has_bookkeeping_word or "name" in name_words:
        return "identity"  # hostname, exp_name
    if has_measurement_word or (is_number and split_of(name)):
        return "metric"  # peak_memory, val_anything
    return None


def _role_by_name(column: str, cells: pd.Series, *, optuna: bool, from_study: bool) -> Role | None:
    # These are the names of two of our settings, which hold text. In other tools' tables they are often scores.
    if column in ("loss", "precision") and pd.api.types.is_float_dtype(cells):
        return "metric"
    if column in _STANDARD_ROLES and (from_study or column not in _IDENTITIES_ONLY_IN_A_STUDY):
        return _STANDARD_ROLES[column]
    return _guessed_role(column, is_number=pd.api.types.is_numeric_dtype(cells), optuna=optuna)


def guessed_to_be_no_setting(table: Table) -> list[str]:
    """Return the columns that only a word in their names marks as bookkeeping or measurements."""
    roles = named_roles(table)
    if roles.get("config_id") == "setting":
        return []
    certain = {*_STANDARD_ROLES, *table.roles, *table.sources.values()}
    guessed = [column for column in roles if column not in certain and not metric_kind(column)]
    return [column for column in guessed if roles[column] in ("identity", "metric")]


def named_roles(table: Table) -> dict[str, Role | None]:
    """Return the role of each column as the user gave it or as its name says, and None where neither does."""
    rows = table.rows
    optuna = is_optuna(rows)
    from_study = "config_id" in rows or "trunk_id" in rows
    roles = {column: _role_by_name(column, rows[column], optuna=optuna, from_study=from_study) for column in rows}
    # A column that was copied into one of ours, as `arch` is into `model`, must not count a second time.
    roles |= {column: "identity" for column in table.sources.values() if column in rows}
    if "config_id" in rows and rows["config_id"].notna().all():
        # `config_id` is a hash of all the settings, so no other column is needed to tell them apart.
        roles |= {column: "identity" for column, role in roles.items() if role in (None, "setting")}
        roles |= {column: "setting" for column in ("config_id", "family") if column in rows}
    return roles | {column: parse_role(column, role) for column, role in table.roles.items() if column in rows}


def varying_conditions(table: Table) -> list[str]:
    """Return the test sets and other conditions that vary, except those that follow from earlier ones."""
    rows = table.rows
    independent: list[str] = []
    conditions = [column for column, role in named_roles(table).items() if role == "test-set"]
    # The standard conditions come first, so that it is another tool's column that is found to follow from them.
    conditions.sort(key=lambda name: CONDITIONS.index(name) if name in CONDITIONS else len(CONDITIONS))
    for column in varying(rows, conditions):
        if not independent or rows.groupby(independent, dropna=False)[column].nunique(dropna=False).max() > 1:
            independent.append(column)
    return independent
