"""Loading and augmenting on one core, ours against torchvision's per-image transforms, in turns.

    python benchmarks/loading.py [--rounds 5]

The large images are 500 x 375 JPEG mosaics of Fashion-MNIST, in colour. Ours come from a pack of them.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from statistics import median

import baseline
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import scaling
from scaling.data.stream import BatchStream
from scaling.sweep.resolve import Resolver


def write_jpegs(folder, count):
    tiles, rng = scaling.open_source("fashion-mnist-small").splits["train"].pixels, np.random.default_rng(0)
    for number in range(count):
        mosaic = tiles[rng.integers(len(tiles), size=(6, 8))].swapaxes(1, 2).reshape(168, 224, 1) * rng.uniform(
            0.3, 1, 3
        )
        (folder / str(number % 4)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(mosaic.astype(np.uint8)).resize((500, 375)).save(
            folder / f"{number % 4}/{number}.jpg", quality=90
        )


def rate(batches, count):
    start = time.perf_counter()
    return sum(len(images) for images, _ in itertools.islice(batches, count)) / (time.perf_counter() - start)


def race(name, data, augmentation, stock, count, rounds):
    run = Resolver()({"data": data, "model": "BiT-nano", "budget": "1e6 steps", "augmentation": augmentation})
    stream = BatchStream(run, scaling.open_source(data).train)
    batches = (stream.finish(stream.load(number)) for number in itertools.count())
    pairs = [(rate(batches, count), rate(DataLoader(stock, 64, shuffle=True), count)) for _ in range(rounds)]
    ratios, (ours, theirs) = [a / b for a, b in pairs], map(median, zip(*pairs, strict=True))
    spread = f"{min(ratios):.1f}-{max(ratios):.1f}"
    print(f"{name}: {ours:,.0f} images/s against {theirs:,.0f}, {median(ratios):.1f}x ({spread})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    small = baseline.Pictures(scaling.open_source("fashion-mnist-small").train, 28, augment=True)
    race("28 px, pad and crop", "fashion-mnist-small", "pad_crop", small, 60, rounds)
    with tempfile.TemporaryDirectory() as scratch:
        write_jpegs(Path(scratch) / "jpegs", 320)
        scaling.pack_source(Path(scratch) / "jpegs", Path(scratch) / "pack", 224)
        crop = [transforms.RandomResizedCrop(224, scale=(0.05, 1)), transforms.RandomHorizontalFlip()]
        large = datasets.ImageFolder(Path(scratch) / "jpegs", transforms.Compose(crop + baseline.TO_TENSOR))
        race("224 px, Inception crop", str(Path(scratch) / "pack"), "inception", large, 4, rounds)


if __name__ == "__main__":
    main()
