"""Small squares, decoded once and resized together, against each one alone."""

import numpy as np
import pytest
from PIL import Image

import scaling
from scaling.data.store.squares import resized_together
from scaling.data.transforms.framing import Framing
from scaling.data.transforms.images import framed, resized_box
from scaling.study.files import cache_dir


def test_together_they_get_the_very_pixels_that_each_gets_alone():
    rng = np.random.default_rng(0)
    for case in range(200):
        side, size, count = rng.integers(1, [65, 100, 150]).tolist()
        framing = Framing(size, keep=rng.choice([1, 0.875]), bicubic=case % 2 == 0)
        pictures = rng.integers(0, 256, (count, side, side, 3), np.uint8)
        full_size = np.array([side, side])
        arguments = full_size, framing.boxes(*full_size[:, None])[0], size, framing.bicubic
        alone = np.stack([resized_box(Image.fromarray(picture), *arguments) for picture in pictures])
        assert np.array_equal(resized_together(pictures, *arguments), alone)


@pytest.mark.parametrize("suffixes", [("jpg", "jpg"), ("png", "png"), ("jpg", "png")])
def test_a_folder_of_them_loads_as_its_files_decode(tmp_path, suffixes):
    rng = np.random.default_rng(0)
    for number in range(40):
        path = tmp_path / f"class{number % 2}/{number}.{suffixes[number % 2]}"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (30, 30, 3), np.uint8)).save(path)
    before = set(cache_dir().glob("indexes/*/*/decoded/train-*.npy"))
    split = scaling.open_source(str(tmp_path)).splits["train"]
    indices = rng.permutation(len(split))
    for size in (30, 20, 15, 8, 7, 3):
        arguments = np.array([30, 30]), np.array([0.0, 0, 30, 30]), size, False
        alone = np.stack([framed(content, *arguments) for content in split.contents(indices)])
        assert np.array_equal(split.load(indices, Framing(size)).permute(0, 2, 3, 1), alone)
    assert len(set(cache_dir().glob("indexes/*/*/decoded/train-*.npy")) - before) == 4


def test_they_are_decoded_once_even_where_a_worker_cannot_hold_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr("scaling.data.store.decoded.REMEMBERED_BYTES", 1000)
    pixels = np.random.default_rng(1).integers(0, 256, (140, 64, 64, 3), np.uint8)
    for number, picture in enumerate(pixels):
        path = tmp_path / f"class{number // 70}/{number:03}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(picture).save(path)
    split = scaling.open_source(str(tmp_path)).splits["train"]
    split.load(np.arange(1), Framing(64))
    monkeypatch.setattr(Image, "open", None)
    assert np.array_equal(split.load(np.arange(140), Framing(64)).permute(0, 2, 3, 1), pixels)
