"""`predict` and exports give the very answers that were scored."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, command, tiny_run, train_here
from pictures import CLASSES, encoded, picture, put, write_folders
from PIL import Image

import scaling
from scaling import InputError, ScalingWarning
from scaling.study.folder import Study, read_right_answers

WITHOUT = "import sys; sys.modules.update(dict.fromkeys({}))\n"


def photo(label, seed):
    """A class shows only at the edge of its picture's centre, so that another framing gives other answers."""
    random = np.random.default_rng([label, seed])
    pixels = random.integers(0, 200, (6, 8, 3), np.uint8)
    pixels[1:5, 1, label] += 55
    return Image.fromarray(pixels).resize(random.integers(150, 300, 2).tolist(), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for split, seeds in (("train", range(12)), ("test", range(100, 120))):
        for label, name in enumerate(CLASSES):
            for seed in seeds:
                put(root / split / name / f"{seed}.jpg", encoded(photo(label, seed), "JPEG"))
    return root


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """The test split of a built-in source of raw pixels, as files in its order."""
    root, source = tmp_path_factory.mktemp("digits"), scaling.open_source("digits")
    for at, (pixels, label) in enumerate(zip(source.test.pixels, source.test.classes, strict=True)):
        put(root / f"{at:04}" / source.classes[label] / "image.png", encoded(Image.fromarray(pixels)))
    return root


def trained(folder, **settings):
    run = tiny_run(**settings)
    train_here(folder, run)
    return Study(folder).run_dir(run)


def right(found):
    return [entry["label"] == entry["path"].split("/")[-2] for entry in found]


def recorded_loss(folder):
    return json.loads((folder / "result.json").read_text())["metrics"]["test/loss"]


def loss(found, folder):
    """The recorded loss is that of the network, before its probabilities are calibrated."""
    temperature = json.loads((folder / "calibration.json").read_text())["temperature"]
    assert temperature != 1
    raw = [{name: probability**temperature for name, probability in entry["labels"].items()} for entry in found]
    truth = [entry["path"].split("/")[-2] for entry in found]
    return -np.mean([np.log(each[label] / sum(each.values())) for each, label in zip(raw, truth, strict=True)])


@pytest.mark.parametrize(
    ("settings", "packed"),
    [
        ({"model": "ViT-nano", "image_size": 32, "augmentation": "inception"}, None),
        ({"model": "BiT-nano", "image_size": 24, "squash": True, "precision": "bf16"}, None),
        ({"model": "Hybrid-nano", "image_size": 16, "augmentation": "crop"}, 32),
        ({"model": "ViT-nano", "image_size": 32, "augmentation": "inception"}, 96),
    ],
)
def test_photos_get_the_recorded_answers_and_loss_from_the_run_and_its_export(tmp_path, photos, settings, packed):
    data = photos if packed is None else scaling.pack_source(photos, tmp_path / "pack", packed, 1) and tmp_path / "pack"
    folder = trained(tmp_path / "study", data=str(data), **settings)
    export = scaling.export_model(tmp_path / "study", tmp_path / "export")
    found = scaling.predict(folder, photos / "test", top=3, quiet=True)
    assert right(found) == read_right_answers(folder).tolist()
    assert loss(found, folder) == pytest.approx(recorded_loss(folder), rel=2e-3 if "precision" in settings else 1e-5)
    assert scaling.predict(export, photos / "test", top=3, quiet=True) == found
    assert runpy.run_path(export / "model.py")["predict"]([entry["path"] for entry in found], 3) == found


@pytest.mark.extras
def test_raw_pixels_are_resized_as_they_were_scored_and_an_export_needs_nothing_of_ours(tmp_path, digits):
    # A pixel's rounding can tip a near tie between two classes, so the model trains until it has few of those.
    folder = trained(tmp_path / "study", data="digits", image_size=12, patch_size=4, budget="400 steps")
    found = scaling.predict(tmp_path / "study", digits, top=10, quiet=True)
    assert right(found) == read_right_answers(folder).tolist()
    assert loss(found, folder) == pytest.approx(recorded_loss(folder), rel=1e-5)

    export = scaling.export_model(folder, tmp_path / "export", onnx=True)
    shutil.copyfile(found[0]["path"], export / "photo.jpg")
    by_torch, by_onnx, by_timm = re.findall(r"```python\n(.*?)```", (export / "README.md").read_text(), re.S)
    all_files = f"files = {[entry['path'] for entry in found]}\n"

    def output(hidden, code):
        script = WITHOUT.format(hidden) + all_files + code
        done = subprocess.run([sys.executable, "-"], input=script, cwd=export, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    labels = [entry["label"] for entry in found]
    first, timms, *rest = output(["scaling"], by_torch + by_timm + "for e in predict(files): print(e['label'])")
    assert (f"'label': '{labels[0]}'" in first, timms, rest) == (True, labels[0], labels)
    more = "print(session.run(None, {'pixels': list(map(prepare, files))})[0].tolist())"
    probabilities = np.array(json.loads(output(["scaling", "torch"], by_onnx + more)[-1]))
    names = json.loads((export / "config.json").read_text())["label_names"]
    assert probabilities == pytest.approx(
        np.array([[entry["labels"][name] for name in names] for entry in found]), abs=0.02
    )
    onnx = np.array(names)[probabilities.argmax(axis=1)]
    truth = np.array([entry["path"].split("/")[-2] for entry in found])
    assert abs(np.mean(onnx == truth) - np.mean(labels == truth)) <= 0.001
    assert str(ROOT).encode() not in (export / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("settings", "is_plain"),
    [
        ({"model": "timm:resnet10t", "pretrained": False}, True),
        ({"model": "Mixer-nano"}, False),
        ({"model": "ViT-nano", "pool": "avg"}, True),
        ({"model": "ViT-nano", "positions": "sincos"}, False),
        ({"model": "BiT-nano"}, False),
    ],
)
def test_timm_opens_an_export_only_where_it_computes_the_same(tmp_path, settings, is_plain):
    import timm
    import torch
    from packaging.version import Version

    folder = trained(tmp_path / "study", data="digits", budget="3 steps", **settings)
    export = scaling.export_model(folder, tmp_path / "export")
    assert ("local-dir" in (export / "README.md").read_text()) == is_plain
    if is_plain and Version(timm.__version__) >= Version("1.0.26"):
        network, images = timm.create_model(f"local-dir:{export}", pretrained=True).eval(), torch.randn(2, 3, 8, 8)
        torch.testing.assert_close(network(images), scaling.load_trained(export).network()(images))
        assert network.pretrained_cfg["label_names"] == list("0123456789")


@pytest.mark.parametrize("stored_whole", [False, True])
def test_the_card_says_to_crop_only_if_the_stored_squares_were_crops(stored_whole):
    from scaling.deploy.card import model_card
    from scaling.models.trained import Trained

    model = Trained("spec", "name", scaling.resolve_model("ViT-nano", image_size=28, classes=2)[1], {}, "")
    preprocessing = {"ranges": {}, "keep": 1, "stored_size": 28, "stored_whole": stored_whole}
    card = model_card(model, {"label_names": ["cat", "dog"], "preprocessing": preprocessing}, onnx=False)
    assert ("Squeeze all of it into a square, at 28 px" in card) == stored_whole
    assert ("Take its largest central square, at 28 px" in card) != stored_whole


def test_an_export_states_its_architecture_once_and_builds_it_from_that(tmp_path):
    import torch

    folder = trained(tmp_path / "study", data="digits", model="resnet", downsample="mixed", budget="3 steps")
    export = scaling.export_model(folder, tmp_path / "export")
    config = json.loads((export / "config.json").read_text())
    assert config["network"]["downsample"] == "mixed"
    assert not config.keys() & config["network"].keys()
    images = torch.randn(2, 3, 8, 8)
    expected = scaling.load_trained(folder).network()(images)
    assert torch.equal(runpy.run_path(export / "model.py")["load"]()(images), expected)


def test_unreadable_files_are_named_and_the_rest_are_labelled(tmp_path):
    folder = trained(tmp_path / "study", data=str(write_folders(tmp_path / "data")), budget="40 steps")
    shutil.rmtree(tmp_path / "data")
    for at in range(30):
        put(tmp_path / f"new/{at:02}.png", encoded(picture(at % 3, 500 + at, 40)))
    put(tmp_path / "new/cut.jpg", encoded(picture(0, 0, 64), "JPEG")[:900])
    put(tmp_path / "new/notes.txt", b"")
    done = command("predict", tmp_path / "study" / folder.name[:5], tmp_path / "new", tmp_path / "gone.png", "--json")
    found = json.loads(done.stdout)
    assert [entry["label"] for entry in found] == list(CLASSES) * 10
    assert list(found[0]) == ["path", "label", "probability"]
    assert all(words in done.stderr for words in ("cut.jpg cannot be read", "gone.png", "notes.txt", folder.name))
    with pytest.warns(ScalingWarning), pytest.raises(InputError, match="none of the 1 files"):
        scaling.predict(folder, tmp_path / "new/cut.jpg")


@pytest.mark.parametrize("kind", ["sigmoid", "softmax"])
def test_an_image_may_get_several_labels(tmp_path, kind):
    rows = ["path,labels"]
    for at in range(120):
        own = [at % 3, (at + 1) % 3][: 1 + at // 3 % 2]
        pixels = np.max([np.asarray(picture(label, at)) for label in own], axis=0)
        put(tmp_path / f"data/{at:03}.png", encoded(Image.fromarray(pixels)))
        rows.append(f"{at:03}.png,{';'.join(CLASSES[label] for label in sorted(own))}")
    put(tmp_path / "data/labels.csv", "\n".join(rows).encode())
    folder = trained(tmp_path / "study", data=str(tmp_path / "data"), budget="150 steps", loss=kind, lr=0.01)
    found = scaling.predict(folder, sorted(tmp_path.glob("data/*.png")), quiet=True)
    assert [";".join(sorted(entry["labels"])) for entry in found] == [row.split(",")[1] for row in rows[1:]]


def test_an_older_run_takes_its_classes_from_its_data_and_an_older_export_is_refused(tmp_path, digits):
    study = shutil.copytree(ROOT / "tests/stored/801ef3c/study", tmp_path / "study")
    best = scaling.read_table(study).sort_values("val/accuracy").iloc[-1]
    assert np.mean(right(scaling.predict(study, digits, quiet=True))) == pytest.approx(best["test/accuracy"], abs=1e-9)
    export = scaling.export_model(study, tmp_path / "export")
    (export / "config.json").write_text(json.dumps(json.loads((export / "config.json").read_text())["network"]))
    with pytest.raises(InputError, match="no class names and no preprocessing"):
        scaling.predict(export, digits)


def test_a_study_of_two_data_sets_has_no_best_run(tmp_path):
    folders = [trained(tmp_path, data=data, budget="2 steps") for data in ("digits", "fashion-mnist-small")]
    with pytest.raises(InputError, match="2 sets of data") as refusal:
        scaling.predict(tmp_path, tmp_path)
    assert all(folder.name in str(refusal.value) for folder in folders)
