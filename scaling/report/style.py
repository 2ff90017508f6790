"""The colours and markers of families, and the names of metrics, which they keep in every figure."""

import re
import zlib
from collections.abc import Iterable

from scaling.families import our_families
from scaling.printing import one_line

# The built-in families have Okabe and Ito's colours, which stay distinct under common colour blindness.
_FAMILIES = {name: family.look for name, family in our_families().items() if family.look}
# Black, and the darker of Paul Tol's muted colours.
_SPARE_LOOKS = (
    ("#000000", "X"),
    ("#882255", "d"),
    ("#999933", "<"),
    ("#332288", ">"),
    ("#888888", "h"),
    ("#44AA99", "p"),
)

# Plotly's name for each of matplotlib's markers.
PLOTLY_SYMBOLS = {
    "o": "circle",
    "s": "square",
    "^": "triangle-up",
    "D": "diamond",
    "v": "triangle-down",
    "P": "cross",
    "X": "x",
    "d": "diamond-tall",
    "<": "triangle-left",
    ">": "triangle-right",
    "h": "hexagon",
    "p": "pentagon",
}

_METRICS = {
    "test/accuracy": "Test accuracy",
    "val/accuracy": "Validation accuracy",
    "val/best_accuracy": "Best validation accuracy",
    "test/balanced_accuracy": "Balanced test accuracy",
    "test/loss": "Test loss",
    "val/loss": "Validation loss",
    "imagenet": "ImageNet",
    "imagenet_real": "ImageNet ReaL",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "pets": "Oxford-IIIT Pets",
    "flowers": "Oxford Flowers-102",
    "average5": "Average of five tasks",
    "attention/local_share": "Local heads (share)",
    "attention/shortest_reach": "Shortest reach (share)",
    "vtab": "VTAB (19 tasks)",
}


_SETTINGS = {
    "lr": "learning rate",
    "optimizer": "optimiser",
    "image_size": "resolution",
    "pool": "pooling",
    "init": "initialisation",
    "whiten": "whitening",
    "max_shift": "largest shift",
    "mlp_ratio": "MLP ratio",
    "conv_width": "convolutional width",
    "growth": "growth in width",
    "downsample": "downsampling",
    "norm": "normalisation",
    "cooldown_fraction": "cooldown",
}


def setting_name(key: str) -> str:
    return _SETTINGS.get(key, key.removeprefix("model_args.").replace("_", " "))


def label_in_words(label: str) -> str:
    """Write `vit/4 width=32` as `vit/4, width 32`."""
    return re.sub(r" (\w+)=", lambda match: f", {setting_name(match[1])} ", label)


def file_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")
    # Names in other scripts lose all their letters, and must not share a file.
    return name if text.isascii() else f"{name}-{zlib.crc32(text.encode(errors='replace')):08x}".lstrip("-")


def metric_name(metric: str) -> str:
    if probe := re.fullmatch(r"fewshot/(.+)/(\d+)shot", metric):
        return f"{probe[2]}-shot {probe[1]}"
    return _METRICS.get(metric, metric)


def family_looks(families: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return a colour and a marker for each family, ours first."""
    present = set(families)
    looks = {family: look for family, look in _FAMILIES.items() if family in present}
    free = list(range(len(_SPARE_LOOKS)))
    for family in sorted(present - set(_FAMILIES)):
        # The look follows from the family's name, so that it is kept in a figure that lacks other families.
        wanted = zlib.crc32(one_line(family).encode()) % len(_SPARE_LOOKS)
        free = free or list(range(len(_SPARE_LOOKS)))
        next_free = min(free, key=lambda index: (index - wanted) % len(_SPARE_LOOKS))
        free.remove(next_free)
        looks[family] = _SPARE_LOOKS[next_free]
    return looks
