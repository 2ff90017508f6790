"""What a user's own model offers a sweep: a `Family`, or a function whose arguments set its size."""

import inspect
import json
import warnings
from collections.abc import Mapping
from typing import Any

from scaling.errors import InputError, ScalingWarning
from scaling.families import find_family
from scaling.families.family import Family
from scaling.models.user_code import find_code, is_code, running
from scaling.study.config import RunConfig, check_value


def family_named(model: str) -> Family | None:
    """Return the family that a model's name stands for: one of ours, or a `Family` in a user's file."""
    if not is_code(model):
        return find_family(model)
    with running(find_code(model)) as definition:
        return definition if isinstance(definition, Family) else None


def size_arguments(model: str) -> dict[str, Any]:
    """Return which of `width` and `depth` a user's function takes, with their defaults."""
    with running(find_code(model)) as function:
        parameters = inspect.signature(function).parameters
    return {key: parameters[key].default for key in ("width", "depth") if key in parameters}


def with_size_as_arguments(config: RunConfig, accepted: Mapping[str, Any]) -> RunConfig:
    """Pass `width` and `depth` on to a user's function. `accepted` is what `size_arguments` returned for it."""
    arguments = json.loads(config.model_args or "{}")
    for key in ("width", "depth"):
        value = getattr(config, key)
        if not value:
            continue
        if key not in accepted:
            message = f"{config.model} has no argument {key}, so that key does not change it. Use model_args.NAME."
            warnings.warn(message, ScalingWarning, stacklevel=2)
        elif key not in arguments:
            arguments[key] = value
        elif arguments[key] != value:
            raise InputError(f"{key} is {value}, and model_args.{key} is {arguments[key]}. Keep one of them.")
    return config.model_copy(update={"model_args": check_value("model_args", arguments)})
