"""Which settings a search may vary for one model, and over what ranges."""

import json
import math
from dataclasses import replace
from typing import Any

from scaling.asking.question import Question
from scaling.asking.runs import Runs
from scaling.data.source import Source
from scaling.families.family import Family, Settings
from scaling.families.space import Choice, Log
from scaling.families.tokens import PATCH_SIZE
from scaling.families.training import MANY_PHOTOS, PHOTO_SIDE, TRAINING_SPACE
from scaling.models.trained import has_one_size
from scaling.models.user_code import is_code
from scaling.study.augmentations import AUGMENTATIONS, with_mirror
from scaling.study.run import Architecture, Run

Space = dict[str, Log | Choice]

# The next resolution is this many times as wide, and so costs about 1.7 times as much.
_SIDE_STEP = 1.3
# Beyond any published network, so that a user's function meets no bound.
_LARGEST_SIZES = {"width": 16384, "depth": 256}
_SIZES_WITHOUT_A_DEFAULT = {"width": 32, "depth": 2}
_PRETRAINED_SPACE: Space = {
    "freeze": Choice("body", "none"),
    "layer_decay": Choice(0.6, 0.75, 1.0),
    "batch_size": Log(8, 4096, multiple_of=8, step=2),
}
# A backbone shrinks its input up to 32-fold, and this leaves it 2 x 2 cells.
_LEAST_PRETRAINED_SIDE = 64
# Small images are enlarged towards a backbone's own resolution, by up to this factor.
_MOST_ENLARGED = 4


def value_in(run: Run, key: str) -> Any:
    """Return a sweep key's value in a run, or None where it has none."""
    field, _, argument = key.partition(".")
    if key in ("width", "depth") and run.architecture.factory:
        field, argument = "model_args", key
    value = getattr(run.config, field)
    if argument:
        return json.loads(value or "{}").get(argument)
    return (value or "none") if key == "freeze" else value


def _is_set(key: str, question: Question) -> bool:
    """Tell whether `--set` gives a key, by itself or within `model_args`."""
    set_keys = {name.removeprefix("model_args.") for name in question.settings}
    arguments = question.fixed.get("model_args") or {}
    set_keys.update(json.loads(arguments) if isinstance(arguments, str) else arguments)
    return key.removeprefix("model_args.") in set_keys


def function_sizes(model: str, runs: Runs) -> dict[str, int]:
    """Return first values for `width` and `depth`, where a user's function takes them and `--set` leaves them free."""
    if runs.resolve.family(model) or not is_code(model):
        return {}
    defaults = runs.resolve.size_arguments(model)
    sizes = {key: value if type(value) is int else _SIZES_WITHOUT_A_DEFAULT[key] for key, value in defaults.items()}
    return {key: value for key, value in sizes.items() if not _is_set(key, runs.question)}


def _training_space(sample: Run, source: Source) -> Space:
    space = {key: values for key, values in TRAINING_SPACE.items() if key not in ("whiten", "init")}
    # Hard crops are offered only on many large images, and mirroring only where it is safe.
    kinds = ["shift", "none", "mild_crop"]
    if source.image_size >= PHOTO_SIDE and len(source.train) >= MANY_PHOTOS:
        kinds += ["crop", "deit_no_flip"]
    mirrors = AUGMENTATIONS[sample.config.augmentation].mirror
    return space | {"augmentation": Choice(*(with_mirror(kind, mirrors) for kind in kinds))}


def _family_space(family: Family, sample: Run, sides: Log) -> Space:
    if family.layers:
        return dict(family.space) | {key: TRAINING_SPACE[key] for key in ("whiten", "init")} | {"image_size": sides}
    space = {"whiten": TRAINING_SPACE["whiten"]}
    for name, values in family.space.items():
        key = name if name in ("width", "depth", "image_size") else f"model_args.{name}"
        if isinstance(values, Log) and type(value_in(sample, key)) is int:
            space[key] = replace(values, multiple_of=values.multiple_of or 1)
        else:
            space[key] = values
    space.setdefault("image_size", sides)
    return space


def _pretrained_space(shape: Architecture, source: Source) -> Space:
    if has_one_size(shape):
        return _PRETRAINED_SPACE
    smallest = min(_LEAST_PRETRAINED_SIDE, shape.image_size)
    largest = min(shape.image_size, max(smallest, _MOST_ENLARGED * source.image_size))
    sides = Log(smallest, largest, multiple_of=shape.patch_size or 1, step=_SIDE_STEP)
    return _PRETRAINED_SPACE | {"image_size": sides}


def _one_models_space(model: str, shape: Architecture, runs: Runs, sides: Log) -> Space:
    """Return what may vary in a named model or a user's function."""
    space: Space = {"image_size": sides}
    for key, default in function_sizes(model, runs).items():
        # An even width stays even.
        unit = math.gcd(default, 2) if key == "width" else 1
        space[key] = Log(unit, _LARGEST_SIZES[key], multiple_of=unit)
    if shape.is_ours and "/" not in model:
        space["patch_size" if shape.patch_size else "stem_stride"] = PATCH_SIZE
    return space


def search_space(model: str, sample: Run, runs: Runs, named_recipe: Settings) -> Space:
    """Return a model's space, less what `--set` and a named recipe fix. `sample` is any run of the model."""
    question = runs.question
    space = _training_space(sample, runs.source)
    sides = Log(4, runs.source.image_size, multiple_of=1, step=_SIDE_STEP)
    if family := runs.resolve.family(model):
        space |= _family_space(family, sample, sides)
    elif sample.start:
        space = {key: space[key] for key in ("lr", "weight_decay", "augmentation")}
        space |= _pretrained_space(sample.architecture, runs.source)
    else:
        space |= _one_models_space(model, sample.architecture, runs, sides)
    # A named recipe keeps all that it states, but for the two settings that its authors tuned.
    recipe_keys = named_recipe.keys() - {"lr", "weight_decay"}
    if question.fixed.get("recipe"):
        recipe_keys |= {"optimizer", "mixup", "label_smoothing"}
    space = {key: values for key, values in space.items() if key not in recipe_keys and not _is_set(key, question)}
    return space | {key: Choice(*values) for key, values in question.value_lists.items()}
