"""The pretrained backbones that are compared, and the choice of backbone and resolution for some FLOPs per image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scaling.asking.runs import Runs
from scaling.errors import InputError, listed, located, shown
from scaling.families import ANY_CNN
from scaling.models.trained import has_one_size, is_trained
from scaling.stats.caution import Caution

# FLOPs for one image. From the fourth to the eighth, they take ConvNeXt-T and ViT-S from 96 px to 224.
COSTS = (0.3e9, 0.7e9, 1.2e9, 1.7e9, 3e9, 4.7e9, 6.8e9, 9.3e9, 36e9, 1e12)
# Past this cost, more FLOPs buy a larger backbone and not a higher resolution.
LAST_FINER_COST = 9.3e9
# Above this resolution, a backbone gains little for its cost unless it is fine-tuned there.
_USUAL_SIDE = 224
_LEAST_SIDE = 64
_SIMILAR_COST_RATIO = 1.4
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


# The preferred backbones come last. Each kind's last two match the other kind's in cost and in pre-training data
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
_KINDS = {"vit": "vit", **dict.fromkeys(["cnn", "resnet", "convnext"], ANY_CNN)}


class Choice(NamedTuple):
    model: str
    side: int
    flops: float


@dataclass
class Lineup:
    """The `backbones` of one family, with the preferred one last. `identity` changes when they do."""

    family: str
    identity: str
    backbones: Sequence[Backbone]
    left_out: dict[str, str] = field(default_factory=dict)

    def at(self, cost: float) -> Choice | None:
        """Return the preferred backbone within `cost`, at the highest resolution that fits, or else the cheapest."""
        usable = [backbone for backbone in self.backbones if backbone.model not in self.left_out]
        choices = [Choice(each.model, side, each.flops_at(side)) for each in usable for side in each.sides]
        affordable = [choice for choice in choices if choice.flops <= 1.03 * cost]
        return affordable[-1] if affordable else min(choices, key=lambda choice: choice.flops, default=None)

    def fetch(self, model: str, runs: Runs) -> bool:
        """Download a backbone unless it is cached, and tell whether it is available."""
        try:
            runs.resolve.trained(model)
        except InputError as error:
            self.left_out[model] = str(error).removeprefix(f"{model}: ")
        return model not in self.left_out

    @property
    def cautions(self) -> list[Caution]:
        return [Caution("no backbone", {"model": model, "cause": cause}) for model, cause in self.left_out.items()]


def choices_at(lineups: Sequence[Lineup], cost: float) -> dict[str, Choice]:
    """Return each family's backbone. If some of one family's are unavailable, the others keep to a similar cost."""
    fallback_flops = [choice.flops for each in lineups if each.left_out and (choice := each.at(cost))]
    limit = min([cost, *(_SIMILAR_COST_RATIO * flops for flops in fallback_flops)])
    return {each.family: choice for each in lineups if (choice := each.at(limit))}


def fetched_choices(lineups: Sequence[Lineup], cost: float, runs: Runs) -> dict[str, Choice]:
    """Return `choices_at`, after downloading the weights and leaving out the backbones that are unavailable."""
    while choices := choices_at(lineups, cost):
        if all(each.fetch(choices[each.family].model, runs) for each in lineups if each.family in choices):
            return choices
    raise InputError(f"no backbone can be had. {lineups[0].cautions[0]}")


def _named(model: str, runs: Runs) -> Lineup:
    with located(f"--models {model}"):
        trained = runs.resolve.trained(model)
        shape = trained.architecture
        sides: Sequence[int] = [shape.image_size]
        if shape.image_size > _LEAST_SIDE and not has_one_size(shape):
            patch = shape.patch_size or 1
            step = patch * max(1, round(_SIDE_STEP / patch))
            largest = max(step, min(shape.image_size, _USUAL_SIDE) // patch * patch)
            sides = [*range(step * math.ceil(_LEAST_SIDE / step), largest, step), largest]
        run = runs.estimate(
            runs.common | {"model": model, "objective": "probe", "budget": "1 epochs", "image_size": sides[-1]}
        )
    family = run.config.family or shape.family
    return Lineup(family, trained.fingerprint, [Backbone(model, run.forward_flops, sides)])


def _limited_to_sides(lineup: Lineup, sides: list[int]) -> Lineup:
    backbones = [Backbone(each.model, each.flops_at(max(sides)), sorted(sides)) for each in lineup.backbones]
    return Lineup(lineup.family, lineup.identity, backbones)


def lineups_of(runs: Runs) -> list[Lineup]:
    """Return a lineup for each entry of `--models`: a kind's default backbones, or the one backbone named."""
    lineups = {}
    for model in runs.question.models:
        if kind := _KINDS.get(model.lower()):
            lineups[kind] = Lineup(kind, f"pretrained {kind}", DEFAULTS[kind])
        elif is_trained(model):
            lineups[model] = _named(model, runs)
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
