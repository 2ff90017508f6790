"""`scaling mistakes`, its gallery, and images that are in memory."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, tiny_run, train_here
from pictures import CLASSES, encoded, picture, put
from PIL import Image

import scaling
from scaling import InputError

pytestmark = pytest.mark.xdist_group("mistakes")
MISLABELLED = (105, 117, 205)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("mistakes")
    for split, seeds in (("train", range(60)), ("val", range(100, 130)), ("test", range(200, 230))):
        for seed in seeds:
            name = CLASSES[(seed + (seed in MISLABELLED)) % 3]
            put(root / "data" / split / name / f"=<b>{seed}.png", encoded(picture(seed % 3, seed)))
    train_here(root / "study", tiny_run(data=str(root / "data"), budget="60 steps"))
    return root / "study"


def test_mislabelled_images_are_listed_with_their_files_and_shown_in_the_report(study, tmp_path):
    done = command("mistakes", study, "--json", "--csv", tmp_path / "wrong.csv")
    found = json.loads(done.stdout)
    assert sorted(entry["path"][-7:] for entry in found) == [f"{seed}.png" for seed in MISLABELLED]
    assert "3 of 60 validation and test images" in done.stderr
    assert [entry["probability"] for entry in found] == sorted((e["probability"] for e in found), reverse=True)
    for entry, predicted in zip(found, scaling.predict(study, [e["path"] for e in found], quiet=True), strict=True):
        assert entry["label"] == entry["path"].split("/")[-2]
        assert (entry["predicted"], entry["probability"]) == (
            predicted["label"],
            pytest.approx(predicted["probability"]),
        )
    assert pd.read_csv(tmp_path / "wrong.csv")["path"].tolist() == [entry["path"] for entry in found]
    assert "\ndata/test/" in command("mistakes", study, cwd=study.parent).stdout
    assert "not a new file" in command("mistakes", study, "--csv", tmp_path / "wrong.csv", code=2).stderr
    page = scaling.write_report(study, tmp_path / "report").read_text()
    assert page.count('src="data:image/jpeg') == 3
    assert "&lt;b&gt;105.png" in page
    assert f"Labelled {CLASSES[1]}, taken for {CLASSES[0]}: 2" in page


def test_only_a_run_with_held_out_images_has_mistakes(study, tmp_path):
    with pytest.raises(InputError, match="not a finished run"):
        scaling.mistakes(scaling.export_model(study, tmp_path / "export"))
    with pytest.raises(InputError, match="Drop --training"):
        scaling.mistakes(study, training=True)


def test_pictures_and_arrays_get_the_answers_of_their_files(study):
    files = sorted((study.parent / "data/test").glob("*/*"))[::6]
    expected = [entry | {"path": None} for entry in scaling.predict(study, files, quiet=True)]
    pictures = [Image.open(file) for file in files]
    batch = np.stack([np.asarray(each) for each in pictures])
    tensors = torch.tensor(batch).permute(0, 3, 1, 2) / 255
    for images in (pictures, batch, list(batch), batch.astype(int), batch.astype(float), tensors):
        assert scaling.predict(study, images, quiet=True) == expected
    for one in (pictures[0], batch[0], [tensors[0]]):
        assert [entry["label"] for entry in scaling.predict(study, one, quiet=True)] == [expected[0]["label"]]
    assert len(scaling.predict(study, pd.Series(files), quiet=True)) == len(files)
    for images, message in ((tensors[0], "one colour image or 3 grey"), (batch - 99.0, "any scale"), (3, "not images")):
        with pytest.raises(InputError, match=message):
            scaling.predict(study, images, quiet=True)
