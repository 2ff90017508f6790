"""Named sets of defaults. A setting in the sweep file always wins over its recipe.

"The paper" and its tables are those of ViT, "An Image is Worth 16x16 Words".
"""

import csv
import fnmatch
from functools import cache
from importlib.resources import files
from typing import Any

from scaling.errors import InputError, listed, shown, suggestion

_TABLE3_DATA = {"paper": "jft_300m", "paper-imagenet21k": "imagenet_21k", "paper-imagenet": "imagenet"}
RECIPES = (*_TABLE3_DATA, "deit", "finetune")
# The paper's Table 4. Its steps, rates and resolution depend on the task and the model.
_FINETUNE = {
    "optimizer": "sgd",
    "lr": 0.01,
    "batch_size": 512,
    "schedule": "cosine",
    "warmup_steps": 500,
    "weight_decay": 0,
    "squash": True,
}
# The warm-up is five epochs of ImageNet at this batch size.
_DEIT = {
    "augmentation": "deit",
    "batch_size": 1024,
    "weight_decay": 0.05,
    "schedule": "cosine",
    "clip_norm": 0,
    "warmup_steps": 6255,
    "label_smoothing": 0.1,
    "stochastic_depth": 0.1,
}
# Table 3 has no row for the largest ResNet: it takes the next largest one's.
_STAND_INS = {"ResNet200x3": "ResNet152x2"}
# The model whose row of Table 3 a whole family takes.
_FAMILY_ROWS = {"vit": "ViT-B/16", "resnet": "ResNet50x1", "hybrid": "R50x1+ViT-B/16"}
_SCALE_DEPENDENT_KEYS = ("image_size", "batch_size", "warmup_steps")
# The named recipes assume these values. They are stated here to override a family's own recipe.
_PLAIN_TRAINING = {
    "optimizer": "adamw",
    "outer_rate": 1.0,
    "whiten": False,
    "init": "random",
    "label_smoothing": 0.0,
    "stochastic_depth": 0.0,
    "padding": "black",
    "alternate_flips": False,
}


@cache
def _table3() -> list[dict[str, str]]:
    return list(csv.DictReader((files("scaling") / "paper/table3_pretrain_hparams.csv").read_text().splitlines()))


def recipe_settings(recipe: str, model: str, batch_size: int | None) -> dict[str, Any]:
    """Return the defaults that a recipe gives a model, named in its canonical form."""
    if recipe not in RECIPES:
        raise InputError(f"unknown recipe {shown(recipe)}. {suggestion(recipe, RECIPES)}")
    if recipe == "finetune":
        return dict(_FINETUNE)
    if recipe == "deit":
        # DeiT's rate is 5e-4 at a batch size of 512, and in proportion at any other.
        return _DEIT | {"lr": 5e-4 * (batch_size or 1024) / 512}
    rows = [row for row in _table3() if row["pretrain_dataset"] == _TABLE3_DATA[recipe]]
    listed_model = _STAND_INS.get(model, model)
    # A row's model may be a pattern that covers several sizes.
    row = next((row for row in rows if fnmatch.fnmatchcase(listed_model, row["model"])), None)
    if row is None:
        raise InputError(
            f"recipe {recipe} (the paper's Table 3) has no row for {model}. "
            f"Use {listed(dict.fromkeys(row['model'] for row in rows))}, or drop the recipe and set lr yourself."
        )
    return {
        "image_size": int(row["resolution"]),
        "augmentation": "inception",
        "pre_logits": True,
        "batch_size": int(row["batch_size"]),
        "lr": float(row["base_lr"]),
        "weight_decay": float(row["weight_decay"]),
        "clip_norm": float(row["grad_clip_norm"] or 0),
        "schedule": row["lr_decay"],
        "warmup_steps": int(row["warmup_steps"]),
        "loss": "sigmoid",
        "head_bias": None if recipe == "paper-imagenet" else -10.0,
        "dropout": float(row["dropout"]),
    }


def recipe_for_family(recipe: str, family: str, batch_size: int | None) -> dict[str, Any]:
    """Return a named recipe's settings for a family, which keeps its own image size, batch size and warm-up."""
    settings = recipe_settings(recipe, _FAMILY_ROWS.get(family, _FAMILY_ROWS["vit"]), batch_size)
    return _PLAIN_TRAINING | {key: value for key, value in settings.items() if key not in _SCALE_DEPENDENT_KEYS}
