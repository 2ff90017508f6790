"""A resolved run: everything that decides its result, and the ids that follow from it.

Under the wsd schedule (warm-up, stable, decay), runs that differ only in length take the same steps until they cool
down. Those steps are their trunk, which is trained once. Each run branches off from it for its own cooldown.
"""

import hashlib
import json
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from scaling.errors import InputError
from scaling.study.code import Code
from scaling.study.config import READING_KEYS, Checked, RunConfig
from scaling.study.unstated import UNSTATED

SHAPE_KEYS = ("stem_stride", "patch_size", "width", "depth", "heads", "mlp_size", "pool", "positions")
# Only a family's shape has these. A named model's is settled by its name.
FAMILY_KEYS = ("mlp_ratio", "conv_width", "stages", "growth", "block", "downsample", "norm")
# These enter the id through what they resolve to, so that two spellings of one run are one run.
_RESOLVED_KEYS = {"data", "model", "budget", "recipe", "subset", "image_size", "pre_logits", *SHAPE_KEYS, *READING_KEYS}
_RESOLVED_KEYS |= {"pretrained", "model_args", "teacher", "mirror", *FAMILY_KEYS}
# These add logs or scores to a run, and do not change its training.
OBSERVING_KEYS = {"log_every", "transfer", "probe_in_training"}
# These say how a run is listed and counted.
DESCRIBING_KEYS = {"family", "uncounted_flops"}
# The sweep's name in the runs that `scaling ask` chooses.
SEARCH_LABEL = "scaling-ask"


class Architecture(BaseModel):
    """The shape of a network. The fields of a part that it lacks stay at their defaults.

    Run ids leave out fields at their defaults, so these defaults, like `UNSTATED`, are part of the study format.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())

    family: str
    image_size: int
    classes: int
    pre_logits: bool = False

    patch_size: int | None = None
    width: int = 0
    depth: int = 0
    heads: int = 0
    mlp_size: int = 0
    pool: Literal["token", "avg", "flat"] = "token"
    positions: Literal["learned", "learned_2d", "sincos", "relative", "none"] = "learned"

    conv_width: int = 0
    conv_blocks: tuple[int, ...] = ()
    small_stem: bool = False
    # A ResNet or a hybrid has this set only where it differs from its stem's usual stride.
    stem_stride: int | None = None
    # The blocks in each stage of a ConvNeXt or a Swin.
    stages: tuple[int, ...] = ()
    # A family's convolutional stages, after a stem of `conv_width`: the width, the blocks and the first stride of each.
    conv_stages: tuple[tuple[int, int, int], ...] = ()
    # Whether that stem has no activation.
    linear_stem: bool = False
    block: Literal["basic", "bottleneck"] = "basic"
    downsample: Literal["stride", "max_pool", "mixed"] = "stride"
    norm: Literal["batch", "group"] = "batch"

    # Other people's models may be built by name, and may expect their own resizing and normalisation.
    timm_name: str = ""
    bicubic: bool = False
    norm_eps: float = 1e-6
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    takes_image_size: bool = False
    factory: Code | None = None
    model_args: str | None = None
    # The config.json of a model that the transformers library builds.
    hf_config: str = ""

    @property
    def is_ours(self) -> bool:
        return not (self.timm_name or self.factory or self.hf_config)

    @property
    def first_stride(self) -> int | None:
        """How much a convolutional stem shrinks the image."""
        if self.stem_stride:
            return self.stem_stride
        if not self.conv_width:
            return None
        return 2 if self.small_stem else 4


def cooldown_start(total_steps: int, cooldown_fraction: float) -> int:
    """Return the number of steps that a wsd run takes before it cools down."""
    # A very short run still cools down for one step, so that it has a step of its own after the trunk.
    return total_steps - max(1, round(total_steps * cooldown_fraction))


def _digest(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


class Run(Checked):
    """A config with its model, data and budget resolved, and its cost known."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    config: RunConfig
    architecture: Architecture
    data_name: str
    data_fingerprint: str
    synthetic: bool = False
    available_images: int
    subset_size: int
    refit_images: int = 0
    steps: int
    params: int
    flops_per_image: int
    # FLOPs per optimiser step, for an optimiser that uses matrix products.
    optimizer_flops: int = 0
    # FLOPs of one image's forward pass. It is 0 in older records.
    forward_flops: int = 0
    # True if `model` names a family, whose recipe filled in the settings that the sweep left out.
    from_recipe: bool = False
    # For fine-tuning: the location and the fingerprint of the initial weights.
    start: str = ""
    start_fingerprint: str = ""
    teacher_fingerprint: str = ""
    objective_code: Code | None = None
    # Whether the optimiser resumes exactly. If not, a branch would differ from the same budget trained alone.
    resumes_exactly: bool = True
    # BatchNorm normalises each piece of a batch by itself. For such a network: (devices, passes per device).
    batch_split: tuple[int, int] = (1, 1)
    sweep: str = ""
    project: str = ""
    entity: str = ""

    @field_validator("config", mode="before")
    @classmethod
    def _fill_in_later_settings(cls, config: Any) -> Any:
        # A record from before a setting existed must not take today's default for it.
        return UNSTATED | config if isinstance(config, dict) else config

    def _identity(self) -> dict[str, Any]:
        settings = self.config.model_dump(exclude=_RESOLVED_KEYS | OBSERVING_KEYS | DESCRIBING_KEYS)
        identity = {key: value for key, value in settings.items() if value != UNSTATED[key]}
        identity["architecture"] = self.architecture.model_dump(exclude_defaults=True)
        identity["data"] = self.data_fingerprint
        identity["subset_size"] = self.subset_size
        identity["steps"] = self.steps
        if self.batch_split != (1, 1):
            identity["batch_split"] = self.batch_split
        if self.start:
            identity["start"] = self.start_fingerprint
        if self.teacher_fingerprint:
            identity["teacher"] = self.teacher_fingerprint
        if self.objective_code:
            identity["objective"] = self.objective_code.model_dump()
        return identity

    @cached_property
    def id(self) -> str:
        """A hash of all that can change the result."""
        return _digest(self._identity())

    @property
    def is_probe(self) -> bool:
        """Whether this run only fits a head to a trained model's features, in place of taking training steps."""
        return self.config.objective == "probe"

    @property
    def _can_branch(self) -> bool:
        return self.config.schedule == "wsd" and self.resumes_exactly and not self.is_probe

    @property
    def user_code(self) -> list[Code]:
        """The user's own code that it runs."""
        return [code for code in (self.architecture.factory, self.objective_code) if code]

    @cached_property
    def trunk_id(self) -> str:
        """The same for all runs that take the same steps until they cool down."""
        if not self._can_branch:
            return self.id
        return _digest(
            {key: value for key, value in self._identity().items() if key not in ("steps", "cooldown_fraction")}
        )

    @cached_property
    def config_id(self) -> str:
        """The same for all runs that differ only in their seeds, their length and their data."""
        varied = ("seed", "subset_seed", "steps", "subset_size", "data")
        return _digest({key: value for key, value in self._identity().items() if key not in varied})

    @property
    def trunk_steps(self) -> int:
        """The number of steps that this run shares with every longer run on its trunk."""
        return cooldown_start(self.steps, self.config.cooldown_fraction) if self._can_branch else 0

    @property
    def epoch_images(self) -> int:
        return self.subset_size + self.refit_images

    @property
    def step_flops(self) -> int:
        return self.config.batch_size * self.flops_per_image + self.optimizer_flops

    @property
    def train_flops(self) -> int:
        return self.steps * self.step_flops

    @property
    def inference_flops(self) -> int | None:
        config = self.config
        # Older records lack `forward_flops`. In plain training, an image costs three times its forward pass.
        is_three_passes = config.objective == "classify" and not config.freeze and not self.user_code
        return self.forward_flops or (self.flops_per_image // 3 if is_three_passes else None)

    @property
    def images_seen(self) -> int:
        return self.steps * self.config.batch_size

    @property
    def label(self) -> str:
        """The model's name, with its patch size."""
        label = self.config.model
        if self.from_recipe:
            return label
        if self.architecture.patch_size and "/" not in label:
            label += f"/{self.architecture.patch_size}"
        if self.config.stem_stride:
            label += f" stem_stride={self.config.stem_stride}"
        return label

    @property
    def title(self) -> str:
        """A name for people, with the settings that sweeps vary most."""
        config = self.config
        return f"{self.label} n={self.subset_size} {config.budget} lr={config.lr:.3g} seed={config.seed}"

    def changed(self, **fields: Any) -> "Run":
        """Return this run with some fields replaced. `model_copy` would wrongly keep the cached ids."""
        return Run.model_validate({name: getattr(self, name) for name in Run.model_fields} | fields)

    def sweep_keys(self) -> dict[str, Any]:
        """Return the sweep settings that reproduce this run. Defaults are stated where a recipe would replace them."""
        keys = self.config.model_dump(
            mode="json", exclude_defaults=not self.from_recipe, exclude_none=True, exclude={"recipe"}
        )
        return keys | {"model": self.start or self.config.model}

    def _listed_size(self) -> tuple[int, int]:
        """Return the width and depth for the results table, where every kind of network shares these two columns."""
        shape = self.architecture
        stage_widths = [width for width, _, _ in shape.conv_stages]
        stage_blocks = [blocks for _, blocks, _ in shape.conv_stages]
        width = shape.width or (stage_widths[0] if stage_widths else shape.conv_width)
        depth = shape.depth or sum(shape.conv_blocks or shape.stages or stage_blocks)
        # A family's keys, and the arguments of a user's function, are listed as they were set.
        stated: dict[str, Any] = {}
        if shape.factory:
            stated = json.loads(self.config.model_args or "{}")
        elif self.from_recipe:
            stated = {"width": self.config.width, "depth": self.config.depth}
        if type(stated.get("width")) is int:
            width = stated["width"]
        if type(stated.get("depth")) is int:
            depth = stated["depth"]
        return width, depth

    def row(self) -> dict[str, Any]:
        """Return the columns of the results table that are known before training."""
        shape = self.architecture
        width, depth = self._listed_size()
        leading = {
            "run_id": self.id,
            "family": self.config.family or shape.family,
            "model": self.config.model,
            "patch_size": shape.patch_size,
            "params": self.params,
            "data": self.data_name,
            "subset_size": self.subset_size,
            "images_seen": self.images_seen,
            "train_flops": self.train_flops,
            "seed": self.config.seed,
            "steps": self.steps,
            "epochs": self.images_seen / self.epoch_images,
            "stage": "finetune" if self.start else "pretrain",
            "width": width,
            "depth": depth,
            "stem_stride": shape.first_stride,
            "heads": shape.heads or None,
            "mlp_size": shape.mlp_size or None,
            "pool": shape.pool if shape.family in ("vit", "hybrid", "other") or shape.pool == "flat" else "avg",
            "positions": shape.positions if shape.heads and not shape.stages else None,
            "pretrained": bool(self.start),
            "transfer": ", ".join(self.config.transfer) or None,
            "inference_flops": self.inference_flops,
            "batch_split": "{} x {}".format(*self.batch_split) if self.batch_split != (1, 1) else None,
        }
        settings = {key: value for key, value in self.config.model_dump().items() if key not in leading}
        origin = {
            "origin": "synthetic" if self.synthetic else "measured",
            "sweep": self.sweep,
            "trunk_id": self.trunk_id,
            "config_id": self.config_id,
            "code_id": "+".join(code.id for code in self.user_code) or None,
            "data_fingerprint": self.data_fingerprint,
        }
        return leading | settings | origin


def check_sharding(run: Run) -> None:
    """Refuse what FSDP would train wrongly: it shards only the network, and other optimisers look at whole matrices."""
    config = run.config
    if config.optimizer not in ("adamw", "sgd") or config.objective not in ("classify", "distill", "probe"):
        raise InputError(
            f"--strategy fsdp takes adamw or sgd, and classify or distill, but {run.title} has {config.optimizer} and "
            f"{config.objective}. Use ddp."
        )
