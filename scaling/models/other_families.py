"""The names and shapes of the families that the ViT paper does not have: ConvNeXt, Swin and MLP-Mixer.

A name is a series and a size, as in Swin-T. Upper-case sizes are the published ones, and the rest are for 28-64 px.
"""

import re
from typing import Any

from scaling.errors import InputError, listed

# Keyword arguments of `Architecture`.
Shape = dict[str, Any]

# The first stage's width, and the blocks in each stage.
_STAGES = {
    "ConvNeXt": {
        "nano": (24, (1, 1)),
        "micro": (48, (2, 3)),
        "mini": (48, (2, 2, 2)),
        "midi": (96, (3, 3, 6)),
        "T": (96, (3, 3, 9, 3)),
        "S": (96, (3, 3, 27, 3)),
        "B": (128, (3, 3, 27, 3)),
        "L": (192, (3, 3, 27, 3)),
    },
    "Swin": {
        "nano": (16, (1, 1)),
        "micro": (32, (2, 4)),
        "mini": (32, (2, 2, 4)),
        "midi": (96, (2, 2, 4)),
        "T": (96, (2, 2, 6, 2)),
        "S": (96, (2, 2, 18, 2)),
        "B": (128, (2, 2, 18, 2)),
        "L": (192, (2, 2, 18, 2)),
    },
}
# Width and depth.
_MIXERS = {
    "nano": (32, 3),
    "micro": (48, 4),
    "mini": (96, 5),
    "midi": (192, 8),
    "S": (512, 8),
    "B": (768, 12),
    "L": (1024, 24),
}
_SERIES = {"convnext": "ConvNeXt", "swin": "Swin", "mixer": "Mixer", "mlp-mixer": "Mixer"}
_NAME = re.compile(
    rf"(?P<series>{'|'.join(_SERIES)})-(?P<size>nano|micro|mini|midi|T|S|B|L)(?:[/_](?P<patch>[1-9]\d{{0,3}}))?", re.I
)
OTHER_FAMILY_NAMES = (
    *(f"{series}-{size}" for series, sizes in _STAGES.items() for size in sizes),
    *(f"Mixer-{size}/16" if size.isupper() else f"Mixer-{size}" for size in _MIXERS),
)


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def stride_for_grid(image_size: int, grid: int) -> int:
    """Return the patch size or stride that comes nearest to cutting an image into `grid` x `grid` cells."""
    return min(divisors(image_size), key=lambda stride: abs(image_size // stride - grid))


def check_stride(key: str, stride: int, name: str, image_size: int) -> None:
    if image_size % stride:
        proper_divisors = divisors(image_size)[1:-1] or [image_size]
        raise InputError(
            f"{key} {stride} of {name} does not divide image_size {image_size}. "
            f"Use {listed(proper_divisors)}, or set image_size to {round_up(image_size, stride)}."
        )


def _staged_shape(series: str, size: str, image_size: int, stride: int | None, overrides: Shape) -> Shape:
    """Return the shape of a ConvNeXt or a Swin. `stride` is that of its first layer."""
    name = f"{series}-{size}"
    key = "stem_stride" if series == "ConvNeXt" else "patch_size"
    width, blocks = _STAGES[series][size]
    halvings = len(blocks) - 1
    # The published sizes have a stride of 4. The small ones take the stride that ends in a grid of about 4 x 4.
    stride = stride or (4 if size.isupper() else stride_for_grid(image_size, 4 * 2**halvings))
    check_stride(key, stride, name, image_size)
    if image_size // stride < 2**halvings:
        raise InputError(
            f"{name} halves its grid {halvings} times, so at image_size {image_size} its {key} can be at most "
            f"{image_size // 2**halvings}. Lower it, or take a size with fewer stages."
        )
    width = overrides["width"] or width
    if overrides["depth"]:
        blocks = (overrides["depth"],) * len(blocks)
    shape = {"family": series.lower(), key: stride, "width": width, "stages": blocks}
    if series == "ConvNeXt":
        return shape
    head_width = 32 if size.isupper() else 16
    max_heads = max(1, width // head_width)
    default_heads = max(heads for heads in divisors(width) if heads <= max_heads)
    return shape | {"heads": overrides["heads"] or default_heads}


def _mixer(size: str, image_size: int, patch_size: int, overrides: Shape) -> tuple[str, Shape]:
    if size.isupper():
        patch_size = patch_size or 16
        name = f"Mixer-{size}/{patch_size}"
    else:
        patch_size = patch_size or stride_for_grid(image_size, 4 if size == "nano" else 8)
        name = f"Mixer-{size}"
    check_stride("patch_size", patch_size, name, image_size)
    width, depth = _MIXERS[size]
    width = overrides["width"] or width
    depth = overrides["depth"] or depth
    shape = {"family": "mixer", "patch_size": patch_size, "width": width, "depth": depth}
    return name, shape | {"mlp_size": overrides["mlp_size"] or 4 * width}


def is_other_family(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def other_family_shape(name: str, image_size: int, overrides: Shape) -> tuple[str, Shape] | None:
    """Return a model's canonical name and its shape under some `overrides`, if it is of these families."""
    if not (match := _NAME.fullmatch(name)):
        return None
    series = _SERIES[match["series"].lower()]
    size = match["size"].upper() if len(match["size"]) == 1 else match["size"].lower()
    stride = overrides["stem_stride" if series == "ConvNeXt" else "patch_size"] or int(match["patch"] or 0)
    if series != "Mixer":
        return f"{series}-{size}", _staged_shape(series, size, image_size, stride, overrides)
    return _mixer(size, image_size, stride, overrides) if size in _MIXERS else None
