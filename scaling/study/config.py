"""The settings of one run: every key that a sweep file may set."""

import difflib
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from scaling.errors import InputError, shown


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _listing(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value or ()


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


AnyCase = BeforeValidator(_lower)
Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[int, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]

# What other tools call our settings.
_OTHER_NAMES = {
    **dict.fromkeys(["learning_rate", "base_lr", "max_lr", "peak_lr"], "lr"),
    **dict.fromkeys(["dataset", "data_dir", "data_path", "dataset_name"], "data"),
    **dict.fromkeys(["arch", "architecture", "backbone", "model_name", "net"], "model"),
    **dict.fromkeys(["subset_size", "data_fraction", "train_size"], "subset"),
    **dict.fromkeys(["epochs", "num_epochs", "max_epochs", "n_epochs", "num_train_epochs"], "budget"),
    **dict.fromkeys(["steps", "max_steps", "num_steps", "total_steps", "flops"], "budget"),
    **dict.fromkeys(["resolution", "img_size", "input_size"], "image_size"),
    **dict.fromkeys(["grad_clip", "clip_grad", "max_grad_norm", "gradient_clip_val"], "clip_norm"),
    **dict.fromkeys(["drop_path", "drop_path_rate"], "stochastic_depth"),
    **dict.fromkeys(["bs", "batch", "train_batch_size"], "batch_size"),
    **dict.fromkeys(["scheduler", "sched", "lr_scheduler"], "schedule"),
    **{"wd": "weight_decay", "opt": "optimizer", "optim": "optimizer", "random_seed": "seed"},
    **{"smoothing": "label_smoothing", "drop_rate": "dropout", "warmup": "warmup_steps"},
}
_OTHER_VALUES = {("optimizer", "adam"): "Use adamw, which with weight_decay 0 is Adam."}
# These settle how a source's files are read, and reach a run's id through the data's fingerprint.
READING_KEYS = (
    *("label_file", "image_column", "label_column", "label_separator", "split_column", "group_column"),
    *("class_depth", "trust_data"),
)


class RunConfig(BaseModel):
    """The settings of one run. docs/sweep-file.md describes each.

    Run ids leave out the settings that have their default, so a default never changes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    data: str
    model: str
    budget: str
    recipe: Annotated[str | None, AnyCase] = None

    label_file: str | None = None
    image_column: str | None = None
    label_column: Annotated[str | None, BeforeValidator(_joined)] = None
    label_separator: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    class_depth: Annotated[int, Field(ge=1, le=8)] | None = None
    trust_data: bool = False

    subset: str = "all"
    subset_seed: Seed = 0
    stratified: bool = False
    image_size: Annotated[int, Field(ge=4, le=4096)] | None = None
    augmentation: Annotated[Literal["auto", "none", "flip", "pad_crop", "crop", "inception", "deit"], AnyCase] = "auto"
    squash: bool = False

    patch_size: Positive | None = None
    width: Annotated[int, Field(gt=0, le=16384)] | None = None
    depth: Annotated[int, Field(gt=0, le=256)] | None = None
    heads: Positive | None = None
    mlp_size: Annotated[int, Field(gt=0, le=65536)] | None = None
    pool: Annotated[Literal["token", "avg"] | None, AnyCase] = None
    positions: Annotated[Literal["learned", "learned_2d", "sincos", "none"] | None, AnyCase] = None
    pre_logits: bool = False

    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 64
    optimizer: Annotated[Literal["adamw", "sgd"], AnyCase] = "adamw"
    lr: Annotated[float, Field(gt=0)] = 1e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    beta1: Share = 0.9
    beta2: Share = 0.999
    momentum: Share = 0.9
    clip_norm: Annotated[float, Field(ge=0)] = 1.0
    schedule: Annotated[Literal["wsd", "linear", "cosine"], AnyCase] = "wsd"
    warmup_steps: Annotated[int, Field(ge=0)] = 20
    cooldown_fraction: Annotated[float, Field(gt=0, le=1)] = 0.2

    loss: Annotated[Literal["softmax", "sigmoid"], AnyCase] = "softmax"
    head_bias: float | None = None
    label_smoothing: Share = 0.0
    dropout: Share = 0.0
    stochastic_depth: Share = 0.0
    weight_average: Share = 0.0
    precision: Annotated[Literal["fp32", "bf16"], AnyCase] = "fp32"

    eval_every: Positive | None = None
    early_stopping: bool = False
    max_val_images: Positive | None = None
    max_test_images: Annotated[int, Field(ge=0)] | None = None
    refit: bool = False
    transfer: Annotated[tuple[str, ...], BeforeValidator(_listing)] = ()
    probe_in_training: bool = False
    log_every: Positive = 10
    seed: Seed = 0

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_switch_as_number(cls, value: object, info: ValidationInfo) -> object:
        # pydantic would read `dropout: false` or `depth: true` as 0 and 1.
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("it is not a switch, so give a value")
        return value


def meant_key(key: object) -> str | None:
    """Return the setting that a name stands for: itself, or the one that another tool or a slip calls so."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", str(key)[:100].strip()).lower()
    # Hydra's optimizer.lr, and its model.name.
    parts = [part for part in re.split("[./]", name) if part not in ("name", "type", "_target_")] or [name]
    known = {own: own for own in RunConfig.model_fields} | _OTHER_NAMES
    return next((known[close] for close in difflib.get_close_matches(parts[-1], known, n=1, cutoff=0.75)), None)


def check_key(key: object) -> None:
    """Refuse a name that is not a setting."""
    if key in RunConfig.model_fields:
        return
    meant = meant_key(key)
    unit = next((unit for unit in ("epochs", "steps", "flops") if unit in str(key).lower()), None)
    way_out = f"Did you mean {meant!r}?" if meant else "Remove it, or see the keys in docs/sweep-file.md."
    example = f" It takes a number with its unit, as in '{'5e10' if unit == 'flops' else 10} {unit}'."
    raise InputError(f"unknown key {shown(key)}. {way_out}{example * (meant == 'budget' and bool(unit))}")


def explain(error: ValidationError) -> InputError:
    """Turn pydantic's first complaint into one line."""
    problem = error.errors()[0]
    key, given = problem["loc"][0], problem["input"]
    if problem["type"] == "missing":
        return InputError(f"{key} is not set. Add it under parameters, or pass --set {key}=VALUE.")
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    way_out = _OTHER_VALUES.get((str(key), given.lower()), "") if isinstance(given, str) else ""
    return InputError(f"{key} cannot be {shown(given)}: {cause}. {way_out}".strip())


def check_value(key: str, value: object) -> Any:
    """Return one setting's value as a run would have it."""
    return getattr(parse_config(dict.fromkeys(("data", "model", "budget"), "") | {key: value}), key)


def parse_config(settings: Mapping[str, Any]) -> RunConfig:
    """Check settings and fill in their defaults."""
    for key in settings:
        check_key(key)
    try:
        config = RunConfig(**settings)
    except ValidationError as error:
        raise explain(error) from None
    if config.early_stopping and (config.refit or config.weight_average):
        raise InputError("early_stopping goes with neither refit nor weight_average. Keep one of them.")
    return config
