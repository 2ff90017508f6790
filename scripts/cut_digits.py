"""Write the embedded `digits` from the copy of the UCI handwritten digits that scikit-learn carries.

    python scripts/cut_digits.py PATH/TO/sklearn/datasets/data/digits.csv.gz scaling/data/embedded/digits.npz

The first 1,000 images are the training split, and the other 797 the test split.
"""

import sys

import numpy as np

if __name__ == "__main__":
    rows = np.loadtxt(sys.argv[1], delimiter=",")
    images = np.round(rows[:, :64] * 255 / 16).astype(np.uint8).reshape(-1, 8, 8)
    labels = rows[:, 64].astype(np.uint8)
    np.savez_compressed(
        sys.argv[2],
        train_images=images[:1000],
        train_labels=labels[:1000],
        test_images=images[1000:],
        test_labels=labels[1000:],
    )
