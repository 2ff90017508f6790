"""The rules that all families share: how a budget is divided, and how a network is trained.

A rule is a power law between anchors. Those of small networks were measured on CIFAR-10, as docs/families.md says.
Those of large ones are published, chiefly the ViT-S/16 of arXiv 2205.01580: 90 epochs of ImageNet, 3.2e18 FLOPs.
"""

import math

import numpy as np

from scaling.families.family import Settings
from scaling.families.space import Choice, Log
from scaling.study.augmentations import AUGMENTATIONS

_BATCH_SIZE = Log(64, 4096, multiple_of=32, step=2)
TRAINING_SPACE: dict[str, Log | Choice] = {
    "optimizer": Choice("muon", "adamw"),
    "lr": Log(1e-7, 10, step=2),
    "weight_decay": Log(1e-6, 10, step=4),
    "batch_size": _BATCH_SIZE,
    "augmentation": Choice(*AUGMENTATIONS),
    "max_shift": Log(0.02, 0.25, step=2),
    "mixup": Choice(0.0, 0.2, 0.8),
    "label_smoothing": Choice(0.0, 0.1, 0.2),
    "whiten": Choice(True, False),
    "init": Choice("random", "identity"),
}

# The best networks at this budget saw about so many images. What one image cost them is the unit of size.
_SMALL_BUDGET = 1e12
_SMALL_IMAGES_SEEN = 2.2e5
_UNIT_SIZE = _SMALL_BUDGET / _SMALL_IMAGES_SEEN
# Only a GPU gets through this much, so the precision need not depend on the machine that plans the run.
_GPU_BUDGET = 1e15
# Inception crops and DeiT's distortions were tuned on ImageNet's photographs. They can cut a small sign out of other
# images, so they are kept for data that is like at least a tenth of it.
MANY_PHOTOS = 100_000
PHOTO_SIDE = 128
# The recipes of 90 epochs and more have RandAugment, Mixup and stochastic depth, and shorter ones have none.
_LONG_EPOCHS = 50
# On CIFAR-100, a flat head loses to a pooled one once its weights for each image, times the epochs, exceed this.
_MOST_HEAD_REPEATS = 200
# Under a budget in time, a network up to this size is made so much dearer, with a larger batch, since it then gets
# through its FLOPs faster. These were measured on CIFAR-10 on a CPU, at 15 and at 120 seconds.
EFFICIENT_SIZE = 20
DEARER_FOR_TIME = 1.6
# From this size on, a network trains for minutes on a CPU.
MINUTES_SIZE = 1.5
# The batches that a budget in time may take, each with what it multiplies the rate by.
_QUICK_BATCHES = {128: 1.3, 256: 1.7}
_LEAST_STEPS_AN_EPOCH = 100
# The `outer_rate` of the networks that gain from one, as measured on CIFAR-10.
SLOW_OUTER_RATE = 0.2
# airbench's three iterations, where they are a real share of the FLOPs, and else Muon's usual five.
SMALL_MUON: Settings = {"optimizer_args": {"nesterov": True, "ns_steps": 3}, "momentum": 0.85}
FIVE_ITERATIONS = {"nesterov": True, "ns_steps": 5}
_USUAL_MUON: Settings = {"optimizer_args": FIVE_ITERATIONS, "momentum": 0.95}


def between(size: float, anchors: dict[float, float]) -> float:
    """Return the value at a size, on power laws that join the values at some sizes, and are level beyond them."""
    return math.exp(np.interp(math.log(size), np.log(list(anchors)), np.log(list(anchors.values()))))


def images_seen(budget: float, images: int) -> float:
    """Return how many images a budget is best spread over: 220,000 at 1e12 FLOPs, and 119 million at 3.2e18.

    Past 15 epochs of 1,500 images, or 440 of ImageNet, a larger network gains more than further repeats do.
    """
    wanted = _SMALL_IMAGES_SEEN * (budget / _SMALL_BUDGET) ** 0.42
    # However few the images, a network needs some steps to learn them.
    useful = max(images * 15 * math.sqrt(images / 1500), 100 * _BATCH_SIZE.low)
    return min(wanted, math.sqrt(wanted * useful))


def flops_per_image(budget: float, images: int) -> float:
    """Return what training on one image should cost, for a budget in FLOPs and a number of training images."""
    return budget / images_seen(budget, images)


def size_of(budget: float, images: int) -> float:
    """Return the cost of a budget's network, as a multiple of that at 1e12 FLOPs.

    With plenty of images it is 0.26 at 1e11 and 3.8 at 1e13. ViT-S/16, ResNet-50 and ConvNeXt-T are near 6,000.
    """
    return flops_per_image(budget, images) / _UNIT_SIZE


def batch_size(budget: float, images: int) -> int:
    """Return a power of two: 64 at 1e12 FLOPs, and 1,024 for ViT-S/16."""
    wanted = 64 * (images_seen(budget, images) / _SMALL_IMAGES_SEEN) ** 0.45
    # Never under 64, which would buy a little accuracy for each FLOP with many more seconds.
    return _BATCH_SIZE.nearest(2 ** round(math.log2(wanted)))


def warmup_steps(steps: float) -> int:
    return math.ceil(0.03 * steps)


def pooling(features: int, classes: int, budget: float, images: int) -> str:
    """Return `flat`, a head that reads every position, where the network is small and that head is cheap and safe.

    A network of a few blocks cannot bring together by itself what lies where. The published ones all average.
    Such a head learns the images by heart if it has under three for each of its inputs, or sees them too often.
    """
    weights = features * classes
    epochs = images_seen(budget, images) / images
    is_cheap = 6 * weights < 0.5 * flops_per_image(budget, images)
    overfits = images <= 3 * features or epochs * weights / images > _MOST_HEAD_REPEATS
    return "flat" if size_of(budget, images) < 100 and is_cheap and not overfits else "avg"


def _augmentation(epochs: float, images: int, side: int) -> Settings:
    """The more often an image is seen, the more it is changed. The check of the data may take the mirror away."""
    if images >= MANY_PHOTOS and side >= PHOTO_SIDE:
        return {"augmentation": "deit" if epochs > _LONG_EPOCHS else "inception"}
    # One pixel of 32 at 9 epochs, and the customary four at 230.
    shift = round(min(0.125, 0.02 * math.log2(max(1, epochs / 3))), 3)
    mixup = round(min(0.8, epochs / 200), 1) if epochs > 25 else 0
    if shift * side < 1:
        return {"augmentation": "flip", "mixup": mixup}
    return {"augmentation": "pad_crop", "max_shift": shift, "mixup": mixup}


def _stochastic_depth(size: float, epochs: float) -> float:
    """DeiT drops a tenth of its blocks, and larger ViTs need more."""
    return round(between(size, {2000: 0.05, 6000: 0.1, 60_000: 0.4}), 2) if size > 2000 and epochs > _LONG_EPOCHS else 0


def training_settings(budget: float, images: int, side: int) -> Settings:
    """Return all but the network, for a budget in FLOPs, the number of training images, and the side of its input."""
    size = size_of(budget, images)
    batch = batch_size(budget, images)
    steps = images_seen(budget, images) / batch
    epochs = images_seen(budget, images) / images
    # Muon's steps are scaled to the size of AdamW's, so that one rate serves both.
    lr = between(size, {0.25: 0.014, 4: 0.012, 6000: 0.001, 200_000: 0.0005})
    # Decay acts through lr x decay x steps (arXiv 2405.13698), which is 11 for ViT-S/16 and 19 for DeiT's 300 epochs.
    decay = between(epochs, {1: 1, 10: 4.5, 90: 11, 300: 19}) / (lr * steps)
    is_small = budget < _GPU_BUDGET
    return _augmentation(epochs, images, side) | {
        "optimizer": "muon",
        **(SMALL_MUON if is_small else _USUAL_MUON),
        "lr": float(f"{lr:.2g}"),
        "weight_decay": float(f"{min(decay, 1):.2g}"),
        "batch_size": batch,
        "warmup_steps": warmup_steps(steps),
        "cooldown_fraction": 0.7,
        "label_smoothing": 0.1,
        "padding": "reflect",
        "alternate_flips": True,
        "stochastic_depth": _stochastic_depth(size, epochs),
        "whiten": True,
        "precision": "fp32" if is_small else "bf16",
    }


def quick_width(width: int, size: float) -> int:
    """Return a width near this one that fills a CPU's vectors, of 8 or 16 numbers. A tiny network cannot afford 16."""
    unit = 16 if size >= MINUTES_SIZE else 8
    return unit * max(1, round(width / unit))


def _in_larger_batches(training: Settings, largest_batch: float) -> Settings:
    batch = max((each for each in _QUICK_BATCHES if each <= largest_batch), default=0)
    if batch <= training["batch_size"]:
        return training
    lr = training["lr"] * _QUICK_BATCHES[batch]
    # Rate x decay x steps stays as it was, over the fewer steps of a dearer network in larger batches.
    times_fewer_steps = DEARER_FOR_TIME * batch / training["batch_size"]
    decay = training["weight_decay"] * times_fewer_steps / _QUICK_BATCHES[batch]
    return training | {
        "batch_size": batch,
        "lr": float(f"{lr:.2g}"),
        "weight_decay": float(f"{decay:.2g}"),
        "warmup_steps": math.ceil(training["warmup_steps"] / times_fewer_steps),
    }


def training_for_time(settings: Settings, size: float, images: int) -> Settings:
    """Return a small network's settings under a budget in time, where a larger batch runs faster.

    One that trains for minutes has steps to spare for a still larger batch, and epochs enough to gain from a shift.
    """
    takes_minutes = size >= MINUTES_SIZE
    if takes_minutes and settings["augmentation"] == "flip":
        settings = settings | {"augmentation": "pad_crop", "max_shift": round(1 / settings["image_size"], 3)}
    return _in_larger_batches(settings, min(256 if takes_minutes else 128, images / _LEAST_STEPS_AN_EPOCH))
