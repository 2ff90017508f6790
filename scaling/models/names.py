"""From a model's name and shape settings to its architecture."""

import re
from pathlib import Path

from scaling.errors import InputError, listed, shown, suggestion
from scaling.families import find_family
from scaling.families.family import Family
from scaling.models.other_families import (
    OTHER_FAMILY_NAMES,
    Shape,
    check_stride,
    divisors,
    is_other_family,
    other_family_shape,
    round_up,
    stride_for_grid,
)
from scaling.study.config import RunConfig
from scaling.study.run import Architecture

# Width, depth, heads and MLP size. "b" is the paper's Figure 4 model: ViT-B with its hidden sizes halved.
_TRANSFORMERS = {
    "Ti": (192, 12, 3, 768),
    "S": (384, 12, 6, 1536),
    "b": (384, 12, 12, 1536),
    "B": (768, 12, 12, 3072),
    "L": (1024, 24, 16, 4096),
    "H": (1280, 32, 16, 5120),
}
# The blocks in each stage, by the number of layers.
_RESNETS = {"26": (2, 2, 2, 2), "50": (3, 4, 6, 3), "101": (3, 4, 23, 3), "152": (3, 8, 36, 3), "200": (3, 24, 36, 3)}

# The small models, for 28-64 px. A transformer is (width, depth, heads), and a ResNet (stem width, blocks by stage).
_SMALL_VITS = {"nano": (32, 2, 2), "micro": (48, 3, 3), "mini": (96, 4, 3), "midi": (192, 6, 6)}
_SMALL_RESNETS = {"nano": (8, (1, 1)), "micro": (16, (1, 1, 1)), "mini": (32, (2, 2, 2)), "midi": (64, (3, 3, 3))}
_SMALL_HYBRIDS = {
    "nano": ((8, (1,)), (32, 1, 2)),
    "micro": ((16, (1,)), (48, 2, 3)),
    "mini": ((32, (2,)), (96, 3, 3)),
    "midi": ((64, (3,)), (192, 4, 6)),
}
_SERIES = {"vit": "ViT", "bit": "BiT", "resnet": "BiT", "hybrid": "Hybrid"}

MODEL_NAMES = (
    *(f"{series}-{size}" for series in ("ViT", "BiT", "Hybrid") for size in _SMALL_VITS),
    "ViT-Ti/16",
    "ViT-S/32",
    "ViT-S/16",
    "ViT-b/32",
    "ViT-B/32",
    "ViT-B/16",
    "ViT-L/32",
    "ViT-L/16",
    "ViT-H/14",
    "ResNet50x1",
    "ResNet101x1",
    "ResNet152x1",
    "ResNet50x2",
    "ResNet152x2",
    "ResNet200x3",
    "R50x1+ViT-B/32",
    "R50x1+ViT-B/16",
    "R50x1+ViT-L/32",
    "R50x1+ViT-L/16",
    *OTHER_FAMILY_NAMES,
)

# The stem's channels in the paper's ResNets, before a name's factor such as x2.
_STEM_WIDTH = 64

_PATCH = r"(?:[/_](?P<patch>[1-9]\d{0,3}))?"
_RESNET = rf"(?:BiT-)?R(?:esNet)?-?(?P<layers>{'|'.join(_RESNETS)})(?:x(?P<factor>[1-9]))?"
_SMALL_NAME = re.compile(rf"(?P<series>{'|'.join(_SERIES)})-(?P<size>{'|'.join(_SMALL_VITS)}){_PATCH}", re.I)
_RESNET_NAME = re.compile(_RESNET, re.I)
# As in ViT-B/16, R50x1+ViT-B/16 or R+Ti/16. "-gap" is global average pooling in place of the class token.
_VIT_NAME = re.compile(
    rf"(?P<hybrid>(?:{_RESNET}|R)\+)?(?P<vit>ViT-)?(?P<size>Ti|S|B|L|H){_PATCH}(?P<gap>-gap(?:-norep)?)?", re.I
)


def _transformer(width: int, depth: int, heads: int, mlp_size: int = 0) -> Shape:
    return {"width": width, "depth": depth, "heads": heads, "mlp_size": mlp_size or 4 * width}


def _resnet(conv_width: int, conv_blocks: tuple[int, ...], *, small_stem: bool = False) -> Shape:
    return {"conv_width": conv_width, "conv_blocks": conv_blocks, "small_stem": small_stem}


def _small_model(match: re.Match[str], image_size: int, patch_size: int | None) -> tuple[str, Shape]:
    series = _SERIES[match["series"].lower()]
    size = match["size"].lower()
    name = f"{series}-{size}"
    if series == "BiT":
        return name, {"family": "resnet", **_resnet(*_SMALL_RESNETS[size], small_stem=True)}
    grid = 4 if size == "nano" else 8
    patch_size = patch_size or int(match["patch"] or 0) or stride_for_grid(image_size, grid)
    if series == "ViT":
        return name, {"family": "vit", "patch_size": patch_size, **_transformer(*_SMALL_VITS[size])}
    if patch_size < 2:
        raise InputError(f"{name} halves the image in its stem, so patch_size cannot be 1. Use 2 or more.")
    resnet, transformer = _SMALL_HYBRIDS[size]
    return name, {
        "family": "hybrid",
        "patch_size": patch_size,
        **_resnet(*resnet, small_stem=True),
        **_transformer(*transformer),
    }


def _paper_vit(match: re.Match[str], patch_size: int | None) -> tuple[str, Shape]:
    # Letter case does not matter, with one exception: exactly "ViT-b" is the half-size model.
    halved = (match["vit"], match["size"]) == ("ViT-", "b")
    size = "b" if halved else match["size"].capitalize()
    patch_size = patch_size or int(match["patch"] or (14 if size == "H" else 16))
    name = f"ViT-{size}/{patch_size}"
    shape = {"patch_size": patch_size, "pool": "avg" if match["gap"] else "token", **_transformer(*_TRANSFORMERS[size])}
    if not match["hybrid"]:
        return name, {"family": "vit", **shape}
    if patch_size not in (16, 32):
        raise InputError(f"a full-size hybrid has no patch_size {patch_size}. Use 16 or 32, or a Hybrid-* model.")
    if not match["layers"]:
        # The reference code's R+Ti/16 is the stem alone, followed by patches of 8 feature cells: a stride of 32.
        shape["patch_size"] = 2 * patch_size
        return f"R+{name}", {"family": "hybrid", **shape, **_resnet(_STEM_WIDTH, ())}
    blocks: tuple[int, ...] = _RESNETS[match["layers"]]
    if patch_size == 16:
        # As in the paper, the last stage's blocks move into the third, which leaves a stride of 16.
        blocks = (*blocks[:2], sum(blocks[2:]))
    factor = int(match["factor"] or 1)
    resnet = _resnet(_STEM_WIDTH * factor, blocks)
    return f"R{match['layers']}x{factor}+{name}", {"family": "hybrid", **shape, **resnet}


def _parse_name(name: str, image_size: int, patch_size: int | None) -> tuple[str, Shape]:
    if match := _SMALL_NAME.fullmatch(name):
        return _small_model(match, image_size, patch_size)
    if match := _RESNET_NAME.fullmatch(name):
        factor = int(match["factor"] or 1)
        shape = {"family": "resnet", **_resnet(_STEM_WIDTH * factor, _RESNETS[match["layers"]])}
        return f"ResNet{match['layers']}x{factor}", shape
    if (match := _VIT_NAME.fullmatch(name)) and (match["hybrid"] or match["vit"]):
        return _paper_vit(match, patch_size)
    # Imported here, so that a sweep of known names is checked before torch has loaded.
    import timm

    if timm.is_model(name.lower()):
        raise InputError(f"unknown model {shown(name)}. Did you mean {shown('timm:' + name.lower())}?")
    way_out = "Give a name from `scaling models`, timm:NAME with pretrained: false, or FILE.py:FUNCTION."
    raise InputError(f"unknown model {shown(name)}. {suggestion(name, MODEL_NAMES, otherwise=way_out)}")


def check_name(name: str) -> None:
    """Refuse a model name unless it is a known architecture or looks like a trained model or a user's code."""
    if not (":" in name or Path(name).expanduser().exists() or is_other_family(name.strip()) or find_family(name)):
        _parse_name(name.strip(), 224, None)


def _resized_resnet(shape: Shape, width: int | None, depth: int | None) -> Shape:
    stages = len(shape["conv_blocks"])
    if width and width % 8:
        raise InputError(f"a ResNet's width must be a multiple of 8, and {width} is not. Use {round_up(width, 8)}.")
    return shape | {
        "conv_width": width or shape["conv_width"],
        "conv_blocks": (depth,) * stages if depth else shape["conv_blocks"],
    }


def _stem_setting(name: str, shape: Shape, image_size: int, stride: int | None) -> Shape:
    """Return the `stem_stride` setting, if any. A full-size hybrid ignores it, and a small one caps it at a patch."""
    takes_stride = shape["family"] == "resnet" or shape.get("small_stem")
    if not (stride and takes_stride):
        return {}
    stride = min(stride, shape.get("patch_size", stride))
    default_stride = 2 if shape["small_stem"] else 4
    if stride == default_stride:
        # Left unset, so that stating the default does not change a run's id.
        return {}
    check_stride("stem_stride", stride, name, image_size)
    return {"stem_stride": stride}


def _check_transformer(name: str, shape: Shape, image_size: int) -> None:
    width = shape["width"]
    heads = shape["heads"]
    check_stride("patch_size", shape["patch_size"], name, image_size)
    if shape.get("positions") in ("sincos", "relative") and width % 4:
        raise InputError(
            f"{shape['positions']} positions need a width that is a multiple of 4. Use {round_up(width, 4)}."
        )
    if width % heads:
        raise InputError(
            f"width {width} does not split into the {heads} heads of {name}. "
            f"Use width {round_up(width, heads)}, or set heads to {listed(divisors(width)[:6])}."
        )


def family_architecture(family: Family, config: RunConfig, classes: int) -> Architecture:
    """Return the network of a family that is made of our own layers, for settings that its recipe has filled in."""
    assert family.layers and config.image_size
    shape = family.layers(config.model_dump())
    has_attention = "heads" in shape
    if has_attention:
        _check_transformer(family.name, shape, config.image_size)
    for key in ("patch_size", "stem_stride"):
        check_stride(key, shape.get(key, 1), family.name, config.image_size)
    return Architecture(
        family=family.name, image_size=config.image_size, classes=classes, pre_logits=config.pre_logits, **shape
    )


def resolve_model(
    name: str,
    *,
    image_size: int = 224,
    classes: int = 1000,
    pre_logits: bool = False,
    patch_size: int | None = None,
    width: int | None = None,
    depth: int | None = None,
    heads: int | None = None,
    mlp_size: int | None = None,
    pool: str | None = None,
    positions: str | None = None,
    stem_stride: int | None = None,
) -> tuple[str, Architecture]:
    """Return a model's canonical name and architecture. Settings for a part that it lacks are ignored.

    `width` and `depth` are the transformer's. In a ResNet they are the stem's channels and the blocks per stage.
    """
    sizes = {"width": width, "depth": depth, "heads": heads, "mlp_size": mlp_size}
    strides = {"patch_size": patch_size, "stem_stride": stem_stride}
    if name_and_shape := other_family_shape(name.strip(), image_size, sizes | strides):
        name, shape = name_and_shape
        if shape["family"] == "swin":
            _check_transformer(name, shape, image_size)
        return name, Architecture(image_size=image_size, classes=classes, **shape)
    name, shape = _parse_name(name.strip(), image_size, patch_size)
    shape |= _stem_setting(name, shape, image_size, stem_stride)
    if shape["family"] == "resnet":
        shape = _resized_resnet(shape, width, depth)
    else:
        overrides = sizes | {"pool": pool, "positions": positions}
        if width and not mlp_size:
            overrides["mlp_size"] = 4 * width
        shape |= {key: value for key, value in overrides.items() if value}
        _check_transformer(name, shape, image_size)
    return name, Architecture(image_size=image_size, classes=classes, pre_logits=pre_logits, **shape)
