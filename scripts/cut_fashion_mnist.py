"""Cut the embedded `fashion-mnist-small` from Fashion-MNIST: the first 1,000 + 200 images of each class.

    python scripts/cut_fashion_mnist.py /usr/share/datasets/fashion-mnist scaling/data/embedded/fashion-mnist-small.npz

The first argument holds the four idx files, as Debian's `dataset-fashion-mnist` installs them.
"""

import gzip
import sys
from pathlib import Path

import numpy as np


def cut(folder: Path, prefix: str, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)

    images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read(f"{prefix}-labels-idx1-ubyte.gz", 8)
    keep = np.sort(np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(10)]))
    return images[keep], labels[keep]


if __name__ == "__main__":
    train_images, train_labels = cut(Path(sys.argv[1]), "train", 1000)
    test_images, test_labels = cut(Path(sys.argv[1]), "t10k", 200)
    np.savez_compressed(
        sys.argv[2],
        train_images=train_images,
        train_labels=train_labels,
        test_images=test_images,
        test_labels=test_labels,
    )
