"""Data sets that are known by name."""

import gzip
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from torchvision import datasets

from scaling.data.source import PixelSplit, Source, pixel_source
from scaling.data.synthetic.shapes import SHAPE_SOURCES
from scaling.errors import InputError
from scaling.study.claims import exclusively
from scaling.study.files import cache_dir

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_FASHION_CLASSES = tuple(datasets.FashionMNIST.classes)


def _embedded(name: str, classes: tuple[str, ...]) -> Source:
    """Open a data set that ships inside this package."""
    with (files("scaling.data") / f"embedded/{name}.npz").open("rb") as file, np.load(file) as arrays:
        splits = {
            split: PixelSplit(arrays[f"{split}_images"], arrays[f"{split}_labels"]) for split in ("train", "test")
        }
    return pixel_source(name, classes, splits)


def _downloaded(name: str, dataset: Any) -> Source:
    folder = cache_dir() / "downloads"
    try:
        with exclusively(folder), redirect_stdout(sys.stderr):
            parts = {split: dataset(folder, train=split == "train", download=True) for split in ("train", "test")}
    except (OSError, RuntimeError) as error:
        debian = ", or install Debian's dataset-fashion-mnist" if name == "fashion-mnist" else ""
        raise InputError(
            f"{name} could not be downloaded ({' '.join(str(error).split())[:200]}). Run `scaling data check {name}` "
            f"on a machine with internet and copy its cache folder `downloads` to {folder}{debian}."
        ) from None
    splits = {split: PixelSplit(np.asarray(part.data), np.asarray(part.targets)) for split, part in parts.items()}
    return pixel_source(name, tuple(parts["train"].classes), splits)


def _fashion_mnist() -> Source:
    if not DEBIAN_FASHION_MNIST.is_dir():
        return _downloaded("fashion-mnist", datasets.FashionMNIST)

    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((DEBIAN_FASHION_MNIST / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    splits = {}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        images = read(f"{prefix}-images-idx3", header_bytes=16).reshape(-1, 28, 28)
        splits[split] = PixelSplit(images, read(f"{prefix}-labels-idx1", header_bytes=8))
    return pixel_source("fashion-mnist", _FASHION_CLASSES, splits)


BUILTIN: dict[str, Callable[[], Source]] = {
    "fashion-mnist-small": partial(_embedded, "fashion-mnist-small", _FASHION_CLASSES),
    "fashion-mnist": _fashion_mnist,
    "cifar10": partial(_downloaded, "cifar10", datasets.CIFAR10),
    "cifar100": partial(_downloaded, "cifar100", datasets.CIFAR100),
    "digits": partial(_embedded, "digits", tuple("0123456789")),
    **SHAPE_SOURCES,
}
