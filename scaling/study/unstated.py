"""What a setting means where a run's id, or its stored record, does not state it.

These values are part of the study format and never change, unlike `RunConfig`'s defaults, which fill in a sweep
file. A new setting gets a row here with the value that describes how runs were trained before it existed.
"""

from typing import Any

UNSTATED: dict[str, Any] = {
    "subset_seed": 0,
    "stratified": False,
    "augmentation": "auto",
    "max_shift": 0.125,
    "padding": "black",
    "alternate_flips": False,
    "mixup": 0.0,
    "squash": False,
    "whiten": False,
    "init": "random",
    "batch_size": 64,
    "optimizer": "adamw",
    "optimizer_args": None,
    "lr": 1e-3,
    "outer_rate": 1.0,
    "weight_decay": 0.1,
    "beta1": 0.9,
    "beta2": 0.999,
    "momentum": 0.9,
    "clip_norm": 1.0,
    "schedule": "wsd",
    "warmup_steps": 20,
    "cooldown_fraction": 0.2,
    "objective": "classify",
    "objective_args": None,
    "freeze": None,
    "layer_decay": 1.0,
    "loss": "softmax",
    "head_bias": None,
    "label_smoothing": 0.0,
    "balance_classes": False,
    "dropout": 0.0,
    "stochastic_depth": 0.0,
    "weight_average": 0.0,
    "precision": "fp32",
    "eval_every": None,
    "early_stopping": False,
    "max_val_images": None,
    "max_test_images": None,
    "refit": False,
    "folds": None,
    "temperature": None,
    "seed": 0,
}
