"""The pretrained backbones that are compared, and the choice of backbone and resolution for some FLOPs per image.

A lineup is the backbones that one family may use, from the cheapest up. A side is an image's width in pixels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scaling.asking.runs import Runs
from scaling.errors import InputError, listed, located, shown
from scaling.families import ANY_CNN
from scaling.models.trained import has_one_size, is_trained
from scaling.stats.caution import Caution
from scaling.study.run import Architecture

# The limits on FLOPs per image to choose from. The fourth to the eighth take ConvNeXt-T and ViT-S from 96 px to 224.
FLOPS_LEVELS = (0.3e9, 0.7e9, 1.2e9, 1.7e9, 3e9, 4.7e9, 6.8e9, 9.3e9, 36e9, 1e12)
# Past this level, more FLOPs buy a larger backbone and not a higher resolution.
FULL_RESOLUTION_FLOPS = 9.3e9
# A backbone may exceed a level by this factor.
_LEVEL_SLACK = 1.03
# Above this resolution, a backbone gains little for its cost unless it is fine-tuned there.
_USUAL_SIDE = 224
_LEAST_SIDE = 64
# If a family has to fall back on a cheaper backbone, the others may take at most this many times its FLOPs.
_SIMILAR_FLOPS_RATIO = 1.4
# A CNN's total stride, in pixels.
_SIDE_STEP = 32


@dataclass(frozen=True)
class Backbone:
    """A pretrained `model`, the image `sides` that it accepts, and its `flops` per image at the largest side."""

    model: str
    flops: float
    sides: Sequence[int]

    def flops_at(self, side: int) -> float:
        return self.flops * (side / self.sides[-1]) ** 2


def _published(name: str, flops: float, least_side: int) -> Backbone:
    return Backbone(f"timm:{name}", flops, range(least_side, _USUAL_SIDE + 1, _SIDE_STEP))


# The preferred backbones come last. Each family's last two match the other's in cost and in pre-training data
# (ImageNet-21k; Liu et al. 2022 and Steiner et al. 2021). The others stand in at a lower cost, or offline.
DEFAULTS = {
    ANY_CNN: (
        _published("resnet18.a1_in1k", 3.6e9, 64),
        _published("resnet50.a1_in1k", 8.2e9, 96),
        _published("convnext_tiny.fb_in22k", 8.9e9, 96),
        _published("convnext_base.fb_in22k", 30.7e9, 224),
    ),
    "vit": (
        _published("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 2.5e9, 64),
        _published("vit_small_patch16_224.augreg_in21k_ft_in1k", 9.2e9, 96),
        _published("vit_base_patch16_224.augreg2_in21k_ft_in1k", 35.1e9, 224),
    ),
}
_DEFAULT_FAMILIES = {"vit": "vit", "cnn": ANY_CNN, "resnet": ANY_CNN, "convnext": ANY_CNN}


class SizedBackbone(NamedTuple):
    """A backbone at one resolution, and its FLOPs per image there."""

    model: str
    side: int
    flops: float


@dataclass
class Lineup:
    """The `backbones` of one family, with the preferred one last. `identity` changes when they do.

    `unavailable` has the cause for each model that could not be downloaded.
    """

    family: str
    identity: str
    backbones: Sequence[Backbone]
    unavailable: dict[str, str] = field(default_factory=dict)

    def at(self, flops_per_image: float) -> SizedBackbone | None:
        """Return the preferred backbone within a limit, at the highest resolution that fits, or else the cheapest."""
        options = [
            SizedBackbone(backbone.model, side, backbone.flops_at(side))
            for backbone in self.backbones
            if backbone.model not in self.unavailable
            for side in backbone.sides
        ]
        affordable = [option for option in options if option.flops <= _LEVEL_SLACK * flops_per_image]
        return affordable[-1] if affordable else min(options, key=lambda option: option.flops, default=None)

    def fetch(self, model: str, runs: Runs) -> bool:
        """Download a backbone unless it is cached, and tell whether it is available."""
        try:
            runs.resolve.trained(model)
        except InputError as error:
            self.unavailable[model] = str(error).removeprefix(f"{model}: ")
        return model not in self.unavailable

    @property
    def cautions(self) -> list[Caution]:
        return [Caution("no backbone", {"model": model, "cause": cause}) for model, cause in self.unavailable.items()]


def backbones_at(lineups: Sequence[Lineup], flops_per_image: float) -> dict[str, SizedBackbone]:
    """Return each family's backbone. If some of one family's are unavailable, the others keep to similar FLOPs."""
    limit = flops_per_image
    for lineup in lineups:
        if lineup.unavailable and (fallback := lineup.at(flops_per_image)):
            limit = min(limit, _SIMILAR_FLOPS_RATIO * fallback.flops)
    return {lineup.family: backbone for lineup in lineups if (backbone := lineup.at(limit))}


def fetch_backbones(lineups: Sequence[Lineup], flops_per_image: float, runs: Runs) -> dict[str, SizedBackbone]:
    """Download and return each family's backbone. After a download fails, the backbones are chosen again."""
    while backbones := backbones_at(lineups, flops_per_image):
        if all(lineup.fetch(backbones[lineup.family].model, runs) for lineup in lineups if lineup.family in backbones):
            return backbones
    raise InputError(f"no backbone can be had. {lineups[0].cautions[0]}")


def _accepted_sides(shape: Architecture) -> list[int]:
    """Return the sides to try a model at: whole numbers of patches, about `_SIDE_STEP` apart."""
    if shape.image_size <= _LEAST_SIDE or has_one_size(shape):
        return [shape.image_size]
    patch = shape.patch_size or 1
    step = patch * max(1, round(_SIDE_STEP / patch))
    smallest = step * math.ceil(_LEAST_SIDE / step)
    largest = max(step, min(shape.image_size, _USUAL_SIDE) // patch * patch)
    return [*range(smallest, largest, step), largest]


def _lineup_of_one(model: str, runs: Runs) -> Lineup:
    with located(f"--models {model}"):
        trained = runs.resolve.trained(model)
        sides = _accepted_sides(trained.architecture)
        run = runs.estimate(
            runs.common | {"model": model, "objective": "probe", "budget": "1 epochs", "image_size": sides[-1]}
        )
    family = run.config.family or trained.architecture.family
    return Lineup(family, trained.fingerprint, [Backbone(model, run.forward_flops, sides)])


def _limited_to_sides(lineup: Lineup, sides: list[int]) -> Lineup:
    backbones = [Backbone(each.model, each.flops_at(max(sides)), sorted(sides)) for each in lineup.backbones]
    return Lineup(lineup.family, lineup.identity, backbones)


def lineups_of(runs: Runs) -> list[Lineup]:
    """Return a lineup for each entry of `--models`: a family's default backbones, or the one backbone named."""
    lineups = {}
    for model in runs.question.models:
        if family := _DEFAULT_FAMILIES.get(model.lower()):
            lineups[family] = Lineup(family, f"pretrained {family}", DEFAULTS[family])
        elif is_trained(model):
            lineups[model] = _lineup_of_one(model, runs)
        else:
            raise InputError(
                f"--models {shown(model)} has no pretrained weights. With --pretrained, use "
                f"{listed([*DEFAULTS, 'timm:NAME.TAG', 'hf:REPO', 'a run of yours'])}."
            )
    families = [lineup.family for lineup in lineups.values()]
    for model, lineup in lineups.items():
        if families.count(lineup.family) > 1:
            lineup.family = model.lower()
    sides = runs.question.settings.get("image_size")
    return [_limited_to_sides(lineup, sides) if sides else lineup for lineup in lineups.values()]
