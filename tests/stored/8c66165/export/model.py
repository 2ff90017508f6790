"""`predict` labels image files, and `load` returns the network."""

from __future__ import annotations
import importlib
import json
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
import numpy as np
import importlib.util
import io
import warnings
from functools import cache
from PIL import Image, ImageOps
from typing import Any
from PIL import Image
import torch
import torch.nn.functional as F
from torchvision.transforms.v2.functional import center_crop
from torch import nn
from timm.layers import build_sincos2d_pos_embed
from timm.models.vision_transformer import VisionTransformer
import inspect
import math
from collections import OrderedDict
from functools import partial
import timm
from timm.layers import GroupNormAct, HybridEmbed, PatchEmbed, StdConv2d, StdConv2dSame, lecun_normal_
from timm.models.convnext import ConvNeXt
from timm.models.mlp_mixer import MlpMixer
from timm.models.resnetv2 import ResNetV2
from timm.models.swin_transformer import SwinTransformer
from collections.abc import Callable
from functools import cache, partial
from timm.layers import StdConv2d
from timm.models.resnetv2 import DownsampleConv, PreActBottleneck
from timm.models.vision_transformer import Block, VisionTransformer


# What files get unless their values call for another.
USUAL_RANGES = {"int": (0.0, 65535.0), "float": (0.0, 255.0)}


def value_range(low: float, high: float, floats: bool) -> tuple[float, float]:
    """Return the values that are to be black and white, given those that a data set spans."""
    if not floats and low >= 0 and high < 2**16:
        # A camera of 10, 12 or 14 bits is saved in 16.
        return 0.0, next((2.0**bits - 1 for bits in (8, 10, 12, 14) if high < 2**bits), 65535.0)
    if low >= 0 and (0.5 < high <= 1 or 64 < high <= 255):
        return 0.0, 1.0 if high <= 1 else 255.0
    return (low, high) if high > low else (0.0, max(1.0, high))


def span_of(values: np.ndarray) -> tuple[float, float]:
    """Return the values that an image spans, but for a few hot or dead pixels."""
    values = values.ravel()[:: max(1, values.size // 50_000) | 1]
    # Maps mark the places without data with a huge number.
    values = values[np.abs(values.astype(np.float64)) < 1e30]
    low, high = np.quantile(values, (0.001, 0.999), method="nearest") if len(values) else (0, 0)
    return float(low), float(high)


def to_bytes(values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    scaled = (np.nan_to_num(values.astype(np.float64)).clip(*span) - span[0]) * (255 / (span[1] - span[0]))
    return scaled.round().astype(np.uint8)


MAX_PIXELS = 80_000_000
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"
MAX_FILE_BYTES = 250_000_000
_HEIC = (".heic", ".heif", ".hif")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", *_HEIC)
# Pillow knows more formats, but some of them run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION = 0x0112
_JPEG_QUALITY = 92

# Of a deep image: "int" or "float", and its lowest and highest values.
Span = tuple[str, float, float]


class BadImage(Exception):
    """A file that gives no picture. The message is the cause."""


def is_hidden(name: str) -> bool:
    """Tell the files and folders that systems leave behind, such as `._a.jpg`, `.DS_Store` and `__MACOSX`."""
    return name.startswith((".", "__MACOSX", "@eaDir", "$RECYCLE"))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_hidden(name)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255, which turns almost everything white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@cache
def reads_heic() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


def _open(content: bytes) -> Image.Image:
    if content[4:8] != b"ftyp" or content[8:12] not in _HEIC_BRANDS or b"avif" in content[8:32]:
        return Image.open(io.BytesIO(content), formats=("PNG",) if content[:4] == b"\x89PNG" else _FORMATS)
    if not reads_heic():
        raise BadImage("HEIC needs an optional library: pip install pillow-heif")
    from pillow_heif import register_heif_opener

    register_heif_opener()
    try:
        return Image.open(io.BytesIO(content), formats=["HEIF"])
    except Image.UnidentifiedImageError:
        raise BadImage("it is a damaged HEIC image") from None


def _deep_kind(image: Image.Image) -> str | None:
    return "float" if image.mode == "F" else "int" if image.mode.startswith("I") else None


def with_8_bits(content: bytes, ranges: dict[str, tuple[float, float]]) -> bytes:
    """Return a file of deep integers or of floats as one of bytes, given the `ranges` of those kinds."""
    image = _open(content)
    if (span := ranges.get(_deep_kind(image) or "")) is None:
        return content
    Image.fromarray(to_bytes(np.asarray(ImageOps.exif_transpose(image)), span)).save(written := io.BytesIO(), "PPM")
    return written.getvalue()


def decode(content: bytes, shrink: float = 1.0) -> Image.Image:
    """Return the picture. A JPEG may come out up to `shrink` times smaller, which is much faster."""
    return _upright(_open(content), shrink)


def _upright(image: Image.Image, shrink: float = 1.0) -> Image.Image:
    if shrink >= 2:
        image.draft("RGB", (max(1, round(image.width / shrink)), max(1, round(image.height / shrink))))
    image.load()
    if image.getexif().get(_ORIENTATION, 1) != 1:
        ImageOps.exif_transpose(image, in_place=True)
    return as_rgb(image)


def examine(content: bytes) -> tuple[tuple[int, int], Span | None]:
    """Decode a file to its end. Return its upright width and height, and if it is deep the span of its values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _open(content)
            if image.width * image.height > MAX_PIXELS:
                raise BadImage(_TOO_LARGE)
            if image.format in ("JPEG", "MPO"):
                size = image.size[::-1] if image.getexif().get(_ORIENTATION) in (5, 6, 7, 8) else image.size
                _upright(image, shrink=8)
                return size, None
            if image.format == "PNG" and image.mode in ("RGB", "L"):
                image.load()
                # Only metadata, of which some follows the pixels, could turn it.
                if image.info.keys() <= {"dpi", "gamma", "srgb", "Software"}:
                    return image.size, None
            kind = _deep_kind(image)
            return _upright(image).size, (kind, *span_of(np.asarray(image))) if kind else None
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        raise BadImage(f"it is not a {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} image") from None
    except BadImage:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise BadImage(str(error) or type(error).__name__) from None


def is_plain_jpeg(content: bytes) -> bool:
    """Tell whether a file is an upright RGB or grey JPEG, which any decoder reads alike."""
    image = _open(content)
    return image.format == "JPEG" and image.mode in ("RGB", "L") and image.getexif().get(_ORIENTATION, 1) == 1


def decode_for(content: bytes, full_size: np.ndarray, box: np.ndarray, size: int) -> tuple[Image.Image, np.ndarray]:
    """Decode an image no larger than its part `box` needs to fill `size`, and return it with that box on it."""
    image = decode(content, shrink=min(box[2] - box[0], box[3] - box[1]) / size)
    return image, np.minimum(box * np.tile(image.size / full_size, 2), np.tile(image.size, 2))


def framed(content: bytes, full_size: np.ndarray, box: np.ndarray, size: int, bicubic: bool) -> np.ndarray:
    """Return uint8 [size, size, 3]: the part `box` of an image whose upright width and height are known."""
    image, region = decode_for(content, full_size, box, size)
    method = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    return np.asarray(image.resize((size, size), method, tuple(region)))


def as_jpeg(image: Image.Image) -> tuple[bytes, tuple[int, int]]:
    written = io.BytesIO()
    image.save(written, "JPEG", quality=_JPEG_QUALITY)
    return written.getvalue(), image.size


def shrunk(content: bytes, width: int, height: int, short_side: int) -> tuple[bytes, tuple[int, int]]:
    """Return a JPEG whose short side is at most `short_side`. One that already is so stays byte for byte."""
    shrink = max(1, min(width, height) / short_side)
    if shrink == 1 and is_plain_jpeg(content):
        return content, (width, height)
    size = round(width / shrink), round(height / shrink)
    return as_jpeg(decode(content, shrink).resize(size, Image.Resampling.BILINEAR))


def central_sides(widths: np.ndarray, heights: np.ndarray, keep: float, squash: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the sides of a square that is `keep` of the short side across, or with `squash` of each side."""
    side = np.minimum(widths, heights) * keep
    return (widths * keep, heights * keep) if squash else (side, side)


def placed(
    widths: np.ndarray,
    heights: np.ndarray,
    width: np.ndarray,
    height: np.ndarray,
    across: np.ndarray | float = 0.5,
    down: np.ndarray | float = 0.5,
) -> np.ndarray:
    """Return [images, 4] boxes of some sides, by default in the centre: left, top, right, bottom."""
    left, top = (widths - width) * across, (heights - height) * down
    return np.stack([left, top, np.minimum(left + width, widths), np.minimum(top + height, heights)], axis=1)


def central_box(width: int, height: int, keep: float, squash: bool) -> np.ndarray:
    widths, heights = np.array([width]), np.array([height])
    return placed(widths, heights, *central_sides(widths, heights, keep, squash))[0]


def scaled_size(width: int, height: int, size: int, keep: float, squash: bool) -> tuple[int, int]:
    """Return the width and the height at which an image's central box is `size` across."""
    left, top, right, bottom = central_box(width, height, keep, squash)
    return round(size * width / (right - left)), round(size * height / (bottom - top))


def as_stored(content: bytes, steps: dict[str, Any]) -> np.ndarray:
    """Return uint8 [side, side, 3]: at the `stored_size` of a model that learnt from raw pixels, else at its `size`."""
    size, _ = examine(content)
    content = with_8_bits(content, steps["ranges"]) if steps["ranges"] else content
    if steps["packed_side"]:
        content, size = shrunk(content, *size, steps["packed_side"])
    if steps["stored_size"]:
        return framed(content, np.array(size), central_box(*size, 1.0, False), steps["stored_size"], False)
    box = central_box(*size, steps["keep"], steps["squash"])
    return framed(content, np.array(size), box, steps["size"], steps["bicubic"])


def as_input(content: bytes, steps: dict[str, Any]) -> np.ndarray:
    """Return uint8 [size, size, 3]. Where raw pixels are resized, Pillow may round to the next value from torch's."""
    pixels, size = as_stored(content, steps), steps["size"]
    if not steps["stored_size"]:
        return pixels
    whole = scaled_size(len(pixels), len(pixels), size, steps["keep"], steps["squash"])
    method = Image.Resampling.BICUBIC if steps["bicubic"] else Image.Resampling.BILINEAR
    channels = [Image.fromarray(pixels[..., at].astype(np.float32)).resize(whole, method) for at in range(3)]
    edge = round((whole[0] - size) / 2)
    return (
        np.dstack(list(map(np.asarray, channels)))[edge : edge + size, edge : edge + size]
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )


def central_part(images: torch.Tensor, size: int, keep: float, squash: bool, bicubic: bool) -> torch.Tensor:
    """Turn uint8 [images, channels, height, width] into uint8 [images, channels, size, size]."""
    height, width = images.shape[2:]
    if keep == 1 and height == width == size:
        return images
    whole = scaled_size(width, height, size, keep, squash)[::-1]
    resized = F.interpolate(images.float(), whole, mode="bicubic" if bicubic else "bilinear", antialias=True)
    return center_crop(resized, [size]).round().clamp(0, 255).byte()


def normalise(pixels: torch.Tensor) -> torch.Tensor:
    """Map uint8 pixels to [-1, 1]."""
    return pixels.to(torch.float32, memory_format=torch.contiguous_format).mul_(2 / 255).sub_(1)


@torch.no_grad()
def logits_of(network: nn.Module, pixels: list[np.ndarray], config: dict[str, Any]) -> torch.Tensor:
    """Return [images, classes] for what `as_stored` made of some files."""
    steps, device = config["preprocessing"], next(network.parameters()).device
    images = torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2)
    if steps["stored_size"]:
        images = central_part(images, steps["size"], steps["keep"], steps["squash"], steps["bicubic"])
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch.autocast(device.type, torch.bfloat16, enabled=config["precision"] == "bf16"),
    ):
        return network(normalise(images)).float()


def probabilities_of(logits: torch.Tensor, config: dict[str, Any]) -> torch.Tensor:
    return logits.sigmoid() if config["loss"] == "sigmoid" else logits.softmax(dim=1)


def labels_of(logits: torch.Tensor, config: dict[str, Any], top: int | None = None) -> list[dict[str, Any]]:
    """Return each image's likeliest `label` and its `probability`.

    `labels` maps the `top` classes to theirs, or for data with several labels to an image, those that it has.
    """
    # By their logits, as in evaluation, since probabilities can round to equal ones.
    order = logits.sort(dim=1, descending=True, stable=True).indices[:, :top]
    probabilities, names, found = probabilities_of(logits, config).gather(1, order), config["label_names"], []
    for classes, own in zip(order.cpu().numpy(), probabilities.cpu().numpy(), strict=True):
        entry = {"label": names[classes[0]], "probability": float(own[0])}
        if top or config["several_labels"]:
            # A softmax learns to share 1 among an image's labels, so the best one's share stands for certainty.
            least = 0 if top else min(own[0], 0.5) if config["loss"] == "sigmoid" else own[0] / 2
            entry["labels"] = {names[classes[at]]: float(own[at]) for at in np.flatnonzero(own >= least)}
        found.append(entry)
    return found


class GridPositions(nn.Module):
    """The paper's 2-D embedding: half of the width is learned for each row, and half for each column."""

    def __init__(self, grid: int, width: int, prefix_tokens: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(0.02 * torch.randn(grid, 1, width // 2))
        self.columns = nn.Parameter(0.02 * torch.randn(1, grid, width - width // 2))
        self.prefix_tokens = prefix_tokens

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        grid = len(self.rows)
        table = torch.cat([self.rows.expand(-1, grid, -1), self.columns.expand(grid, -1, -1)], dim=2)
        return tokens + F.pad(table.flatten(0, 1), (0, 0, self.prefix_tokens, 0))


def replace_positions(vit: VisionTransformer, kind: str) -> None:
    """Swap a ViT's learned 1-D embedding for `none`, `sincos` or `learned_2d`."""
    assert vit.pos_embed is not None
    fixed, prefix, grid = torch.zeros_like(vit.pos_embed), vit.num_prefix_tokens, vit.patch_embed.grid_size[0]
    if kind == "sincos":
        fixed[0, prefix:] = build_sincos2d_pos_embed([grid, grid], vit.embed_dim, device=fixed.device)
    del vit.pos_embed
    vit.register_buffer("pos_embed", fixed, persistent=False)
    if kind == "learned_2d":
        vit.pos_drop = nn.Sequential(GridPositions(grid, vit.embed_dim, prefix), vit.pos_drop)  # type: ignore[assignment]


def resize_grid(grid: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Resize [rows, columns, width] bilinearly with the corners aligned, as the paper does and timm does not."""
    resized = F.interpolate(grid.permute(2, 0, 1)[None], (rows, columns), mode="bilinear", align_corners=True)
    return resized[0].permute(1, 2, 0).contiguous()


def resize_positions(table: torch.Tensor, tokens: int, prefix_tokens: int) -> torch.Tensor:
    """Resize [1, positions, width] to `tokens` positions, leaving the class token's as it is."""
    old, new = (round((count - prefix_tokens) ** 0.5) for count in (table.shape[1], tokens))
    grid = resize_grid(table[0, prefix_tokens:].reshape(old, old, -1), new, new)
    return torch.cat([table[:, :prefix_tokens], grid.flatten(0, 1)[None]], dim=1)


class TransformersClassifier(nn.Module):
    def __init__(self, config: str, classes: int) -> None:
        import transformers

        super().__init__()
        own = transformers.AutoConfig.for_model(**json.loads(config), num_labels=classes)
        self.model: Any = transformers.AutoModelForImageClassification.from_config(own, dtype=torch.float32)
        takes = inspect.signature(self.model.forward).parameters
        self._options = {name: True for name in ["interpolate_pos_encoding"] if name in takes}

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=images, **self._options).logits


def _group_norm(channels: int, **options: Any) -> GroupNormAct:
    """Return BiT's norm: 32 groups, or in a narrow layer as many as leave each group two channels."""
    return GroupNormAct(channels, math.gcd(32, channels // 2), **options)


def _resnet(shape: Architecture, *, preact: bool, stochastic_depth: float) -> ResNetV2:
    conv: Any = partial(StdConv2d if preact or shape.small_stem else StdConv2dSame, eps=1e-8)
    network = ResNetV2(
        layers=list(shape.conv_blocks),
        channels=tuple(4 * shape.conv_width * 2**stage for stage in range(len(shape.conv_blocks))),
        stem_chs=shape.conv_width,
        stem_type="fixed" if preact else "same",
        num_classes=0,
        preact=preact,
        conv_layer=conv,
        norm_layer=_group_norm,
        drop_path_rate=stochastic_depth,
    )
    if shape.small_stem or shape.stem_stride:
        # The stock stem shrinks the image fourfold, which leaves almost nothing of 32 px.
        stride = shape.stem_stride
        # At a stride of its own, each cell sees its patch and one pixel around it.
        stem = conv(3, shape.conv_width, stride + 2 if stride else 3, stride=stride or 2, padding=1)
        nn.init.kaiming_normal_(stem.weight, mode="fan_out", nonlinearity="relu")
        network.stem.conv, network.stem.pool = stem, nn.Identity()
        if preact:
            network.stem.pad = nn.Identity()
    return network


def _hybrid_embedding(shape: Architecture, stochastic_depth: float, **options: Any) -> HybridEmbed:
    resnet = _resnet(shape, preact=False, stochastic_depth=stochastic_depth)
    # Only its layers: the ViT would call a whole ResNetV2's init_weights, which zeroes standardised kernels.
    trunk = nn.Sequential(OrderedDict(stem=resnet.stem, stages=resnet.stages))
    stride = (shape.stem_stride or (2 if shape.small_stem else 4)) * 2 ** max(0, len(shape.conv_blocks) - 1)
    patch_size = options.pop("patch_size")
    if not shape.small_stem:
        return HybridEmbed(trunk, patch_size=patch_size // stride, **options)
    # No trunk has a stride of 7, so a small hybrid averages its feature map down to the token grid.
    cells, grid = math.ceil(shape.image_size / stride), shape.image_size // patch_size
    trunk.add_module("pool", nn.AvgPool2d(kernel_size=cells - (grid - 1) * (cells // grid), stride=cells // grid))
    return HybridEmbed(trunk, patch_size=1, **options)


def _classifier(features: int, shape: Architecture, bias: float) -> nn.Module:
    """Return the paper's head: an optional dense layer with a tanh, then a zero-initialised linear one."""
    linear = nn.Linear(features, shape.classes)
    nn.init.zeros_(linear.weight)
    nn.init.constant_(linear.bias, bias)
    if not shape.pre_logits:
        return linear
    dense = nn.Linear(features, features)
    lecun_normal_(dense.weight)
    nn.init.zeros_(dense.bias)
    return nn.Sequential(OrderedDict(pre_logits=dense, tanh=nn.Tanh(), fc=linear))


def classifier_of(network: Any) -> nn.Module:
    """Return the last layer, whose input is the features that a probe reads."""
    if name := getattr(network, "classifier_name", None):
        return network.get_submodule(name)
    head = network.get_classifier() if hasattr(network, "get_classifier") else network
    parts = head if isinstance(head, tuple | list) else [head]
    layers = [layer for layer in parts[0].modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not layers:
        raise ValueError("the network ends in no Linear or Conv2d layer. Give it one, or a get_classifier() method")
    return layers[-1]


def head_name(network: nn.Module) -> str:
    """Return the name of what a new task replaces: the last layer, with any pre-logits layer of ours before it."""
    last = classifier_of(network)
    name = next(name for name, module in network.named_modules() if module is last)
    parent = name.rpartition(".")[0]
    return parent if isinstance(getattr(network.get_submodule(parent), "tanh", None), nn.Tanh) and parent else name


def _with_zero_head(network: nn.Module, head_bias: float) -> nn.Module:
    for name, weight in classifier_of(network).named_parameters():
        nn.init.constant_(weight, head_bias if name == "bias" else 0)
    return network


def _convnext(shape: Architecture, **options: Any) -> nn.Module:
    # timm's always has four stages, and treats a stride of 2 apart.
    count, stride = len(shape.stages), shape.stem_stride or 4
    network: Any = ConvNeXt(
        depths=(*shape.stages, 1, 1)[:4],
        dims=tuple(shape.width * 2 ** min(stage, count - 1) for stage in range(4)),
        # The published 1e-6 would keep the blocks of a short run switched off.
        ls_init_value=1e-6 if count == 4 else 1.0,
        **options,
    )
    network.stages, network.stem[0] = network.stages[:count], nn.Conv2d(3, shape.width, stride, stride)
    nn.init.trunc_normal_(network.stem[0].weight, std=0.02)
    nn.init.zeros_(network.stem[0].bias)
    return network


def _later_family(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    options: dict[str, Any] = {"num_classes": shape.classes, "drop_rate": dropout, "drop_path_rate": stochastic_depth}
    if shape.family == "convnext":
        return _with_zero_head(_convnext(shape, **options), head_bias)
    options |= {"img_size": shape.image_size, "patch_size": shape.patch_size, "embed_dim": shape.width}
    if shape.family == "mixer":
        ratios = (0.5, (shape.mlp_size + 0.5) / shape.width)
        return _with_zero_head(MlpMixer(num_blocks=shape.depth, mlp_ratio=ratios, **options), head_bias)
    grid, heads = shape.image_size // options["patch_size"], [shape.heads * 2**at for at in range(len(shape.stages))]
    window = 7 if grid % 7 == 0 else 4 if len(shape.stages) < 4 else 8
    swin = SwinTransformer(depths=shape.stages, num_heads=tuple(heads), window_size=window, **options)
    return _with_zero_head(swin, head_bias)


def _by_shape(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    if shape.family == "resnet":
        resnet = _resnet(shape, preact=True, stochastic_depth=stochastic_depth)
        resnet.num_classes = shape.classes
        resnet.head.drop = nn.Dropout(dropout)
        resnet.head.fc = nn.Sequential(nn.Flatten(), _classifier(resnet.num_features, shape, head_bias))
        return resnet
    assert shape.patch_size is not None
    vit: Any = VisionTransformer(
        img_size=shape.image_size,
        patch_size=shape.patch_size,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        # timm truncates width * ratio, which can fall one short in floating point.
        mlp_ratio=(shape.mlp_size + 0.5) / shape.width,
        global_pool=shape.pool,
        class_token=shape.pool == "token",
        fc_norm=False,
        norm_layer=partial(nn.LayerNorm, eps=shape.norm_eps),
        pos_drop_rate=dropout,
        proj_drop_rate=dropout,
        drop_path_rate=stochastic_depth,
        weight_init="jax",
        embed_layer=partial(_hybrid_embedding, shape, stochastic_depth) if shape.family == "hybrid" else PatchEmbed,
    )
    if shape.positions != "learned":
        replace_positions(vit, shape.positions)
    vit.num_classes = shape.classes
    vit.head = _classifier(shape.width, shape, head_bias)
    return vit


def _by_name(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    options: dict[str, Any] = {
        "img_size": (shape.patch_size or shape.takes_image_size) and shape.image_size,
        "drop_rate": dropout,
        "drop_path_rate": stochastic_depth,
    }
    options = {key: value for key, value in options.items() if value} | json.loads(shape.model_args or "{}")
    return _with_zero_head(timm.create_model(shape.timm_name, num_classes=shape.classes, **options), head_bias)


def _by_transformers(shape: Architecture, dropout: float, stochastic_depth: float, head_bias: float) -> nn.Module:
    return _with_zero_head(TransformersClassifier(shape.hf_config, shape.classes), head_bias)


def _call(factory: Any, shape: Architecture) -> Any:
    """Give a user's factory what it takes of `num_classes` and `image_size`, and `model_args` one by one or whole."""
    takes, given = inspect.signature(factory).parameters, json.loads(shape.model_args or "{}")
    given = {"model_args": given} if "model_args" in takes else given
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    ours = {"num_classes": shape.classes, "image_size": shape.image_size}
    ours = {key: value for key, value in ours.items() if takes_any or key in takes}
    try:
        return factory(**ours | given)
    except TypeError as error:
        # As torchvision's do, it may hand its keywords on to a class that has no use for the size.
        if "image_size" in takes or "'image_size'" not in str(error):
            raise
        return factory(num_classes=shape.classes, **given)


def _by_factory(shape: Architecture, *_: float) -> nn.Module:
    """Return the user's network as they initialise it, after one pass that wakes lazy layers and finds the last."""
    with running(shape.factory) as factory:  # type: ignore[arg-type]
        network = _call(factory, shape)
        if not isinstance(network, nn.Module):
            raise TypeError(f"{factory.__name__} returned a {type(network).__name__}. Return a torch.nn.Module")
        called: list[str] = []
        hooks = [
            layer.register_forward_hook(lambda *_, name=name: called.append(name))
            for name, layer in network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
        ]
        with torch.no_grad():
            logits = network.eval()(torch.zeros(2, 3, shape.image_size, shape.image_size))
    for hook in hooks:
        hook.remove()
    if not isinstance(logits, torch.Tensor) or logits.shape != (2, shape.classes):
        found = list(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
        raise ValueError(f"for 2 images the network gives {found}. Make it return logits [2, {shape.classes}]")
    if called and not hasattr(network, "get_classifier"):
        network.classifier_name = called[-1]  # type: ignore[assignment]
    return network.train()


def _renormalise(network: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0] * network.input_scale + network.input_shift


def build_model(
    shape: Architecture, *, dropout: float = 0.0, stochastic_depth: float = 0.0, head_bias: float = 0.0
) -> nn.Module:
    """Return a new network that maps images [batch, 3, size, size] in [-1, 1] to logits [batch, classes]."""
    ours = _later_family if shape.family in ("convnext", "swin", "mixer") else _by_shape
    theirs = _by_transformers if shape.hf_config else _by_name if shape.timm_name else None
    build: Any = _by_factory if shape.factory else theirs or ours
    network = build(shape, dropout, stochastic_depth, head_bias)
    if {*shape.mean, *shape.std} != {0.5}:
        mean, std = (torch.tensor(values)[:, None, None] for values in (shape.mean, shape.std))
        network.register_buffer("input_scale", 0.5 / std, persistent=False)
        network.register_buffer("input_shift", (0.5 - mean) / std, persistent=False)
        network.register_forward_pre_hook(_renormalise)
    return network


_NARROW_WEIGHTS, _WIDE_CHANNELS, _FEW_CELLS = 4096, 64, 49
_LEAST_HEAD, _FEW_TOKENS = 16, 32


class _Replacement(nn.Module):
    """A block with another's layers, under their names and in their order."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        for name, layer in block.named_children():
            self.add_module(name, layer)


class ClassTokenBlock(_Replacement):
    """A last block that skips the patch tokens' queries and MLP, whose outputs the head never reads."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        attention = self.attn
        batch, tokens, width = x.shape
        normed, weight, bias = self.norm1(x), attention.qkv.weight, attention.qkv.bias
        query = F.linear(normed[:, 0], weight[:width], bias[:width]).view(batch, attention.num_heads, 1, -1)
        keys_values = F.linear(normed, weight[width:], bias[width:]).view(batch, tokens, 2, attention.num_heads, -1)
        keys, values = (part.transpose(1, 2) for part in keys_values.unbind(2))
        mixed = F.scaled_dot_product_attention(query, keys, values).reshape(batch, 1, width)
        token = x[:, :1] + self.drop_path1(self.ls1(attention.proj_drop(attention.proj(mixed))))
        return token + self.drop_path2(self.ls2(self.mlp(self.norm2(token))))


class PaddedAttention(_Replacement):
    """The CPU's fused kernel is slow on heads of under 16 channels, so zeros fill them up."""

    def __init__(self, plain: Any) -> None:
        super().__init__(plain)
        self.num_heads, self.head_dim = plain.num_heads, plain.head_dim

    def forward(self: Any, x: torch.Tensor, **options: Any) -> torch.Tensor:
        heads = self.qkv(x).unflatten(2, (3, self.num_heads, self.head_dim))
        if x.device.type == "cpu" and x.shape[1] > _FEW_TOKENS:
            heads = F.pad(heads, (0, _LEAST_HEAD - self.head_dim))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(queries, keys, values, scale=self.head_dim**-0.5, **options)
        return self.proj_drop(self.proj(mixed[..., : self.head_dim].transpose(1, 2).flatten(2)))


class FastConv(StdConv2d):
    """A standardised convolution that spares the CPU's kernels what they do badly."""

    def __init__(self, plain: StdConv2d, channels_last: bool) -> None:
        shape = {name: getattr(plain, name) for name in ("kernel_size", "stride", "padding", "dilation", "eps")}
        with torch.device("meta"):
            super().__init__(plain.in_channels, plain.out_channels, **shape)
        self.weight, self.channels_last = plain.weight, channels_last

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type != "cpu":
            return super().forward(x)
        weight = self.standardised()
        if self.kernel_size != (1, 1):
            x = x.contiguous(memory_format=torch.channels_last) if self.channels_last else x
            return F.conv2d(x, weight, None, self.stride, self.padding, self.dilation)
        # The kernel for a strided 1 x 1 convolution is up to three times slower than dropping the pixels first.
        return self.pointwise(self.strided(x), weight)

    def standardised(self) -> torch.Tensor:
        return F.layer_norm(self.weight, self.weight.shape[1:], eps=self.eps)

    def strided(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, :, :: self.stride[0], :: self.stride[1]]

    def pointwise(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if self.channels_last:
            # A 1 x 1 convolution is then one large matrix product.
            return F.linear(x.permute(0, 2, 3, 1).contiguous(), weight.flatten(1)).permute(0, 3, 1, 2)
        if weight.numel() > _NARROW_WEIGHTS:
            return F.conv2d(x, weight)
        # With few channels, the convolution's kernel mostly reorders memory.
        return torch.bmm(weight.flatten(1).expand(len(x), -1, -1), x.flatten(2)).unflatten(2, x.shape[2:])


class JoinedBottleneck(_Replacement):
    """A block that projects its shortcut. That and its last convolution are one product, of their joined inputs."""

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        last, projection, normed = self.conv3, self.downsample.conv, self.norm1(x)
        inner = self.norm3(self.conv2(self.norm2(self.conv1(normed))))
        if x.device.type != "cpu":
            return last(inner) + projection(normed)
        inputs = torch.cat([inner, projection.strided(normed)], 1)
        return last.pointwise(inputs, torch.cat([last.standardised(), projection.standardised()], 1))


@cache
@torch.inference_mode(False)
def _taps(kernel: int, height: int, width: int) -> torch.Tensor:
    """Return which of a kernel's taps takes each cell to each other, as [taps, cells * cells] of zeros and ones."""
    impulses = torch.eye(height * width).view(-1, 1, height, width)
    return F.unfold(impulses, kernel, padding=kernel // 2).transpose(0, 1).flatten(1)


class DepthwiseConv(nn.Conv2d):
    """On a small grid a wide kernel lies mostly on padding, and one matrix for each channel is quicker on a CPU."""

    def __init__(self, plain: nn.Conv2d) -> None:
        channels, kernel = plain.in_channels, plain.kernel_size[0]
        super().__init__(channels, channels, kernel, padding=kernel // 2, groups=channels, device="meta")
        self.weight, self.bias = plain.weight, plain.bias

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        _, channels, height, width = x.shape
        if x.device.type != "cpu" or (cells := height * width) > _FEW_CELLS:
            return super().forward(x)
        taps = _taps(self.kernel_size[0], height, width).to(self.weight.dtype)
        matrices = (self.weight.flatten(1) @ taps).view(channels, cells, cells)
        mixed = torch.baddbmm(self.bias[:, None, None], x.transpose(0, 1).contiguous().flatten(2), matrices)
        return mixed.transpose(0, 1).unflatten(2, (height, width))


def _is_plain_depthwise(layer: Any) -> bool:
    if type(layer) is not nn.Conv2d or not layer.groups == layer.in_channels == layer.out_channels > 1:
        return False
    geometry = layer.kernel_size, layer.padding, layer.stride, layer.dilation, layer.padding_mode
    return geometry == ((7, 7), (3, 3), (1, 1), (1, 1), "zeros") and layer.bias is not None


def _can_join(block: Any) -> bool:
    if type(block) is not PreActBottleneck or type(block.downsample) is not DownsampleConv:
        return False
    convolutions, others = (block.conv3, block.downsample.conv), (block.drop_path, block.downsample.norm)
    narrow = all(isinstance(layer, FastConv) and not layer.channels_last for layer in convolutions)
    return narrow and all(isinstance(layer, nn.Identity) for layer in others)


def _is_plain_conv(layer: Any) -> bool:
    return type(layer) is StdConv2d and layer.groups == 1 and layer.bias is None


def _is_plain_block(block: Any) -> bool:
    """Tell a standard block from the variants that some of timm's named models have."""
    attention = getattr(block, "attn", None)
    if type(block) is not Block or not attention or attention.qkv.bias is None or attention.attn_drop.p:
        return False
    working = {name for name, part in attention.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
    return working == {"qkv", "proj"}


def _replace(network: nn.Module, suits: Callable[[Any], bool], build: Callable[[Any], nn.Module]) -> None:
    for name, layer in list(network.named_modules()):
        if suits(layer):
            network.set_submodule(name, build(layer))


def speed_up(network: nn.Module) -> nn.Module:
    """Put the fast layers into a network from `build_model`, in place. Only its logits keep their meaning."""
    if type(network) is VisionTransformer and network.global_pool == "token":
        _replace(network, lambda layer: layer is network.blocks[-1] and _is_plain_block(layer), ClassTokenBlock)
    if type(network) is VisionTransformer:
        attentions: list[Any] = [block.attn for block in network.blocks if _is_plain_block(block)]
        _replace(network, lambda layer: layer in attentions and layer.head_dim < _LEAST_HEAD, PaddedAttention)
    convolutions: list[Any] = list(filter(_is_plain_conv, network.modules()))
    # With channels last, the CPU's group norm is up to four times slower, which only wide convolutions make up for.
    wide = all(layer.out_channels >= _WIDE_CHANNELS for layer in convolutions)
    _replace(network, _is_plain_conv, partial(FastConv, channels_last=wide))
    _replace(network, _can_join, JoinedBottleneck)
    _replace(network, _is_plain_depthwise, DepthwiseConv)
    return network.train(network.training)


CONFIG = json.loads((Path(__file__).parent / "config.json").read_text(encoding="utf-8"))


def prepare(file):
    """Return an image file as uint8 [size, size, 3], framed as the model needs it."""
    return as_input(Path(file).read_bytes(), CONFIG["preprocessing"])


@contextmanager
def running(code):
    """Yield the factory that is in the folder `code`, or else installed."""
    tops = {path.split("/")[0].removesuffix(".py") for path, _ in code["files"]}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
    sys.path.insert(0, folder := str(Path(__file__).parent / "code"))
    try:
        yield getattr(importlib.import_module(code["module"]), code["name"])
    finally:
        sys.path.remove(folder)
        sys.modules.update(hidden)


def load():
    """Return the exported module, for RGB images [batch, 3, size, size] in [-1, 1] that are framed as in `prepare`."""
    from safetensors.torch import load_file

    network = build_model(SimpleNamespace(**CONFIG["network"]))
    network.load_state_dict(load_file(Path(__file__).parent / "model.safetensors"))
    return network.eval()


@cache
def _network():
    return speed_up(load()) if CONFIG["fast_layers"] else load()


def predict(files, top=None, batch_size=64):
    """Return the `path`, the likeliest `label` and its `probability` for an image file, or for each of several."""
    files, found = [files] if isinstance(files, (str, Path)) else list(files), []
    for start in range(0, len(files), batch_size):
        pixels = [as_stored(Path(file).read_bytes(), CONFIG["preprocessing"]) for file in files[start:][:batch_size]]
        found += labels_of(logits_of(_network(), pixels, CONFIG), CONFIG, top)
    return [{"path": str(file)} | entry for file, entry in zip(files, found)]
