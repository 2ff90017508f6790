"""Defaults mirror only what keeps its class in a mirror, and crop away no large part of an image."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import tiny_run, train_here
from pictures import encoded, put
from PIL import Image

import scaling
from scaling.data.keyed_random import Draws
from scaling.data.transforms.augment import evaluation_framing, moved, training_framing
from scaling.data.transforms.framing import Framing, to_device
from scaling.study.augmentations import AUGMENTATIONS
from scaling.study.folder import Study
from scaling.sweep.file import shipped_sweeps
from scaling.sweep.mirroring import passes_mirror_check
from scaling.transfer.tasks import Task


def write(root, draw, classes=2, count=40):
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for label in range(classes):
            for number in range(count):
                put(root / split / f"kind{label}" / f"{number}.png", encoded(Image.fromarray(draw(label, rng))))
    return str(root)


def slope(label, rng):
    """A diagonal that falls or rises, or a level line."""
    pixels = rng.integers(0, 80, (16, 16, 3), np.uint8)
    along = np.arange(3, 13)
    pixels[(along, along[::-1], 8)[label] + rng.integers(-2, 3), along] = 255
    return pixels


def tint(label, rng):
    pixels = rng.integers(0, 150, (16, 16, 3), np.uint8)
    pixels[..., label] += 60
    return pixels


def noise(label, rng):
    return rng.integers(0, 255, (16, 16, 3), np.uint8)


def strip(label, rng):
    pixels = np.full((80, 480, 3), 120, np.uint8)
    pixels[:, :70] = pixels[:, -70:] = 200 * label + rng.integers(0, 50, 3)
    return pixels


@pytest.fixture(scope="module")
def slopes(tmp_path_factory):
    return write(tmp_path_factory.mktemp("slopes"), slope, classes=3)


def test_mirror_images_of_each_other_are_learnt_by_default(slopes, tmp_path):
    run = tiny_run(data=slopes, model="BiT-nano", budget="120 steps", lr=0.01)
    assert run.config.augmentation == "shift"
    train_here(tmp_path, run)
    assert Study(tmp_path).result(run)["metrics"]["test/accuracy"] > 0.9


@pytest.mark.parametrize(("draw", "augmentation"), [(tint, "pad_crop"), (noise, "shift")])
def test_a_mirror_needs_evidence_that_it_is_safe(tmp_path, draw, augmentation):
    assert tiny_run(data=write(tmp_path, draw)).config.augmentation == augmentation


def test_the_check_finds_digits_unsafe():
    assert not passes_mirror_check(scaling.open_source("digits"))


def test_the_check_finds_cifar_safe(outside_data):
    assert passes_mirror_check(scaling.open_source(outside_data / "cifar10-jpeg"))


@pytest.mark.parametrize(
    ("settings", "augmentation"),
    [
        ({"data": "digits"}, "shift"),
        ({"data": "digits", "augmentation": "flip"}, "flip"),
        ({"data": "digits", "augmentation": "flip", "mirror": "auto"}, "none"),
        ({"data": "digits", "mirror": True}, "pad_crop"),
        ({"data": "digits", "recipe": "deit"}, "deit_no_flip"),
        ({"mirror": False}, "shift"),
        ({"image_size": 84}, "mild_crop_flip"),
    ],
)
def test_what_is_mirrored(settings, augmentation):
    run = tiny_run(**settings)
    assert run.config.augmentation == augmentation
    assert run.id == tiny_run(**settings | {"augmentation": augmentation, "mirror": None}).id


def test_a_shift_moves_an_image_and_never_mirrors_it():
    ramp = torch.arange(1, 17, dtype=torch.uint8).expand(200, 3, 16, 16).contiguous()
    rows = moved(tiny_run(augmentation="shift").config, ramp, Draws(0, np.arange(200)))[:, 0, 8].int()
    assert (rows[:, 9] == rows[:, 8] + 1).all()
    assert set(rows[:, 8].tolist()) == {7, 8, 9, 10, 11}


def test_no_ready_sweep_mirrors_unchecked():
    for path in shipped_sweeps().values():
        text = path.read_text()
        mirrors = [name for name, kind in AUGMENTATIONS.items() if kind.mirror and f"value: {name}}}" in text]
        assert not mirrors or "mirror: {value: auto}" in text, path.name


def test_a_ready_sweep_does_not_mirror_other_data(slopes):
    runs = scaling.plan_sweeps("ablation-pooling", {"data": slopes}).runs
    assert not any(AUGMENTATIONS[run.config.augmentation].mirror for run in runs)


@pytest.mark.parametrize("settings", [{"image_size": 16}, {"image_size": 80}, {"image_size": 80, "recipe": "deit"}])
def test_training_and_scoring_see_most_of_a_wide_image(tmp_path, settings):
    run = tiny_run(data=write(tmp_path, strip, count=2), **settings)
    widths = np.full(100, 480)
    heights = np.full(100, 80)
    for framing in (evaluation_framing(run), training_framing(run, Draws(0, np.arange(100)))):
        left, top, right, bottom = framing.boxes(widths, heights).T
        assert ((right - left) * (bottom - top) > 0.85 * 480 * 80).all()


@pytest.mark.parametrize(("side", "share"), [(64, 128 / 160), (224, 480 / 512)])
def test_a_mild_crop_has_the_size_of_bits(side, share):
    sides = np.full(500, side)
    left, top, right, bottom = Framing(32, draws=Draws(0, np.arange(500)), mild=True).boxes(sides, sides).T
    assert np.allclose([right - left, bottom - top], share * side)
    assert left.min() < 0.1 * (1 - share) * side < 0.9 * (1 - share) * side < left.max()


@pytest.mark.parametrize(
    ("task", "augmentation"),
    [("svhn", "mild_crop"), ("dsprites_ori", "mild_crop"), ("dsprites_loc", "none"), ("dtd", "mild_crop_flip")],
)
def test_vtab_tasks_get_bits_crop_and_digits_no_mirror(tmp_path, task, augmentation):
    write(tmp_path / task / "images", tint, count=2)
    for name, split in (("train800", "train"), ("val200", "val"), ("test", "test")):
        lines = [f"images/{split}/kind{label}/{number}.png {label}\n" for label in range(2) for number in range(2)]
        (tmp_path / task / f"{name}.txt").write_text("".join(lines))
    assert Task(str(tmp_path / task)).augmentation == augmentation


def test_a_copy_to_an_apple_gpu_is_waited_for(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, **options: calls.append((device, options)))
    to_device(np.arange(3), SimpleNamespace(is_cuda=False, device="mps"))
    assert calls == [("mps", {})]
