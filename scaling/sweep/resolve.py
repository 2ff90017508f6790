"""From a run's settings to a resolved run: its model traced, its subset counted, its budget in steps."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from scaling.data.catalog import canonical_data, open_source
from scaling.data.source import Source
from scaling.errors import InputError
from scaling.models.cost import model_cost
from scaling.models.names import resolve_model
from scaling.study.config import RunConfig, parse_config
from scaling.study.recipes import recipe_settings
from scaling.study.run import SHAPE_KEYS, Architecture, Run
from scaling.study.units import parse_budget, subset_size

MAX_STEPS = 10**9
_SMALL_IMAGE = 64

StepTimer = Callable[[Run], float | None]
SourceFinder = Callable[[str], tuple[str, Source]]


@cache
def _model(name: str, image_size: int, classes: int, pre_logits: bool, *shape: Any) -> tuple[str, Architecture]:
    settings = dict(zip(SHAPE_KEYS, shape, strict=True))
    return resolve_model(name, image_size=image_size, classes=classes, pre_logits=pre_logits, **settings)


def _with_recipe(settings: Mapping[str, Any]) -> RunConfig:
    config = parse_config(settings)
    if config.recipe is None:
        return config
    name, _ = resolve_model(config.model, patch_size=config.patch_size, image_size=config.image_size or 224)
    return parse_config(
        recipe_settings(config.recipe, name, config.batch_size if "batch_size" in settings else None) | dict(settings)
    )


def _idle_keys(config: RunConfig, architecture: Architecture, whole_data: bool) -> list[str]:
    """Return the settings that cannot affect this run. They go back to their defaults, so that duplicates collapse."""
    return [
        *(("beta1", "beta2") if config.optimizer == "sgd" else ("momentum",)),
        *(("cooldown_fraction",) if config.schedule != "wsd" else ()),
        *(("patch_size", "heads", "mlp_size", "pool") if architecture.family == "resnet" else ()),
        *(("subset_seed", "stratified") if whole_data else ()),
    ]


def _no_timer(run: Run) -> float:
    raise InputError("a time budget has to be calibrated first. Use plan_sweeps or run_sweeps, which do that.")


def _find_source(data: str) -> tuple[str, Source]:
    source = open_source(data)
    source.warn()
    return canonical_data(data), source


def source_finder() -> SourceFinder:
    """Return a function that opens each source once. A plan has its own, so that the next one sees changed files."""
    return cache(_find_source)


def resolve_run(
    settings: Mapping[str, Any],
    step_seconds: StepTimer = _no_timer,
    find_source: SourceFinder = _find_source,
    **labels: str,
) -> Run:
    """Check one run's settings against its data and model. `labels` are the sweep's name, project and entity."""
    config = _with_recipe(settings)
    budget = parse_budget(config.budget)
    data, source = find_source(config.data)
    image_size = config.image_size or source.image_size
    shape_settings = (getattr(config, key) for key in SHAPE_KEYS)
    name, architecture = _model(config.model, image_size, len(source.classes), config.pre_logits, *shape_settings)
    size = subset_size(config.subset, len(source.train))
    cost = model_cost(architecture)

    resolved: dict[str, Any] = {"data": data, "model": name, "image_size": image_size}
    if config.augmentation == "auto":
        resolved["augmentation"] = "pad_crop" if image_size <= _SMALL_IMAGE else "inception"
    for key in _idle_keys(config, architecture, size == len(source.train)):
        resolved[key] = RunConfig.model_fields[key].default
    fields: dict[str, Any] = {
        "config": config.model_copy(update=resolved),
        "architecture": architecture,
        "data_name": source.name,
        "synthetic": source.synthetic,
        "data_fingerprint": source.fingerprint,
        "available_images": len(source.train),
        "subset_size": size,
        "params": cost.params,
        "flops_per_image": cost.train_flops,
        **labels,
    }
    seconds = step_seconds(Run(steps=1, **fields)) if budget.unit == "seconds" else 0
    if seconds is None:
        return Run(steps=1, **fields)
    steps = budget.steps(
        batch_size=config.batch_size, subset_size=size, flops_per_image=cost.train_flops, step_seconds=seconds
    )
    if steps > MAX_STEPS:
        raise InputError(
            f"budget {config.budget} is {steps:.2g} steps of {name}, and the limit is {MAX_STEPS:.0e}. "
            "Lower the budget, or use a larger model or batch_size."
        )
    return Run(steps=steps, **fields)
