"""Permutations, subsets, batches and augmentation."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import tiny_run
from hypothesis import given, strategies as st
from pictures import encoded, picture
from scipy import ndimage

import scaling
from scaling.data.catalog import open_source
from scaling.data.keyed_random import Draws, permute
from scaling.data.source import PixelSplit, capped_indices
from scaling.data.stream import BatchStream, sample_indices
from scaling.data.subsets import quotas, take_subset
from scaling.data.transforms import deit
from scaling.data.transforms.augment import shift_and_flip
from scaling.data.transforms.framing import Framing
from scaling.data.transforms.images import framed

seeds = st.integers(0, 2**63 - 1)


def images_of(split):
    return [image.numpy().tobytes() for image in split.load(np.arange(len(split)), Framing(28))]


@given(st.integers(1, 3000), seeds)
def test_a_permutation_visits_everything_once(size, seed):
    assert sorted(permute(np.arange(size), size, seed)) == list(range(size))


def test_a_huge_permutation_is_even_and_needs_no_table():
    places = permute(np.arange(100_000), 10**15, seed=1)
    assert len(set(places)) == 100_000
    assert np.histogram(places, 10, (0, 10**15))[0] == pytest.approx(10_000, rel=0.04)


def test_draws_never_change_since_stored_runs_depend_on_them():
    assert permute(np.arange(4), 10**8, 5).tolist() == [63543556, 16514951, 18628773, 73826885]
    assert Draws(3, np.arange(2)).uniform("flip").round(6).tolist() == [[0.590669, 0.367037]]


@given(st.integers(1, 200), seeds)
def test_every_epoch_shows_each_image_once(size, seed):
    for epoch in sample_indices(np.arange(3 * size), size, seed).reshape(3, size):
        assert sorted(epoch) == list(range(size))


def test_the_embedded_data_is_balanced_and_its_splits_are_apart():
    source = open_source("fashion-mnist-small")
    counts = {name: np.bincount(s.labels(np.arange(len(s)))[:, 0]).tolist() for name, s in source.splits.items()}
    assert counts == {"train": [1000] * 10, "test": [200] * 10}
    train, val, test = (set(images_of(split)) for split in (source.train, source.val, source.test))
    assert (len(train), len(val), len(test), len(train | val | test)) == (9000, 1000, 2000, 12_000)


def test_subsets_nest_and_follow_their_seed():
    source = open_source("fashion-mnist-small")
    small, large, other = (images_of(take_subset(source, size, seed)) for size, seed in ((50, 0), (500, 0), (50, 1)))
    assert large[:50] == small != other


def batch(run, step, pieces=1):
    stream = BatchStream(run, take_subset(open_source(run.config.data), run.subset_size, 0), pieces)
    parts = [stream.finish(stream.load(step * pieces + piece)) for piece in range(pieces)]
    return [torch.cat(part) for part in zip(*parts, strict=True)]


@pytest.mark.parametrize("augmentation", ["none", "flip", "pad_crop", "inception", "deit"])
def test_a_batch_is_the_same_for_every_model_and_any_number_of_devices(augmentation):
    whole = batch(tiny_run(augmentation=augmentation), step=3)
    torch.testing.assert_close(batch(tiny_run(augmentation=augmentation, model="BiT-nano"), 3, pieces=3), whole)
    assert -1.000001 <= whole[0].min() < whole[0].max() <= 1.000001


@pytest.mark.parametrize("augmentation", ["pad_crop", "inception", "deit"])
def test_one_image_is_augmented_anew_each_epoch_and_alike_each_run(augmentation):
    run = tiny_run(augmentation=augmentation, subset=1)
    assert torch.equal(batch(run, 0)[0], batch(run, 0)[0])
    assert len(batch(run, 0)[0].unique(dim=0)) > 10


def test_pad_and_crop_gives_exactly_the_shifted_and_mirrored_images():
    image = torch.randint(1, 255, (3, 8, 8), dtype=torch.uint8)
    padded = F.pad(image, (1,) * 4)
    shifts = [padded[:, top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
    expected = torch.stack(shifts + [shift.flip(-1) for shift in shifts]).unique(dim=0)
    drawn = shift_and_flip(image.expand(400, -1, -1, -1), Draws(0, np.arange(400)), padding=1)
    assert torch.equal(drawn.unique(dim=0), expected)


def test_inception_crops_stay_inside_and_span_five_to_a_hundred_percent():
    sides = np.full(5000, 100)
    left, top, right, bottom = Framing(32, draws=Draws(0, np.arange(5000))).boxes(sides, sides).T
    area, aspect = (right - left) * (bottom - top) / 1e4, (right - left) / (bottom - top)
    assert 0 <= min(left.min(), top.min()) < max(right.max(), bottom.max()) <= 100
    assert 0.05 <= area.min() < 0.06 < 0.95 < area.max() <= 1
    assert 3 / 4 <= aspect.min() < aspect.max() <= 4 / 3


@given(st.lists(st.integers(0, 50), min_size=1, max_size=12).filter(any), st.data())
def test_stratified_shares_add_up_stay_near_proportion_and_never_shrink(counts, data):
    counts = np.array(counts)
    size = data.draw(st.integers(1, counts.sum()))
    shares = quotas(counts, size)
    assert shares.sum() == size
    assert (quotas(counts, size - 1) <= shares).all()
    assert (shares <= counts).all()
    assert np.abs(shares - counts * size / counts.sum()).max() < 1 + len(counts) / 2


@pytest.mark.parametrize("name", ["fashion-mnist-small", "shapes"])
def test_stratified_subsets_are_balanced_and_nest(name):
    source = open_source(name)
    classes = len(source.classes)
    small, large = (take_subset(source, classes * each, 0, stratified=True) for each in (2, 5))
    assert np.bincount(small.labels(np.arange(len(small)))[:, 0]).tolist() == [2] * classes
    assert set(images_of(small)) < set(images_of(large))


def test_a_shapes_image_is_a_pure_function_of_its_index_at_any_resolution():
    train = open_source("shapes").train

    def drawn(indices, size=32):
        return train.render(train.load(np.array(indices), Framing(size)), Framing(size)).float()

    assert len(train) == 300_000_000
    assert torch.equal(drawn([5, 299_999_999, 7])[1], drawn([299_999_999])[0])
    assert (F.avg_pool2d(drawn([1, 2, 3], 128), 4) - drawn([1, 2, 3])).abs().mean() < 3
    # Its fingerprint is a version number, so what is drawn must not change without it.
    assert drawn(range(50)).mean(dim=(0, 2, 3)).tolist() == pytest.approx([79.704, 77.888, 79.27], abs=0.01)


def test_the_labels_of_the_factor_tasks_are_what_is_drawn():
    def covered(task):
        split = open_source(f"shapes-{task}").test
        scenes = split.load(np.arange(240), Framing(64))
        scenes[:, 0, -6:], scenes[:, 1:, -6:] = 0, 1
        return split.render(scenes, Framing(64))[:, 0].numpy() > 127, split.labels(np.arange(240))[:, 0]

    masks, labels = covered("count")
    assert np.mean([ndimage.label(mask, np.ones((3, 3)))[1] for mask in masks] == labels + 1) > 0.95
    masks, labels = covered("location")
    assert np.corrcoef([np.nonzero(mask)[1].mean() for mask in masks], labels)[0, 1] > 0.98
    masks, labels = covered("distance")
    assert np.corrcoef(np.log(masks.sum(axis=(1, 2))), labels)[0, 1] < -0.85
    masks, labels = covered("orientation")
    axes = np.array([np.linalg.eigh(np.cov(np.nonzero(mask)))[1][:, 1] for mask in masks])
    assert np.mean(np.arctan2(*axes.T) % np.pi // (np.pi / 8) == labels) > 0.9


def test_mixed_targets_say_how_much_of_each_image_is_there():
    images, targets = (
        torch.arange(200.0).remainder(2)[:, None, None, None].expand(-1, 3, 16, 16),
        torch.eye(2).repeat(100, 1),
    )
    mixed, soft = deit.mix(images, targets, Draws(0, np.arange(200)))
    torch.testing.assert_close(mixed.mean(dim=(1, 2, 3)), soft[:, 1])
    assert 0.3 < (mixed.flatten(1).std(dim=1) > 0.01).float().mean() < 0.6


def test_erasing_and_rand_augment_touch_their_shares_of_the_images():
    draws, image = Draws(0, np.arange(1000)), torch.randint(30, 200, (1, 3, 16, 16), dtype=torch.uint8)
    erased = (deit.erase(torch.full((1000, 3, 32, 32), 5.0), draws) != 5).float().mean(dim=(1, 2, 3))
    assert (erased > 0).float().mean() == pytest.approx(0.25, abs=0.04)
    assert erased.max() < 0.37
    changed = (deit.rand_augment(image.expand(1000, -1, -1, -1), draws) != image).flatten(1).any(dim=1)
    assert changed.float().mean() == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("framing", [Framing(56, 7 / 8), Framing(56, 7 / 8, bicubic=True), Framing(14, squash=True)])
def test_pixels_are_framed_on_the_device_as_files_are_by_pillow(framing):
    image, size = picture(0, 0).resize((32, 16)), np.array([32, 16])
    by_pillow = framed(encoded(image), size, framing.boxes(*size[:, None])[0], framing.size, framing.bicubic)
    on_device = framing.apply(torch.tensor(np.asarray(image))[None])[0].permute(1, 2, 0).numpy()
    # Pillow rounds after each of its two passes, and bicubic weights enlarge the first error.
    assert np.abs(on_device.astype(int) - by_pillow).max() <= 1 + framing.bicubic


def test_a_cap_takes_the_first_of_each_class_even_from_a_sorted_split():
    split = PixelSplit(np.zeros((12, 1, 1), np.uint8), np.repeat([2, 0], [8, 4]))
    assert capped_indices(split, 6).tolist() == [0, 1, 2, 3, 8, 9]


def test_alternate_flips_show_each_image_both_ways_in_two_epochs():
    run = tiny_run(augmentation="flip", alternate_flips=True, subset=16, batch_size=16)
    stream = BatchStream(run, scaling.RunData(run).subset)
    first, second = (stream.finish(stream.load(step))[0] for step in range(2))
    assert sorted(image.tolist() for image in first) == sorted(image.tolist() for image in second.flip(3))


def test_reflected_padding_brings_in_no_black():
    image = torch.full((50, 3, 8, 8), 200, dtype=torch.uint8)
    assert shift_and_flip(image, Draws(0, np.arange(50)), padding=2, reflect=True).min() == 200
