"""From a run's settings to a resolved run: its model traced, its subset counted, its budget in steps."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from scaling.data.catalog import canonical_data, open_source
from scaling.data.guard import guard, how_it_was_read
from scaling.data.options import DataOptions
from scaling.data.source import Source
from scaling.data.transforms.augment import usual_augmentation
from scaling.errors import InputError
from scaling.models.cost import model_cost
from scaling.models.names import resolve_model
from scaling.models.trained import Trained, is_trained, load_trained
from scaling.study.config import RunConfig, parse_config
from scaling.study.recipes import recipe_settings
from scaling.study.run import SHAPE_KEYS, Architecture, Run
from scaling.study.units import parse_budget, subset_size
from scaling.transfer.tasks import expand_tasks, tasks_by_protocol

MAX_STEPS = 10**9

StepTimer = Callable[[Run], float | None]


@cache
def _model(name: str, image_size: int, classes: int, pre_logits: bool, *shape: Any) -> tuple[str, Architecture]:
    settings = dict(zip(SHAPE_KEYS, shape, strict=True))
    return resolve_model(name, image_size=image_size, classes=classes, pre_logits=pre_logits, **settings)


def _with_recipe(settings: Mapping[str, Any]) -> RunConfig:
    config = parse_config(settings)
    if config.recipe is None:
        return config
    name = config.model
    if config.recipe.startswith("paper") and not is_trained(name):
        name, _ = resolve_model(name, patch_size=config.patch_size, image_size=config.image_size or 224)
    batch_size = config.batch_size if "batch_size" in settings else None
    return parse_config(recipe_settings(config.recipe, name, batch_size) | dict(settings))


def _idle_keys(config: RunConfig, architecture: Architecture, whole_data: bool) -> list[str]:
    """Return the settings that cannot affect this run. They go back to their defaults, so that duplicates collapse."""
    return [
        *(("beta1", "beta2") if config.optimizer == "sgd" else ("momentum",)),
        *(("cooldown_fraction",) if config.schedule != "wsd" else ()),
        *(("patch_size", "heads", "mlp_size", "pool", "positions") if architecture.family == "resnet" else ()),
        *(("subset_seed", "stratified") if whole_data else ()),
    ]


def _for_new_task(trained: Trained, config: RunConfig, classes: int) -> Architecture:
    """Return a trained model's architecture with a new linear head, at the run's resolution."""
    if given := [key for key in (*SHAPE_KEYS, "pre_logits") if getattr(config, key)]:
        raise InputError(f"{given[0]} cannot change in {trained.name}, which is already trained. Remove it.")
    size, patch = config.image_size or trained.architecture.image_size, trained.architecture.patch_size or 1
    if size % patch:
        raise InputError(f"image_size {size} is no multiple of the patch size, {patch}. Use {size + -size % patch}.")
    return trained.architecture.model_copy(update={"image_size": size, "classes": classes, "pre_logits": False})


def _open(data: str, options: DataOptions, trusted: bool) -> tuple[str, Source] | InputError:
    """Return a refusal too, so that it is kept, and the files are not read again for every run."""
    try:
        source = open_source(data, **vars(options))
        source.warn()
        if not trusted:
            guard(source)
    except InputError as error:
        return error
    return canonical_data(data), source


def _checked_transfer(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Open every task now, so that a mistake in one shows before training, and make their paths absolute."""
    wanted = tasks_by_protocol(entries).items()
    return tuple(
        f"{protocol}:{task.data}".removeprefix("fewshot:") for protocol, names in wanted for task in expand_tasks(names)
    )


def _no_timer(run: Run) -> float:
    raise InputError("a time budget has to be calibrated first. Use plan_sweeps or run_sweeps, which do that.")


class Resolver:
    """Resolves the runs of one plan, opening each source and trained model once. `readings` say how data was read."""

    def __init__(self, step_seconds: StepTimer = _no_timer) -> None:
        self.step_seconds = step_seconds
        self.readings: dict[str, str] = {}
        self._source, self._transfer, self._is_trained = cache(_open), cache(_checked_transfer), cache(is_trained)
        self._trained = cache(lambda spec: replace(load_trained(spec), weights={}))

    def _network(self, config: RunConfig, source: Source) -> tuple[str, dict[str, Any]]:
        """Return the model's name, and the run's fields that describe it."""
        if self._is_trained(config.model):
            trained = self._trained(config.model)
            shape = _for_new_task(trained, config, len(source.classes))
            return trained.name, {
                "architecture": shape,
                "start": trained.spec,
                "start_fingerprint": trained.fingerprint,
            }
        size, settings = config.image_size or source.image_size, (getattr(config, key) for key in SHAPE_KEYS)
        name, shape = _model(config.model, size, len(source.classes), config.pre_logits, *settings)
        return name, {"architecture": shape}

    def __call__(self, settings: Mapping[str, Any], **labels: str) -> Run:
        """Check one run's settings against its data and model. `labels` are the sweep's name, project and entity."""
        config = _with_recipe(settings)
        budget = parse_budget(config.budget)
        if isinstance(opened := self._source(config.data, DataOptions.of(config), config.trust_data), InputError):
            raise InputError(*opened.args)
        data, source = opened
        if source.fingerprint not in self.readings:
            self.readings[source.fingerprint] = how_it_was_read(source)
        name, fields = self._network(config, source)
        shape, size = fields["architecture"], subset_size(config.subset, len(source.train))
        cost = model_cost(shape)

        resolved = {
            "data": data,
            "model": name,
            "image_size": shape.image_size,
            "transfer": self._transfer(config.transfer),
        }
        if config.augmentation == "auto":
            resolved["augmentation"] = usual_augmentation(shape.image_size)
        for key in _idle_keys(config, shape, size == len(source.train)):
            resolved[key] = RunConfig.model_fields[key].default
        fields |= labels | {
            "config": config.model_copy(update=resolved),
            "data_name": source.name,
            "data_fingerprint": source.fingerprint,
            "synthetic": source.synthetic,
            "available_images": len(source.train),
            "subset_size": size,
            "refit_images": min(len(source.val), config.max_val_images or len(source.val)) * config.refit,
            "params": cost.params,
            "flops_per_image": cost.train_flops,
        }
        one_step = Run(steps=1, **fields)
        seconds = self.step_seconds(one_step) if budget.unit == "seconds" else 0
        if seconds is None:
            return one_step
        steps = budget.steps(
            batch_size=config.batch_size,
            subset_size=one_step.epoch_images,
            flops_per_image=cost.train_flops,
            step_seconds=seconds,
        )
        if steps > MAX_STEPS:
            raise InputError(
                f"budget {config.budget} is {steps:.2g} steps of {name}, and the limit is {MAX_STEPS:.0e}. "
                "Lower the budget, or use a larger model or batch_size."
            )
        return Run(steps=steps, **fields)
