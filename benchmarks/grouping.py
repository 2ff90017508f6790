"""How long grouping and cutting take, and how many copies they find: `python benchmarks/grouping.py 1000000`.

The images are smooth random pictures in 1,000 classes, in folders of 50. One in ten is a noisy copy of the one before.
"""

import sys
import time

import numpy as np

from scaling.data.grouping.relating import Clues, relate
from scaling.data.grouping.signatures import signatures

CLASSES, FOLDER, CHUNK = 1000, 50, 10_000


def some_signatures(random: np.random.Generator) -> np.ndarray:
    pixels = random.integers(20, 230, (CHUNK, 4, 4, 3), np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    pixels[1::10] = pixels[::10] + random.integers(0, 12, pixels[::10].shape, np.uint8)
    return signatures([picture.tobytes() for picture in pixels])


def measure(images: int) -> None:
    random = np.random.default_rng(0)
    folders = np.arange(images) // FOLDER
    clues = Clues(
        split_sizes={"train": images},
        labels=folders[:, None] % CLASSES,
        digests=np.arange(images, dtype=np.uint64),
        signatures=np.concatenate([some_signatures(random) for _ in range(images // CHUNK)]),
        paths=[f"class{folder % CLASSES}/video{folder}/{at}.jpg" for at, folder in enumerate(folders.tolist())],
        columns={},
    )
    start = time.process_time()
    relations, findings = relate(clues, [f"class{label}" for label in range(CLASSES)], None)
    seconds = time.process_time() - start
    copies = relations.copies
    found = (copies[1::10] == copies[::10]).sum()
    print(
        f"{images:,} images: {seconds:.0f} s of one core; {found / (images // 10):.2%} of the copies found, and "
        f"{images - found - len(np.unique(copies))} false ones; kept together: {', '.join(findings.kept_together)}"
    )


if __name__ == "__main__":
    for count in sys.argv[1:]:
        measure(int(count))
