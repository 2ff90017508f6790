"""The settings of one run: every key that a sweep file may set, its check, and other tools' names for it."""

import difflib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from scaling.errors import InputError, listed, shown, suggestion
from scaling.study.augmentations import AUGMENTATIONS


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value or ()


def _comma_separated(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _as_json(value: object) -> object:
    """Return a mapping of arguments as JSON with sorted keys, so that it can be hashed and fits in a table's cell."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError("it should be a mapping, such as {width: 64}") from None
    if value is not None and not isinstance(value, Mapping):
        raise ValueError("it should be a mapping, such as {width: 64}")
    text = ""
    try:
        # Piece by piece, since YAML's aliases can make a short file stand for a huge value.
        for piece in json.JSONEncoder(sort_keys=True).iterencode(value):
            text += piece
            if len(text) > _MAX_ARGUMENT_CHARACTERS:
                raise ValueError("it is too long")
    except (TypeError, RecursionError):
        raise ValueError("it can hold only numbers, text, lists and mappings") from None
    return text if value else None


def _parts_to_freeze(value: object) -> object:
    """Read `freeze` as None, as "body" for all but the head, as a number of layers, or as names with commas."""
    if value in (None, False, 0) or _lower(value) in ("none", "0", "false"):
        return None
    return "body" if value is True or _lower(value) in ("body", "backbone") else _comma_separated(value)


def _objective(value: object) -> object:
    if not isinstance(value, str) or ":" in value:
        return value
    name = str(_lower(value)).replace("-", "_")
    if name not in OBJECTIVES:
        raise ValueError(f"it should be {', '.join(OBJECTIVES)} or FILE.py:CLASS")
    return name


def _augmentation(value: object) -> object:
    names = ("auto", *AUGMENTATIONS)
    if _lower(value) not in names:
        raise ValueError(f"it should be {listed(names)}")
    return _lower(value)


def _switch_or_auto(value: object) -> object:
    return None if _lower(value) == "auto" else value


OBJECTIVES = ("classify", "masked_patch", "distill", "probe")
# These settings take a mapping; under any other key, a mapping groups settings. `model_args.width` sets one entry.
ARGUMENT_KEYS = ("model_args", "optimizer_args", "objective_args")
# Far more than real arguments take. It stops YAML's aliases from filling the memory.
_MAX_ARGUMENT_CHARACTERS = 20_000
Arguments = Annotated[str | None, BeforeValidator(_as_json)]
AnyCase = BeforeValidator(_lower)
Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[int, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]

# What other tools call our settings.
_SYNONYMS = {
    "lr": ("learning_rate", "base_lr", "max_lr", "peak_lr"),
    "data": ("dataset", "data_dir", "data_path", "dataset_name"),
    "model": ("arch", "architecture", "backbone", "model_name", "net"),
    "subset": ("subset_size", "data_fraction", "train_size"),
    "budget": (
        "epochs", "num_epochs", "max_epochs", "n_epochs", "num_train_epochs",
        "steps", "max_steps", "num_steps", "total_steps", "flops",
    ),
    "image_size": ("resolution", "img_size", "input_size"),
    "clip_norm": ("grad_clip", "clip_grad", "max_grad_norm", "gradient_clip_val"),
    "stochastic_depth": ("drop_path", "drop_path_rate"),
    "batch_size": ("bs", "batch", "train_batch_size"),
    "schedule": ("scheduler", "sched", "lr_scheduler"),
    "weight_decay": ("wd",),
    "optimizer": ("opt", "optim"),
    "seed": ("random_seed",),
    "label_smoothing": ("smoothing",),
    "dropout": ("drop_rate",),
    "warmup_steps": ("warmup",),
}  # fmt: skip
_SETTING_OF_SYNONYM = {synonym: key for key, synonyms in _SYNONYMS.items() for synonym in synonyms}
# The groups that other tools put a run's own settings in, as in optimizer.lr.
_KNOWN_GROUPS = {"optimizer", "optim", "model", "data", "dataset", "datamodule", "trainer", "train", "training"}
# These are suggested in errors but never renamed, since they may mean something else, such as a warm-up in epochs.
_AMBIGUOUS_SYNONYMS = {"scheduler", "sched", "lr_scheduler", "warmup", "train_size", "base_lr", "backbone", "batch"}
# The READING_KEYS whose values are text, such as a path or a column's name.
READING_TEXT_KEYS = ("label_file", "image_column", "label_column", "label_separator", "split_column", "group_column")
# These settle how a source's files are read, and reach a run's id through the data's fingerprint.
READING_KEYS = (*READING_TEXT_KEYS, "class_depth", "trust_data")


class Checked(BaseModel):
    """A base for the classes that users construct themselves. Invalid arguments raise InputError, not pydantic's."""

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            problem = error.errors()[0]
            name = problem["loc"][0]
            if problem["type"] == "extra_forbidden":
                choices = suggestion(name, type(self).model_fields)
                raise InputError(f"{type(self).__name__} has no {shown(name)}. {choices}") from None
            if problem["type"] == "missing":
                raise InputError(f"{type(self).__name__} lacks {name}. For a run, use scaling.plan_run.") from None
            raise explain(error) from None


class RunConfig(BaseModel):
    """The settings of one run. docs/sweep-file.md describes each."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )

    data: str
    model: str
    budget: str
    recipe: Annotated[str | None, AnyCase] = None

    label_file: str | None = None
    image_column: str | None = None
    label_column: Annotated[str | None, BeforeValidator(_comma_separated)] = None
    label_separator: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    class_depth: Annotated[int, Field(ge=1, le=8)] | None = None
    trust_data: bool = False

    subset: str = "all"
    subset_seed: Seed = 0
    stratified: bool = False
    image_size: Annotated[int, Field(ge=4, le=4096)] | None = None
    augmentation: Annotated[str, BeforeValidator(_augmentation)] = "auto"
    mirror: Annotated[bool | Literal["auto"] | None, AnyCase] = None
    max_shift: Annotated[float, Field(ge=0, le=0.5)] = 0.125
    padding: Annotated[Literal["black", "reflect"], AnyCase] = "black"
    alternate_flips: bool = False
    mixup: Annotated[float, Field(ge=0, le=10)] = 0.0
    squash: Annotated[bool | None, BeforeValidator(_switch_or_auto)] = None

    family: Annotated[str | None, AnyCase] = None
    pretrained: bool = True
    model_args: Arguments = None
    uncounted_flops: Annotated[float, Field(ge=0)] | None = None
    stem_stride: Annotated[int, Field(gt=0, le=64)] | None = None
    patch_size: Positive | None = None
    width: Annotated[int, Field(gt=0, le=16384)] | None = None
    depth: Annotated[int, Field(gt=0, le=256)] | None = None
    heads: Positive | None = None
    mlp_size: Annotated[int, Field(gt=0, le=65536)] | None = None
    mlp_ratio: Annotated[float, Field(ge=0.25, le=16)] | None = None
    conv_width: Annotated[int, Field(ge=4, le=4096, multiple_of=2)] | None = None
    stages: Annotated[int, Field(gt=0, le=8)] | None = None
    growth: Annotated[float, Field(ge=1, le=4)] | None = None
    block: Annotated[Literal["basic", "bottleneck"] | None, AnyCase] = None
    downsample: Annotated[Literal["stride", "max_pool", "mixed"] | None, AnyCase] = None
    norm: Annotated[Literal["batch", "group"] | None, AnyCase] = None
    pool: Annotated[Literal["token", "avg", "flat"] | None, AnyCase] = None
    positions: Annotated[Literal["learned", "learned_2d", "sincos", "relative", "none"] | None, AnyCase] = None
    pre_logits: bool = False
    whiten: bool = False
    init: Annotated[Literal["random", "identity", "probe"], AnyCase] = "random"

    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 64
    optimizer: Annotated[str, AnyCase] = "adamw"
    optimizer_args: Arguments = None
    lr: Annotated[float, Field(gt=0)] = 1e-3
    outer_rate: Annotated[float, Field(gt=0, le=10)] = 1.0
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    beta1: Share = 0.9
    beta2: Share = 0.999
    momentum: Share = 0.9
    clip_norm: Annotated[float, Field(ge=0)] = 1.0
    schedule: Annotated[Literal["wsd", "linear", "cosine"], AnyCase] = "wsd"
    warmup_steps: Annotated[int, Field(ge=0)] = 20
    cooldown_fraction: Annotated[float, Field(gt=0, le=1)] = 0.2

    objective: Annotated[str, BeforeValidator(_objective)] = "classify"
    objective_args: Arguments = None
    teacher: str | None = None
    freeze: Annotated[str | None, BeforeValidator(_parts_to_freeze)] = None
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0

    loss: Annotated[Literal["softmax", "sigmoid"], AnyCase] = "softmax"
    head_bias: float | None = None
    label_smoothing: Share = 0.0
    balance_classes: bool = False
    dropout: Share = 0.0
    stochastic_depth: Share = 0.0
    weight_average: Share = 0.0
    precision: Annotated[Literal["fp32", "tf32", "bf16"], AnyCase] = "fp32"

    eval_every: Positive | None = None
    early_stopping: bool = False
    max_val_images: Positive | None = None
    max_test_images: Annotated[int, Field(ge=0)] | None = None
    refit: bool = False
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    temperature: Annotated[float, Field(gt=0)] | None = None
    transfer: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    probe_in_training: bool = False
    log_every: Positive = 10
    seed: Seed = 0

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_switch_as_number(cls, value: object, info: ValidationInfo) -> object:
        # pydantic would read `dropout: false` or `depth: true` as 0 and 1.
        kind = cls.model_fields[str(info.field_name)].annotation
        is_switch = info.field_name == "freeze" or bool in (kind, *get_args(kind))
        if isinstance(value, bool) and not is_switch:
            raise ValueError("it is not a switch, so give a value")
        return value


def _last_word(key: object) -> str:
    """Return the part of another tool's key that names the setting, in snake case: `optim.baseLR` gives `base_lr`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", str(key)[:100].strip()).lower()
    # Hydra's model.name and optimizer.type stand for the model and the optimizer.
    parts = [part for part in re.split("[./]", name) if part not in ("name", "type")]
    return parts[-1] if parts else name


def _unit_in(key: object) -> str | None:
    return next((unit for unit in ("epochs", "steps", "flops") if unit in str(key).lower()), None)


def is_argument(key: object) -> bool:
    """Tell whether a key is one of `ARGUMENT_KEYS`, or an entry of one."""
    return str(key).partition(".")[0] in ARGUMENT_KEYS


def our_setting(key: Any, value: Any = None) -> tuple[Any, Any]:
    """Return a key and value, translated if the key is another tool's unambiguous name for one of our settings."""
    if key in RunConfig.model_fields or is_argument(key):
        return key, value
    *groups, _ = re.split("[./]", str(key).lower())
    word = _last_word(key)
    # The same word in another group, as in teacher.lr or val.batch_size, is another thing.
    if not _KNOWN_GROUPS.issuperset(groups) or word in _AMBIGUOUS_SYNONYMS:
        return key, value
    name = word if word in RunConfig.model_fields else _SETTING_OF_SYNONYM.get(word, key)
    if name == "budget" and _unit_in(word) and isinstance(value, int | float):
        value = f"{value} {_unit_in(word)}"
    return name, value


def meant_key(key: object) -> str | None:
    """Return the setting that a key most likely means, allowing for typos and for other tools' names."""
    setting_of_name = {name: name for name in RunConfig.model_fields} | _SETTING_OF_SYNONYM
    matches = difflib.get_close_matches(_last_word(key), setting_of_name, n=1, cutoff=0.75)
    return setting_of_name[matches[0]] if matches else None


def check_key(key: object) -> None:
    """Refuse a name that is not a setting."""
    if key not in RunConfig.model_fields and not is_argument(key):
        meant = meant_key(key)
        way_out = f"Did you mean {meant!r}?" if meant else "Remove it, or see the keys in docs/sweep-file.md."
        raise InputError(f"unknown key {shown(key)}. {way_out}")


def _with_arguments_joined(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Fold keys such as `model_args.width` into the mapping that they are an entry of."""
    joined = {key: value for key, value in settings.items() if key in RunConfig.model_fields}
    for key, value in settings.items():
        if key not in RunConfig.model_fields:
            mapping_key, _, entry = key.partition(".")
            earlier = json.loads(check_value(mapping_key, joined.get(mapping_key)) or "{}")
            joined[mapping_key] = earlier | {entry: value}
    return joined


def explain(error: ValidationError) -> InputError:
    """Turn pydantic's first complaint into one line."""
    problem = error.errors()[0]
    key = problem["loc"][0]
    if problem["type"] == "missing":
        return InputError(f"{key} is not set. Add it under parameters, or pass --set {key}=VALUE.")
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return InputError(f"{key} cannot be {shown(problem['input'])}: {cause}.")


def check_value(key: str, value: object) -> Any:
    """Return one setting's value as a run would have it."""
    config = parse_config({"data": "", "model": "", "budget": "", key: value})
    return getattr(config, key.partition(".")[0])


def parse_config(settings: Mapping[str, Any]) -> RunConfig:
    """Check settings and fill in their defaults."""
    for key in settings:
        check_key(key)
    try:
        config = RunConfig(**_with_arguments_joined(settings))
    except ValidationError as error:
        raise explain(error) from None
    if config.early_stopping and (config.refit or config.weight_average):
        raise InputError("early_stopping goes with neither refit nor weight_average. Keep one of them.")
    return config
