"""What stays the same in every figure: a family's look (its colour and marker), and metrics' and settings' names."""

import re
import zlib
from collections.abc import Iterable

from scaling.families import our_families
from scaling.printing import one_line

Look = tuple[str, str]
# The built-in families have Okabe and Ito's colours, which stay distinct under common colour blindness.
_BUILT_IN_LOOKS = {name: family.look for name, family in our_families().items() if family.look}
# Any other family gets one of these: black, and the darker of Paul Tol's muted colours.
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

_METRIC_NAMES = {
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


_SETTING_NAMES = {
    "lr": "learning rate",
    "outer_rate": "outer layers' share of the rate",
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
    return _SETTING_NAMES.get(key, key.removeprefix("model_args.").replace("_", " "))


def label_in_words(label: str) -> str:
    """Write `vit/4 width=32` as `vit/4, width 32`."""
    return re.sub(r" (\w+)=", lambda match: f", {setting_name(match[1])} ", label)


def metric_name(metric: str) -> str:
    if probe := re.fullmatch(r"fewshot/(.+)/(\d+)shot", metric):
        return f"{probe[2]}-shot {probe[1]}"
    return _METRIC_NAMES.get(metric, metric)


def _spare_look(family: str, taken: set[Look]) -> Look:
    """Return the spare look that a hash of the family's name points to, or if that is taken, the next free one.

    A family thus tends to keep its look from figure to figure, whichever other families are in them.
    """
    start = zlib.crc32(one_line(family).encode()) % len(_SPARE_LOOKS)
    by_preference = _SPARE_LOOKS[start:] + _SPARE_LOOKS[:start]
    return next(look for look in by_preference if look not in taken)


def family_looks(families: Iterable[str]) -> dict[str, Look]:
    """Return a colour and a marker for each family, the built-in ones first."""
    present = set(families)
    looks = {family: look for family, look in _BUILT_IN_LOOKS.items() if family in present}
    taken: set[Look] = set()
    for family in sorted(present - set(_BUILT_IN_LOOKS)):
        if len(taken) == len(_SPARE_LOOKS):
            # There are more families than looks, so the looks repeat.
            taken.clear()
        looks[family] = _spare_look(family, taken)
        taken.add(looks[family])
    return looks
