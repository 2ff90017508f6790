"""Small pictures resized together, against each one alone."""

import numpy as np
from PIL import Image

from scaling.data.transforms.framing import Framing
from scaling.data.transforms.images import resized_box
from scaling.data.transforms.many_pictures import resized_together


def test_together_they_get_the_very_pixels_that_each_gets_alone():
    rng = np.random.default_rng(0)
    for case in range(300):
        side, size, count = rng.integers(1, [65, 100, 65]).tolist()
        framing = Framing(size, keep=rng.choice([1, 0.875]), bicubic=case % 2 == 0)
        pictures = [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for _ in range(count)]
        full_size = np.array([side, side])
        arguments = full_size, framing.boxes(*full_size[:, None])[0], size, framing.bicubic
        alone = np.stack([resized_box(picture, *arguments) for picture in pictures])
        assert np.array_equal(resized_together(pictures, *arguments), alone)
