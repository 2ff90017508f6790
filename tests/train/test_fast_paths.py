"""The paths made for speed give what the plain ones do. `make gpu-check` runs those marked `gpu`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import command, tiny_run, train_here, weights, write_sweep
from pictures import encoded, picture, put
from PIL import Image

from scaling import Resources, open_source
from scaling.data.keyed_random import Draws
from scaling.data.resident import Resident, kept_on
from scaling.data.store import decoded
from scaling.data.stream import BatchStream
from scaling.data.subsets import take_subset
from scaling.data.transforms.framing import Framing
from scaling.data.transforms.images import decode, framed
from scaling.models.fast import speed_up
from scaling.study.folder import Study
from scaling.train.compiling import repays_compiling
from scaling.train.fit import fit
from scaling.train.optimizers import clip_gradients
from scaling.train.recorder import StudyRecorder
from scaling.train.scoring import image_losses
from scaling.train.starting import new_network

MODELS = ["ViT-nano", "BiT-nano", "Hybrid-nano"]
ON_GPU = pytest.param("cuda", marks=pytest.mark.gpu)
# Adam turns rounding errors in tiny gradients into whole steps.
SGD = {"optimizer": "sgd", "lr": 0.01, "budget": "10 steps", "max_val_images": 32, "max_test_images": 32}


def batch(stream, number, device):
    piece = stream.load(number)
    return stream.finish(piece | {name: piece[name].to(device) for name in ("loaded", "labels")})


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize(("data", "augmentation"), [("fashion-mnist-small", "pad_crop"), ("shapes", "inception")])
def test_resident_data_gives_the_same_batches(device, data, augmentation):
    run = tiny_run(data=data, subset=100, augmentation=augmentation)
    plain = BatchStream(run, take_subset(open_source(data), 100, 0, False))
    held = replace(plain, subset=kept_on(torch.device(device), plain.subset, 100))
    assert isinstance(held.subset, Resident)
    for number in (0, 6):
        torch.testing.assert_close(batch(held, number, device), batch(plain, number, device), atol=0, rtol=0)


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize(("augmentation", "size"), [("pad_crop", 28), ("flip", 16), ("inception", 24), ("none", 28)])
def test_batches_that_are_made_together_are_those_made_one_by_one(device, augmentation, size):
    run = tiny_run(subset=50, augmentation=augmentation, image_size=size, patch_size=4)
    stream = BatchStream(run, take_subset(open_source("fashion-mnist-small"), 50, 0, False))
    together = list(stream.several(range(2, 9), torch.device(device)))
    torch.testing.assert_close(together, [batch(stream, step, device) for step in range(2, 9)], atol=0, rtol=0)


def test_data_that_is_large_or_hardly_read_is_not_held():
    for split, images_read in ((open_source("shapes").train, 10**9), (open_source("digits").train, 10)):
        assert kept_on(torch.device("cpu"), split, images_read) is split


@pytest.fixture
def files(tmp_path):
    """Large and tiny images, in formats and orientations that nvJPEG does and does not read."""
    sideways = Image.Exif()
    sideways[0x0112] = 6
    for number in range(8):
        smooth = picture(0, number).resize((120, 90), Image.Resampling.BICUBIC)
        put(tmp_path / f"a/{number}.jpg", encoded(smooth, "JPEG", quality=95, subsampling=0))
    put(tmp_path / "b/grey.jpg", encoded(smooth.convert("L"), "JPEG"))
    put(tmp_path / "b/sideways.jpg", encoded(smooth, "JPEG", exif=sideways))
    put(tmp_path / "b/other.png", encoded(smooth))
    put(tmp_path / "b/dot.jpg", encoded(smooth.resize((1, 1)), "JPEG"))
    return open_source(tmp_path).splits["train"]


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("later", [False, True])
def test_random_crops_of_files_are_pillows_wherever_they_are_decoded(files, device, later):
    everything = np.arange(len(files))
    framing = Framing(64, draws=Draws(0, everything), decode_later=later)
    loaded = files.load(everything, framing)
    assert len(getattr(loaded, "on_device", ())) == 10 * later
    crops = files.render(loaded.to(device), framing).cpu()
    boxes = framing.boxes(*files.sizes(everything).T)
    for crop, content, box in zip(crops, files.contents(everything), boxes, strict=True):
        image = decode(content)
        expected = (image if image.width == 1 else image.crop(tuple(box))).resize((64, 64), Image.Resampling.BILINEAR)
        error = np.abs(crop.permute(1, 2, 0).numpy().astype(int) - np.asarray(expected))
        # nvJPEG rounds its inverse transform differently.
        assert error.max() <= 1 if device == "cpu" else error.mean() < 1


def test_files_are_decoded_once_and_give_the_pixels_that_predict_would(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(12):
        noise = rng.integers(256, size=(*rng.integers(60, 140, 2), 3), dtype=np.uint8)
        put(tmp_path / f"{number % 2}/{number}.jpg", encoded(Image.fromarray(noise), "JPEG"))
    asked = np.arange(12)
    decodings = []
    monkeypatch.setattr(decoded, "decode", lambda *arguments: decodings.append(1) or decode(*arguments))
    sides = range(4, 64)
    for side in (*sides, *sides):
        files = open_source(tmp_path).splits["train"]
        framing = Framing(side)
        sizes = files.sizes(asked)
        parts = zip(files.contents(asked), sizes, framing.boxes(*sizes.T), strict=True)
        files.load(asked[:2], framing).zero_()
        loaded = files.load(asked, framing).permute(0, 2, 3, 1)
        assert np.array_equal(loaded, [framed(*part, side, False) for part in parts])
    # At most once for each of JPEG's four scales.
    assert len(asked) < len(decodings) <= 4 * len(asked)


def test_a_run_can_leave_decoding_to_its_device(files, tmp_path_factory):
    run = tiny_run(data=str(files.root), image_size=64, augmentation="inception", batch_size=4, **SGD)
    here = tmp_path_factory.mktemp("here")
    there = tmp_path_factory.mktemp("there")
    train_here(here, run)
    train_here(there, run, decode="gpu", loader_workers=1)
    torch.testing.assert_close(weights(there, run), weights(here, run))


@pytest.mark.parametrize("norm", [0.1, 1000.0])
def test_clipping_agrees_with_torchs(norm):
    ours, theirs = ([torch.nn.Parameter(torch.zeros(shape)) for shape in ((3, 5), (7,), (2,))] for _ in range(2))
    for mine, other in zip(ours[:2], theirs, strict=False):
        mine.grad = torch.randn(mine.shape, generator=torch.Generator().manual_seed(0))
        other.grad = mine.grad.clone()
    clip_gradients(ours, norm)
    torch.nn.utils.clip_grad_norm_(theirs, norm)
    torch.testing.assert_close([weight.grad for weight in ours], [weight.grad for weight in theirs])


@pytest.mark.parametrize(
    ("model", "data", "augmentation"),
    [("ViT-nano", "shapes", "inception"), ("BiT-nano", "digits", "pad_crop"), ("Hybrid-nano", "digits", "deit")],
)
def test_a_pass_never_asks_for_a_value_from_its_device(model, data, augmentation):
    """The meta device has no values, so whatever would make the host wait for a GPU raises an error there."""
    run = tiny_run(model=model, data=data, augmentation=augmentation, batch_size=256)
    network = speed_up(new_network(run)).to("meta")
    images, targets = batch(BatchStream(run, open_source(data).train), 0, "meta")
    image_losses(network(images), targets, "softmax").sum().backward()
    assert all(weight.grad.is_meta for weight in network.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("data", ["fashion-mnist-small", "shapes"])
def test_a_step_on_a_gpu_never_waits_for_it(tmp_path, model, data):
    class Strict(StudyRecorder):
        def on_train_batch_start(self, trainer, module, piece, index):
            torch.cuda.set_sync_debug_mode("error" if index else "default")

        def on_train_batch_end(self, *arguments):
            torch.cuda.set_sync_debug_mode("default")
            super().on_train_batch_end(*arguments)

    run = tiny_run(model=model, data=data, subset=100, precision="bf16", max_val_images=32, max_test_images=32)
    try:
        assert fit(run, Resources(), [Strict(tmp_path)])
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
def test_a_gpu_and_a_cpu_train_the_same_weights(tmp_path):
    sweep = write_sweep(tmp_path, model=MODELS, **SGD)
    command("run", sweep, "--out", tmp_path / "gpu")
    command("run", sweep, "--out", tmp_path / "cpu", env={"CUDA_VISIBLE_DEVICES": ""})
    for run in Study(tmp_path / "gpu").runs():
        assert "thread" not in Study(tmp_path / "gpu").result(run)["provenance"]["hardware"]
        torch.testing.assert_close(weights(tmp_path / "gpu", run), weights(tmp_path / "cpu", run), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_compiling_changes_neither_the_weights_nor_their_names(tmp_path, device):
    run = tiny_run(model="Hybrid-nano", eval_every=4, **SGD)
    train_here(tmp_path / "plain", run)
    # Generating code for a CPU takes a minute and a C++ compiler, so there only the tracing is real.
    with torch.compiler.set_stance("default", force_backend="aot_eager" if device == "cpu" else None):
        train_here(tmp_path / "compiled", run, compile="on")
    torch.testing.assert_close(
        weights(tmp_path / "compiled", run), weights(tmp_path / "plain", run), atol=1e-4, rtol=1e-3
    )
    used = [Study(tmp_path / name).result(run)["provenance"]["resources"]["compile"] for name in ("plain", "compiled")]
    assert used == ["off", "on"]


def test_only_long_runs_repay_compiling():
    small = tiny_run()
    large = small.model_copy(update={"flops_per_image": 10**11 * 256})
    timed = small.model_copy(update={"config": small.config.model_copy(update={"budget": "3 hours"})})
    cases = [(small, 1000), (small, 10**6), (large, 100), (large, 1000), (timed, 10**6)]
    assert [repays_compiling(run, steps, Resources(), 1e15) for run, steps in cases] == [
        False,
        True,
        False,
        True,
        False,
    ]
    assert not repays_compiling(large, 1000, Resources(devices=8), 1e15)
