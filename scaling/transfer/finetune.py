"""The fine-tuning protocols, Table 4's and VTAB-1k's, as the settings of ordinary runs."""

from collections.abc import Mapping
from typing import Any

from scaling.errors import InputError
from scaling.models.trained import Trained, has_one_size
from scaling.study.config import check_key
from scaling.study.units import parse_budget
from scaling.transfer.tasks import Task

# The learning rates of the paper's Table 4. Its largest task, ImageNet, has higher ones.
_RATES = (0.001, 0.003, 0.01, 0.03)
_LARGE_TASK_RATES = (0.003, 0.01, 0.03, 0.06)
# The paper uses one setting for all of VTAB's tasks.
_VTAB = {"budget": "2500 steps", "lr": 0.01}
_VTAB_TRAIN_IMAGES = 800
_VTAB_VAL_IMAGES = 200
# The paper pre-trains at the first resolution, and fine-tunes at the second.
_PRETRAINING_SIZE = 224
_FINETUNING_SIZE = 384
_SET_BY_PROTOCOL = ("data", "model", "recipe", "refit", "max_test_images", "transfer")


def finetune_size(trained: Trained) -> int:
    """Return the fine-tuning resolution, in whole patches.

    The paper raises it from 224 to 384 px. A smaller model's grows in the same proportion, and none is lowered.
    """
    shape = trained.architecture
    size = shape.image_size
    if has_one_size(shape):
        return size
    patch = shape.patch_size or shape.stem_stride or 1
    raised = min(_FINETUNING_SIZE, size * _FINETUNING_SIZE / _PRETRAINING_SIZE)
    return max(size, round(raised / patch) * patch)


def _table4(task: Task) -> dict[str, Any]:
    """Return the steps and rates of the paper's Table 4, extended from its five data sets to any other by size."""
    images = len(task.source.splits["train"])
    if images < 20_000:
        return {"budget": "500 steps", "lr": list(_RATES)}
    if images < 500_000:
        return {"budget": "10000 steps", "lr": list(_RATES)}
    return {"budget": "20000 steps", "lr": list(_LARGE_TASK_RATES)}


def finetune_settings(trained: Trained, task: Task, protocol: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings for one model and task. A list holds values to choose between on held-out data."""
    for name in overrides:
        check_key(name)
        if name in _SET_BY_PROTOCOL:
            raise InputError(f"{name} is decided by the {protocol} protocol. Remove it from --set.")
    settings: dict[str, Any] = {
        "data": task.data,
        "model": trained.spec,
        "recipe": "finetune",
        "augmentation": task.augmentation,
        "image_size": finetune_size(trained),
    }
    if protocol == "vtab":
        subset = min(_VTAB_TRAIN_IMAGES, len(task.source.train))
        settings |= _VTAB | {"subset": subset, "max_val_images": _VTAB_VAL_IMAGES}
    else:
        settings |= _table4(task)
    return settings | dict(overrides)


def with_warmup(settings: dict[str, Any]) -> dict[str, Any]:
    """Add a warm-up, unless the settings have one.

    It is the paper's 500 steps, or a fifth of the run if that is less. A budget in another unit gets 100 steps.
    """
    budget = parse_budget(str(settings["budget"]))
    warmup_steps = min(500, int(budget.amount) // 5) if budget.unit == "steps" else 100
    return {"warmup_steps": warmup_steps} | settings
