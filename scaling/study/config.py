"""The settings of one run: every key that a sweep file may set."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from scaling.errors import InputError, shown, suggestion


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _listing(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value or ()


AnyCase = BeforeValidator(_lower)
Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[int, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]

_OTHER_NAMES = {
    "learning_rate": "lr",
    "wd": "weight_decay",
    "dataset": "data",
    "subset_size": "subset",
    "epochs": "budget",
    "steps": "budget",
    "flops": "budget",
    "drop_path": "stochastic_depth",
    "resolution": "image_size",
    "grad_clip": "clip_norm",
}


class RunConfig(BaseModel):
    """The settings of one run. docs/sweep-file.md describes each.

    Run ids leave out the settings that have their default, so a default never changes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    data: str
    model: str
    budget: str
    recipe: Annotated[str | None, AnyCase] = None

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


def check_key(key: object) -> None:
    """Refuse a name that is not a setting."""
    if key in RunConfig.model_fields:
        return
    other = difflib.get_close_matches(str(key)[:100].lower(), _OTHER_NAMES, n=1, cutoff=0.85)
    way_out = suggestion(_OTHER_NAMES[other[0]] if other else key, RunConfig.model_fields)
    raise InputError(f"unknown key {shown(key)}. {way_out}")


def explain(error: ValidationError) -> InputError:
    """Turn pydantic's first complaint into one line."""
    problem = error.errors()[0]
    key = problem["loc"][0]
    if problem["type"] == "missing":
        return InputError(f"{key} is not set. Add it under parameters, or pass --set {key}=VALUE.")
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return InputError(f"{key} cannot be {shown(problem['input'])}: {cause}.")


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
