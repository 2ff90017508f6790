"""The sizes that a search tries for each family, and the ways in which a model can look at an image."""

from collections.abc import Iterator
from typing import Any

Settings = dict[str, Any]


def _ladder(name: str, widths: tuple[int | None, ...], *published: str) -> list[Settings]:
    """The named sizes are far apart, so a wider form of each goes between them, and a narrower one below."""
    sizes = ("nano", "nano", "nano", "micro", "micro", "mini", "mini", "midi")
    own = (widths[0], None, widths[1], None, widths[2], None, widths[3], None)
    small = [
        {"model": f"{name}-{size}"} | ({"width": width} if width else {})
        for size, width in dict.fromkeys(zip(sizes, own, strict=True))
    ]
    return small + [{"model": model} for model in published]


_HYBRIDS = _ladder("Hybrid", (20, 48, 72, 144), "R26x1+ViT-S", "R50x1+ViT-B", "R50x1+ViT-L")
# A hybrid's `width` is its transformer's, so that ladder alone would never widen the ResNet by itself.
_MOSTLY_CONVOLUTIONAL = {"model": "Hybrid-micro", "width": 24, "depth": 1}
# From the smallest up.
LADDERS = {
    "vit": _ladder("ViT", (20, 48, 72, 144), "ViT-S", "ViT-B", "ViT-L", "ViT-H"),
    "resnet": _ladder("BiT", (None, 16, 24, 48), "R26x1", "R50x1", "R101x1", "R50x2", "R152x2", "R200x3"),
    "hybrid": [*_HYBRIDS[:2], _MOSTLY_CONVOLUTIONAL, *_HYBRIDS[2:]],
    "convnext": _ladder("ConvNeXt", (16, 40, 64, 72), "ConvNeXt-T", "ConvNeXt-S", "ConvNeXt-B", "ConvNeXt-L"),
    "swin": _ladder("Swin", (None, 32, 48, 64), "Swin-T", "Swin-S", "Swin-B", "Swin-L"),
    "mixer": _ladder("Mixer", (20, 48, 72, 144), "Mixer-S", "Mixer-B", "Mixer-L"),
}
_SIDES = (384, 224, 128, 64, 32, 24, 16)
_PRETRAINED_SIDES = (64, 96, 128, 160, 224, 384)
# The ways to use a pretrained model, from the cheapest up: a linear probe, and fine-tuning.
TUNINGS: tuple[Settings, ...] = ({"freeze": "body"}, {"layer_decay": 0.75}, {"layer_decay": 1.0})
# The most cells a side, where cost grows with their square and where it does not.
_MOST_TOKENS, _MOST_CELLS = 16, 56


def resolutions(native: int) -> list[int]:
    """Return the data's own resolution and some lower ones, from the lowest up."""
    return [*sorted(side for side in _SIDES if side <= 0.76 * native), native]


def pretrained_resolutions(native: int, patch_size: int | None) -> list[int]:
    """Return the resolution that a model learnt at and some lower ones, in whole patches, from the lowest up."""
    patch = patch_size or 1
    return [*sorted({round(side / patch) * patch for side in _PRETRAINED_SIDES if side <= 0.76 * native}), native]


def coarseness(family: str, image_size: int) -> Iterator[Settings]:
    """Yield a family's patch sizes or strides at one resolution, from the cheapest up."""
    most = _MOST_CELLS if family in ("resnet", "convnext", "swin") else _MOST_TOKENS
    steps = [step for step in (32, 16, 8, 4, 2) if image_size % step == 0]
    if image_size % 8:
        steps = sorted({*steps, *(step for step in (14, 10, 7, 6, 5, 3) if image_size % step == 0)}, reverse=True)
    for step in (step for step in steps if 2 <= image_size // step <= most):
        if family != "hybrid":
            yield {"stem_stride" if family in ("resnet", "convnext") else "patch_size": step}
            continue
        for stride in (step, *[finer for finer in steps if finer < step][:1]):
            yield {"patch_size": step, "stem_stride": stride}
