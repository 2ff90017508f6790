"""Data sets that are known by name."""

from importlib.resources import files

import numpy as np

from scaling.data.source import PixelSplit, Source, pixel_source

_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def fashion_mnist_small() -> Source:
    with (files("scaling.data") / "embedded/fashion-mnist-small.npz").open("rb") as file, np.load(file) as arrays:
        splits = {name: PixelSplit(arrays[f"{name}_images"], arrays[f"{name}_labels"]) for name in ("train", "test")}
    return pixel_source("fashion-mnist-small", _FASHION_CLASSES, splits)


BUILTIN = {"fashion-mnist-small": fashion_mnist_small}
