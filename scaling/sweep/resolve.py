"""From a run's settings to a resolved run: its model traced, its subset counted, its budget in steps."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from scaling.data.catalog import canonical_data, open_source
from scaling.data.guard import guard, how_it_was_read
from scaling.data.options import DataOptions
from scaling.data.source import Source
from scaling.errors import InputError, ScalingWarning, listed, located
from scaling.families.family import Family
from scaling.families.training import warmup_steps
from scaling.models.cost import model_cost
from scaling.models.flop_counter import Count
from scaling.models.names import family_architecture, resolve_model
from scaling.models.outside import any_model, timm_family
from scaling.models.trained import Trained, best_of, has_one_size, is_trained, load_trained
from scaling.models.user_code import find_code, is_code
from scaling.study.config import OBJECTIVES, RunConfig, parse_config
from scaling.study.recipes import recipe_for_family, recipe_settings
from scaling.study.resources import Resources
from scaling.study.run import FAMILY_KEYS, SHAPE_KEYS, Architecture, Run
from scaling.study.units import parse_budget, subset_size
from scaling.study.unstated import UNSTATED
from scaling.sweep.calibrate import StepTiming
from scaling.sweep.from_family import flops_for, with_recipe
from scaling.sweep.idle_keys import idle_keys
from scaling.sweep.preparation import Preparation
from scaling.sweep.users_model import family_named, size_arguments, with_size_as_arguments
from scaling.train.optimizers import resumes_exactly
from scaling.train.trial import needs_no_trial, optimizer_cost, step_cost
from scaling.transfer.tasks import expand_tasks, tasks_by_protocol

# A budget past this is a typo in its unit or its exponent.
MAX_STEPS = 10**9
# A quick CPU core's speed. Larger networks run more FLOPs a second, so that two sizes may suit one time, and a high
# guess finds the larger. From here, four timings reach the size that suits a GPU.
_FIRST_GUESS_FLOPS_A_SECOND = 8e10
_MAX_TIMINGS = 4
# In a step of fewer FLOPs, converting to bf16 costs a CPU all that it saves. docs/performance.md has the timings.
_LEAST_BF16_STEP_FLOPS = 5e8

# Gives the timing of a run's step, or None if that has yet to be measured.
StepTimer = Callable[[Run], StepTiming | None]


def _with_named_recipe(settings: Mapping[str, Any], family: Family | None) -> Mapping[str, Any]:
    config = parse_config(settings)
    if config.recipe is None:
        return settings
    batch_size = config.batch_size if "batch_size" in settings else None
    if family:
        return recipe_for_family(config.recipe, family.name, batch_size) | dict(settings)
    name = config.model
    if config.recipe.startswith("paper") and not (is_trained(name) or is_code(name)):
        name, _ = resolve_model(name, patch_size=config.patch_size, image_size=config.image_size or 224)
    return recipe_settings(config.recipe, name, batch_size) | dict(settings)


def _with_probe_settings(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Fix the settings of a probe, which reads each image once and without augmentation."""
    config = parse_config(settings)
    if config.objective == "probe":
        return {**settings, "budget": "1 epochs", "freeze": "body", "augmentation": "none", "mirror": False}
    if config.folds:
        raise InputError("only a probe is cross-validated. Set objective to probe, or remove folds.")
    return settings


def _for_new_task(trained: Trained, config: RunConfig, classes: int) -> Architecture:
    """Return a trained model's architecture with a new linear head, at the run's resolution."""
    if shape_keys := [key for key in (*SHAPE_KEYS, *FAMILY_KEYS, "pre_logits") if getattr(config, key)]:
        raise InputError(f"{shape_keys[0]} cannot change in {trained.name}, which is already trained. Remove it.")
    shape = trained.architecture
    size = config.image_size or shape.image_size
    patch = shape.patch_size or 1
    if size != shape.image_size and shape.timm_name and has_one_size(shape):
        raise InputError(f"{trained.name} takes only images of {shape.image_size} px. Remove image_size.")
    if size % patch:
        next_multiple = patch * math.ceil(size / patch)
        raise InputError(f"image_size {size} is not a multiple of the patch size, {patch}. Use {next_multiple}.")
    return shape.model_copy(update={"image_size": size, "classes": classes, "pre_logits": False})


def _open(data: str, options: DataOptions, *, trusted: bool) -> tuple[str, Source] | InputError:
    """Open a source. An error is returned, not raised, so that it is cached and the files are read only once."""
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
    checked = []
    for protocol, names in tasks_by_protocol(entries).items():
        prefix = "" if protocol == "fewshot" else f"{protocol}:"
        checked += [f"{prefix}{task.data}" for task in expand_tasks(names)]
    return tuple(checked)


def _no_timer(run: Run) -> StepTiming:
    raise InputError("a time budget has to be calibrated first. Use plan_sweeps or run_sweeps, which do that.")


class Resolver:
    """Resolves the runs of one plan, opening each source and trained model once. Start reading at `__call__`.

    By each source's fingerprint, `readings` says how it was read, and `held_out` counts its validation and test images.
    """

    def __init__(self, time_step: StepTimer = _no_timer, resources: Resources | None = None) -> None:
        self.time_step = time_step
        self._resources = resources or Resources()
        self._preparations: dict[str, Preparation] = {}
        self.readings: dict[str, str] = {}
        self.held_out: dict[str, tuple[int, int]] = {}
        # These caches last for one plan only, since a user's file may be edited before the next.
        self._source = cache(_open)
        self._transfer = cache(_checked_transfer)
        self._is_trained = cache(is_trained)
        self.trained = cache(lambda spec: replace(load_trained(spec), weights={}))
        self._model = cache(any_model)
        self._code = cache(find_code)
        self._best = cache(best_of)
        self.family = cache(family_named)
        self.size_arguments = cache(size_arguments)
        self._optimizer_costs: dict[object, int] = {}
        self._step_costs: dict[object, Count] = {}

    def open(self, config: RunConfig) -> tuple[str, Source]:
        """Return a run's data, under the name that finds it from any folder."""
        opened = self._source(config.data, DataOptions.of(config), trusted=config.trust_data)
        if isinstance(opened, InputError):
            raise InputError(*opened.args)
        _, source = opened
        if source.fingerprint not in self.readings:
            self.readings[source.fingerprint] = how_it_was_read(source)
            self.held_out[source.fingerprint] = len(source.val), len(source.test)
        return opened

    def _preparation(self, data: str, source: Source) -> Preparation:
        return self._preparations.setdefault(source.fingerprint, Preparation(data, source))

    def _network(self, config: RunConfig, source: Source, family: Family | None) -> tuple[str, dict[str, Any]]:
        """Return the model's name, and the run's fields that describe it."""
        if family and family.layers:
            return family.name, {"architecture": family_architecture(family, config, len(source.classes))}
        is_timm_from_scratch = config.model.startswith("timm:") and not config.pretrained
        if self._is_trained(config.model) and not is_timm_from_scratch:
            if not config.pretrained and config.model.startswith("hf:"):
                raise InputError(f"{config.model} is always loaded with its weights. Take a ViT by name, or timm:NAME.")
            trained = self.trained(config.model)
            shape = _for_new_task(trained, config, len(source.classes))
            return trained.name, {
                "architecture": shape,
                "start": trained.spec,
                "start_fingerprint": trained.fingerprint,
            }
        size = config.image_size or source.image_size
        shape_settings = {key: getattr(config, key) for key in ("pre_logits", *SHAPE_KEYS)}
        name, shape = self._model(config.model, size, len(source.classes), config.model_args, **shape_settings)
        if family:
            shape = shape.model_copy(update={"family": family.name.lower()})
        return name, {"architecture": shape}

    def _objective(self, config: RunConfig, source: Source) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the resolved settings, and the run's fields, that describe its objective and its teacher."""
        settings: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        if is_code(config.objective):
            code = self._code(config.objective)
            fields["objective_code"] = code
            settings["objective"] = f"{Path(config.objective.rpartition(':')[0]).name}:{code.name}"
        elif config.objective not in OBJECTIVES:
            raise InputError(f"objective {config.objective} names no class. Write it as in losses.py:Focal.")
        if config.objective == "distill" and not config.teacher:
            raise InputError("distill needs a teacher. Set it to a run folder, a study, timm:NAME or hf:REPO.")
        if config.teacher and (config.objective == "distill" or is_code(config.objective)):
            teacher = self.trained(self._best(config.teacher))
            if config.objective == "distill" and teacher.architecture.classes != len(source.classes):
                raise InputError(
                    f"the teacher {config.teacher} has {teacher.architecture.classes} classes, and {source.name} has "
                    f"{len(source.classes)}. Fine-tune it on this data first, and give that run."
                )
            if teacher.run and not source.has_images_of(teacher.run.data_fingerprint):
                message = (
                    f"the teacher learnt {teacher.run.data_name}, which is other data. Its classes must be the same."
                )
                warnings.warn(message, ScalingWarning, stacklevel=2)
            settings["teacher"] = teacher.spec
            fields["teacher_fingerprint"] = teacher.fingerprint
        return settings, fields

    def _flops_per_image(self, run: Run) -> int:
        cost = model_cost(run.architecture)
        config = run.config
        count = Count(cost.train_flops, set(cost.unknown))
        if run.is_probe:
            count = Count(run.forward_flops, set())
        elif not needs_no_trial(run):
            settings = config.objective, config.objective_args, config.freeze, config.dropout, config.stochastic_depth
            cache_key = run.architecture, run.objective_code, run.teacher_fingerprint, settings
            if cache_key not in self._step_costs:
                self._step_costs[cache_key] = step_cost(run)
            count = self._step_costs[cache_key]
        if count.unknown and config.uncounted_flops is None:
            raise InputError(
                f"its FLOPs cannot be counted, since the counter does not know {listed(sorted(count.unknown), 'and')}. "
                "Set uncounted_flops to what those cost for one image in the forward pass, or to 0 to ignore them."
            )
        flops = count.flops
        if count.unknown:
            # The backward pass costs twice the forward one.
            flops += round(3 * (config.uncounted_flops or 0))
        if flops < 1:
            raise InputError("it has no matrix product or convolution, so it would cost nothing. Add a Linear layer.")
        return flops

    def _optimizer_flops(self, run: Run) -> int:
        config = run.config
        cache_key = run.architecture, config.optimizer, config.optimizer_args, config.freeze, config.whiten
        if cache_key not in self._optimizer_costs:
            self._optimizer_costs[cache_key] = optimizer_cost(run)
        return self._optimizer_costs[cache_key]

    def _inherited_family(self, model: str, shape: Architecture) -> str | None:
        """Return the family to list a fine-tune under, or None for that of its architecture."""
        if pretraining := self.trained(model).run:
            return pretraining.config.family
        if shape.family == "other" and shape.timm_name:
            return timm_family(shape.timm_name)
        return None

    def _one_step(
        self, config: RunConfig, family: Family | None, labels: Mapping[str, str], *, names_augmentation: bool
    ) -> Run:
        """Return a run that is fully resolved except for its length, which is set to one step."""
        data, source = self.open(config)
        if not family and is_code(config.model):
            config = with_size_as_arguments(config, self.size_arguments(config.model))
        name, fields = self._network(config, source, family)
        is_finetune = "start" in fields
        if "probe" in (config.objective, config.init) and not is_finetune:
            raise InputError(f"a probe reads the features of a trained model, and {name} is not one. Take timm:NAME.")
        shape = fields["architecture"]
        images = subset_size(config.subset, len(source.train))
        with located(name):
            cost = model_cost(shape)

        resolved, objective_fields = self._objective(config, source)
        resolved |= {
            "data": data,
            "model": name,
            "image_size": shape.image_size,
            "transfer": self._transfer(config.transfer),
        }
        preparation = self._preparation(data, source)
        resolved |= preparation.settings(config, shape.image_size, names_augmentation=names_augmentation)
        if is_finetune and not config.family:
            resolved["family"] = self._inherited_family(config.model, shape)
        config = config.model_copy(update=resolved)
        idle = idle_keys(config, shape, family, is_finetune=is_finetune, whole_data=images == len(source.train))
        config = config.model_copy(update={key: UNSTATED.get(key, RunConfig.model_fields[key].default) for key in idle})

        if cost.has_batch_norm and config.freeze != "body":
            fields["batch_split"] = self._resources.ranks, self._resources.accumulation(config.batch_size)
        trains_on_val = config.refit or config.folds
        uncounted_flops = round(config.uncounted_flops or 0) if cost.unknown else 0
        fields |= {
            **labels,
            **objective_fields,
            "resumes_exactly": resumes_exactly(config.optimizer, config.optimizer_args),
            "config": config,
            "from_recipe": family is not None,
            "data_name": source.name,
            "data_fingerprint": source.fingerprint,
            "synthetic": source.synthetic,
            "available_images": len(source.train),
            "subset_size": images,
            "refit_images": min(len(source.val), config.max_val_images or len(source.val)) if trains_on_val else 0,
            "params": cost.params,
            "forward_flops": cost.forward_flops + uncounted_flops,
        }
        # The costs are counted by tracing a run, so a draft without them comes first.
        draft = Run(steps=1, flops_per_image=0, **fields)
        with located(name):
            fields["flops_per_image"] = self._flops_per_image(draft)
            fields["optimizer_flops"] = self._optimizer_flops(draft)
        return Run(steps=1, **fields)

    def _by_recipe(
        self, family: Family, settings: Mapping[str, Any], labels: Mapping[str, str], *, names_augmentation: bool
    ) -> Run:
        """Return the run that a family's recipe chooses for this budget and data, with its length set to one step."""
        config = parse_config(settings)
        budget = parse_budget(config.budget)
        _, source = self.open(config)
        images = subset_size(config.subset, len(source.train))

        def run_for(flops: float) -> Run:
            filled = with_recipe(family, settings, flops, images, source.image_size, len(source.classes))
            return self._one_step(filled, family, labels, names_augmentation=names_augmentation)

        if budget.unit != "seconds":
            return run_for(flops_for(budget, images, config.batch_size if "batch_size" in settings else None))
        # How many FLOPs a time buys depends on the network, and the network on the FLOPs.
        flops = float(budget.amount) * _FIRST_GUESS_FLOPS_A_SECOND
        # The timing says what the workers have, which need not be what this machine has.
        first_timing = self.time_step(run_for(flops))
        may_use_bf16 = first_timing and first_timing.cpu_has_bf16 and "precision" not in settings
        for _ in range(_MAX_TIMINGS):
            run = run_for(flops)
            if may_use_bf16 and run.step_flops >= _LEAST_BF16_STEP_FLOPS:
                run = run.changed(config=run.config.model_copy(update={"precision": "bf16"}))
            if (timing := self.time_step(run)) is None:
                break
            flops_in_budget = float(budget.amount) / timing.seconds * run.step_flops
            # The guess moves in whole doublings, so that timings which differ a little choose the same network.
            doublings = round(math.log2(flops_in_budget / flops))
            if not doublings:
                break
            flops *= 2**doublings
        return run

    def __call__(self, settings: Mapping[str, Any], **labels: str) -> Run:
        """Check one run's settings against its data and model. `labels` are the sweep's name, project and entity."""
        names_augmentation = "augmentation" in settings
        family = self.family(parse_config(settings).model)
        settings = _with_probe_settings(_with_named_recipe(settings, family))
        config = parse_config(settings)
        budget = parse_budget(config.budget)
        if family:
            run = self._by_recipe(family, settings, labels, names_augmentation=names_augmentation)
        else:
            run = self._one_step(config, None, labels, names_augmentation=names_augmentation)
        timing = self.time_step(run) if budget.unit == "seconds" else StepTiming(0)
        if timing is None:
            # The caller resolves this run again once its step has been timed.
            return run
        config = run.config
        if run.is_probe:
            return run.changed(steps=math.ceil(run.epoch_images / config.batch_size))
        steps = budget.steps(
            batch_size=config.batch_size,
            subset_size=run.epoch_images,
            step_flops=run.step_flops,
            step_seconds=timing.seconds,
        )
        if steps > MAX_STEPS:
            raise InputError(
                f"budget {config.budget} is {steps:.2g} steps of {config.model}, and the limit is {MAX_STEPS:.0e}. "
                "Lower the budget, or use a larger model or batch_size."
            )
        if family and "warmup_steps" not in settings:
            config = config.model_copy(update={"warmup_steps": warmup_steps(steps)})
        return run.changed(config=config, steps=steps)
