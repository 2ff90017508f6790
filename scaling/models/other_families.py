"""The names and shapes of ConvNeXt, Swin and MLP-Mixer."""

import re
from typing import Any

from scaling.errors import InputError, listed

Shape = dict[str, Any]

# The first stage's width, and the blocks in each stage. The lower-case sizes are for 28-64 px.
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
_LADDERS = {"convnext": "ConvNeXt", "swin": "Swin", "mixer": "Mixer", "mlp-mixer": "Mixer"}
_NAME = re.compile(
    rf"(?P<ladder>{'|'.join(_LADDERS)})-(?P<size>nano|micro|mini|midi|T|S|B|L)(?:[/_](?P<patch>[1-9]\d{{0,3}}))?", re.I
)
LATER_NAMES = (
    *(f"{ladder}-{size}" for ladder, sizes in _STAGES.items() for size in sizes),
    *(f"Mixer-{size}/16" if size.isupper() else f"Mixer-{size}" for size in _MIXERS),
)


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def step_for_grid(image_size: int, grid: int) -> int:
    """Return the patch size or stride that comes nearest to cutting an image into `grid` x `grid` cells."""
    return min(divisors(image_size), key=lambda step: abs(image_size // step - grid))


def check_step(key: str, step: int, name: str, image_size: int) -> None:
    if image_size % step:
        fitting = divisors(image_size)[1:-1] or [image_size]
        raise InputError(
            f"{key} {step} of {name} does not divide image_size {image_size}. "
            f"Use {listed(fitting)}, or set image_size to {image_size + -image_size % step}."
        )


def _staged_shape(ladder: str, size: str, image_size: int, step: int | None, overrides: Shape) -> Shape:
    """Return the shape of a ConvNeXt or a Swin. `step` is the stride of its first layer."""
    name = f"{ladder}-{size}"
    key = "stem_stride" if ladder == "ConvNeXt" else "patch_size"
    width, blocks = _STAGES[ladder][size]
    halvings = len(blocks) - 1
    # The published sizes have a stride of 4. The small ones take the stride that ends in a grid of about 4 x 4.
    step = step or (4 if size.isupper() else step_for_grid(image_size, 4 * 2**halvings))
    check_step(key, step, name, image_size)
    if image_size // step < 2**halvings:
        raise InputError(
            f"{name} halves its grid {halvings} times, so at image_size {image_size} its {key} can be at most "
            f"{image_size // 2**halvings}. Lower it, or take a size with fewer stages."
        )
    width = overrides["width"] or width
    if overrides["depth"]:
        blocks = (overrides["depth"],) * len(blocks)
    shape = {"family": ladder.lower(), key: step, "width": width, "stages": blocks}
    if ladder == "ConvNeXt":
        return shape
    head_width = 32 if size.isupper() else 16
    most_heads = max(1, width // head_width)
    return shape | {"heads": overrides["heads"] or max(heads for heads in divisors(width) if heads <= most_heads)}


def is_later(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def later_shape(name: str, image_size: int, overrides: Shape) -> tuple[str, Shape] | None:
    """Return a model's canonical name and its shape under some `overrides`, if it is of these families."""
    if not (match := _NAME.fullmatch(name)):
        return None
    ladder = _LADDERS[match["ladder"].lower()]
    size = match["size"].upper() if len(match["size"]) == 1 else match["size"].lower()
    step = overrides["stem_stride" if ladder == "ConvNeXt" else "patch_size"] or int(match["patch"] or 0)
    if ladder != "Mixer":
        return f"{ladder}-{size}", _staged_shape(ladder, size, image_size, step, overrides)
    if size not in _MIXERS:
        return None
    if size.isupper():
        step = step or 16
        name = f"Mixer-{size}/{step}"
    else:
        step = step or step_for_grid(image_size, 4 if size == "nano" else 8)
        name = f"Mixer-{size}"
    check_step("patch_size", step, name, image_size)
    width, depth = _MIXERS[size]
    width = overrides["width"] or width
    depth = overrides["depth"] or depth
    shape = {"family": "mixer", "patch_size": step, "width": width, "depth": depth}
    return name, shape | {"mlp_size": overrides["mlp_size"] or 4 * width}
