"""Loading and augmenting on one core, ours against torchvision's per-image transforms, in turns.

    python benchmarks/loading.py [--rounds 7]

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
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets
from turns import process, with_range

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
    next(batches)
    start = time.perf_counter()
    return sum(len(images) for images, _ in itertools.islice(batches, count)) / (time.perf_counter() - start)


def our_rate(data, augmentation, count):
    run = Resolver()({"data": data, "model": "BiT-nano", "budget": "1e6 steps", "augmentation": augmentation})
    stream = BatchStream(run, scaling.open_source(data).train)
    return rate((stream.finish(stream.load(number)) for number in itertools.count()), count)


def stock_rate(data, augmentation, count):
    if augmentation == "inception":
        pictures = datasets.ImageFolder(data, baseline.transform(224, augmentation))
    else:
        pictures = baseline.Pictures(scaling.open_source(data).train, 28, augmentation)
    return rate(iter(DataLoader(pictures, 64, shuffle=True)), count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch, process(ours=True) as ours, process(ours=False) as stock:
        jpegs, pack = Path(scratch) / "jpegs", Path(scratch) / "pack"
        write_jpegs(jpegs, 384)
        scaling.pack_source(jpegs, pack, 224)
        for name, our_data, stock_data, *how in (
            ("28 px, pad and crop", "fashion-mnist-small", "fashion-mnist-small", "pad_crop", 60),
            ("224 px, Inception crop", str(pack), str(jpegs), "inception", 5),
        ):
            turns = [(ours(our_rate, our_data, *how), stock(stock_rate, stock_data, *how)) for _ in range(rounds)]
            own, theirs = np.transpose(turns)
            print(f"{name}: {median(own):,.0f} images/s against {median(theirs):,.0f}, {with_range(own / theirs, 1)}")


if __name__ == "__main__":
    main()
