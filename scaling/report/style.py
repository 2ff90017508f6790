"""The colours and markers of families, and the names of metrics, which they keep in every figure."""

import re
from collections.abc import Iterable

# The colours are Okabe and Ito's, which the common kinds of colour blindness leave apart.
_FAMILIES = {"vit": ("#0072B2", "o"), "resnet": ("#D55E00", "s"), "hybrid": ("#009E73", "^")}
_SPARE_COLOURS = ("#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_SPARE_MARKERS = ("D", "v", "P", "X", "<", ">", "h")

_METRICS = {
    "test/accuracy": "Test accuracy",
    "val/accuracy": "Validation accuracy",
    "val/best_accuracy": "Best validation accuracy",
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


def metric_name(metric: str) -> str:
    if probe := re.fullmatch(r"fewshot/(.+)/(\d+)shot", metric):
        return f"{probe[2]}-shot {probe[1]}"
    return _METRICS.get(metric, metric)


def family_looks(families: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return a colour and a marker for each family, ours first."""
    present = set(families)
    looks = {family: look for family, look in _FAMILIES.items() if family in present}
    for place, family in enumerate(sorted(present - set(_FAMILIES))):
        looks[family] = _SPARE_COLOURS[place % len(_SPARE_COLOURS)], _SPARE_MARKERS[place % len(_SPARE_MARKERS)]
    return looks
