"""Images that are numbers already, and files with more than 8 bits."""

import numpy as np
import pytest
import torch
from helpers import TINY
from layouts import true_classes
from pictures import encoded, pixels_of, put
from PIL import Image

import scaling
from scaling import InputError, ScalingWarning, open_source
from scaling.data.transforms import images as decoding

LABELS = np.arange(30) % 3
GREYS = np.broadcast_to((40 + 50 * LABELS[:, None, None, None]).astype(np.uint8), (30, 8, 8, 3))


class Pictures(torch.utils.data.Dataset):
    classes = ("ant", "bee", "cat")

    def __len__(self):
        return 30

    def __getitem__(self, at):
        return Image.fromarray(GREYS[at]).resize((8 + at, 8)), int(LABELS[at])


@pytest.mark.parametrize(
    "data",
    [
        (GREYS, LABELS),
        (GREYS[..., 0] / 255, LABELS[:, None]),
        (GREYS.astype(np.int64), np.eye(3)[LABELS]),
        (list(GREYS), [f"class {label}" for label in LABELS]),
        torch.utils.data.TensorDataset(torch.tensor(GREYS).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS)),
        {"train": Pictures(), "validation": (GREYS[:6], LABELS[:6])},
    ],
    ids=["bytes", "grey floats", "one-hot", "names", "tensors", "splits"],
)
def test_arrays_and_datasets_keep_their_pixels_and_labels(data):
    source = open_source(data)
    assert (len(source.classes), len(source.splits["train"])) == (3, 30)
    for split in source.splits.values():
        assert (
            split.labels(np.arange(len(split)))[:, 0].tolist() == true_classes(split) == LABELS[: len(split)].tolist()
        )


def test_a_sweep_trains_on_arrays_and_knows_them_again(tmp_path):
    sweep = TINY | {"data": (GREYS, LABELS), "patch_size": 4}
    assert scaling.run_sweeps(sweep, tmp_path, quiet=True).complete
    again = scaling.plan_run(sweep | {"data": (GREYS.copy(), LABELS.tolist())})
    assert scaling.read_table(tmp_path)["run_id"].tolist() == [again.id]


def test_an_npz_keeps_its_splits_and_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", train_images=GREYS, train_labels=LABELS[:, None], x_test=GREYS[:9], y_test=LABELS[:9])
    assert true_classes(open_source(tmp_path / "a.npz").test) == LABELS[:9].tolist()
    np.savez(tmp_path / "b.npz", x=GREYS, y=np.array([{}] * 30))
    with pytest.raises(InputError, match="never unpickled"):
        open_source(tmp_path / "b.npz")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((GREYS, LABELS[:5]), "30 images and 5 labels"),
        ((GREYS.reshape(30, -1), LABELS), "must be reshaped"),
        ((GREYS, LABELS / 2), "is not a class"),
        (GREYS, "not a sequence of labelled images"),
        ({"all": (GREYS, LABELS)}, "is not the name of a split"),
    ],
)
def test_arrays_that_cannot_be_meant_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        open_source(data)


def test_random_transforms_are_warned_about():
    class Noisy(Pictures):
        def __getitem__(self, at):
            return torch.rand(3, 8, 8), at % 2

    with pytest.warns(ScalingWarning, match="random transforms"):
        open_source(Noisy())


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (np.float32, (0.2, 0.8), (51, 204)),
        (np.float32, (40, 200), (40, 200)),
        (np.float32, (-3, 1, 5), (0, 128, 255)),
        (np.uint16, (819, 3276), (51, 204)),
        (np.uint16, (40 * 257, 200 * 257), (40, 200)),
        (np.int32, (-1000, 0, 3000), (0, 64, 255)),
    ],
)
def test_deep_files_share_one_scale_also_in_a_pack(tmp_path, kind, values, expected):
    for label, value in enumerate(values):
        put(tmp_path / f"data/{label}/a.tif", encoded(Image.fromarray(np.full((16, 16), value, kind)), "TIFF"))
    for source in (open_source(tmp_path / "data"), scaling.pack_source(tmp_path / "data", tmp_path / "pack")):
        assert tuple(pixels_of(source.splits["train"])[:, 0, 0, 0].tolist()) == expected


def test_heic_opens_with_its_library_and_is_named_without(tmp_path, monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(Image.new("RGB", (16, 16), (200, 100, 50))).save(tmp_path / "a.heic", quality=95)
    put(tmp_path / "data/a/1.HEIC", (tmp_path / "a.heic").read_bytes())
    colour = pixels_of(open_source(tmp_path / "data").splits["train"])[0, :, 8, 8].tolist()
    assert colour == pytest.approx([200, 100, 50], abs=4)
    monkeypatch.setattr(decoding, "reads_heic", lambda: False)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        open_source(tmp_path / "data", refresh=True)
