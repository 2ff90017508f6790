"""Before training, during it and beside its scores: what keeps a misreading from becoming a result."""

import shutil

import numpy as np
import pytest
import torch
from helpers import command, tiny_run, train_here, write_sweep
from layouts import IMAGES, grey, labelled, tree, write

import scaling
from scaling import InputError
from scaling.study.folder import Study
from scaling.study.resources import Resources
from scaling.train.fit import fit
from scaling.train.recorder import StudyRecorder
from scaling.train.tally import Tally


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (tree(names=["ant"]), "only one class"),
        (labelled("l.csv", "id,label", IMAGES, "{id},a;b"), r"the same labels \(a and b\)"),
        (labelled("l.csv", "id,label", IMAGES, "{id},{split}"), "named like splits"),
        (tree(names=["images", "thumbnails"]), "only hold files"),
        (tree() | {"train_test_split.txt": ["1 0", "2 1"]}, "may hold the data's own split"),
    ],
)
def test_a_likely_misreading_stops_a_run_until_it_is_overruled(tmp_path, files, message):
    settings = {"data": str(write(tmp_path, files)), "patch_size": 4}
    with pytest.raises(InputError, match=f"{message}.*trust_data=true"):
        tiny_run(**settings)
    assert scaling.check_source(tmp_path).doubts
    assert tiny_run(**settings, trust_data=True).steps == 20


def test_plan_and_run_say_how_the_data_was_read_and_workers_get_its_options(tmp_path):
    data = write(tmp_path / "d", labelled("l.csv", "id,side,kind", IMAGES, "{id},s{odd},{name}"))
    sweep = write_sweep(tmp_path, data=str(data), patch_size=4, label_column="kind")
    line = "d: 3 classes (ant, bee, cat) from column kind of l.csv; 24 train"
    assert line in command("plan", sweep).stdout
    assert line in command("run", sweep, "--out", tmp_path / "study").stderr
    assert line in command("data", "check", data, "--label-column", "kind").stdout


@pytest.mark.parametrize("augmentation", ["none", "inception"])
@pytest.mark.parametrize("change", ["image", "labels"])
def test_data_that_changes_during_a_run_stops_it(tmp_path, augmentation, change):
    data = write(tmp_path / "d", labelled("l.csv", "id,label", IMAGES, "{id},{name}"))
    run = tiny_run(data=str(data), patch_size=4, augmentation=augmentation)
    other = dict.fromkeys(IMAGES, grey(4)) if change == "image" else {"l.csv": ["id,label", "im00,x"]}
    steps = []

    def meddle():
        steps.append(1)
        if len(steps) == 10:
            write(data, other)

    with pytest.raises(InputError, match="changed"):
        fit(run, Resources(), [StudyRecorder(tmp_path / "study", should_stop=meddle)])
    assert Study(tmp_path / "study").result(run) is None


def test_leaks_and_a_score_that_is_only_the_majority_stand_beside_the_scores(tmp_path):
    counts = {"train": (40, 2), "val": (9, 1), "test": (18, 2)}
    files = {
        f"{s}/{name}/{at}.png": 0 for s in counts for name, n in zip("ab", counts[s], strict=True) for at in range(n)
    }
    data = write(tmp_path / "d", files)
    for at in range(3):
        shutil.copy(data / f"train/a/{at}.png", data / f"test/a/{at}.png")
    for model in ("ViT-nano", "BiT-nano"):
        train_here(tmp_path / "s", tiny_run(data=str(data), model=model, patch_size=4))
    page = scaling.write_report([tmp_path / "s"], tmp_path / "report").read_text()
    for text in (str(scaling.compare_families(tmp_path / "s")), page):
        assert "3 of the 20 test images are copies of training images" in text
        assert "not clearly better than always answering with the majority class (90.0%)" in text
    table = scaling.read_table(tmp_path / "s")
    assert table["test/balanced_accuracy"].tolist() == table.filter(like="class_accuracy").mean(axis=1).tolist()
    for metric in ("balanced_accuracy", "top5_accuracy", "calibration_error"):
        assert scaling.compare_families(table, f"test/{metric}").chosen_on == f"val/{metric}"
    assert scaling.compare_families(table, "test/class_accuracy/b").test_images == 2


def test_the_further_scores_are_torchmetrics():
    from torchmetrics.functional import classification as reference

    generator = torch.Generator().manual_seed(0)
    labels = torch.multinomial(torch.arange(1.0, 10), 500, replacement=True, generator=generator)
    targets = torch.eye(9)[labels]
    logits = 2 * torch.randn(500, 9, generator=generator) + 3 * targets
    tally = Tally(9, "softmax", targets.device)
    for part in np.array_split(np.arange(500), 7):
        tally.add(logits[part], targets[part])
    scores = tally.scores("test", labels.numpy(), logits.argmax(1).numpy(), "abcdefghi")
    inputs = (logits, labels, 9)
    assert scores["test/balanced_accuracy"] == pytest.approx(float(reference.multiclass_accuracy(*inputs, "macro")))
    assert scores["test/top5_accuracy"] == pytest.approx(
        float(reference.multiclass_accuracy(*inputs, "micro", top_k=5))
    )
    assert scores["test/calibration_error"] == pytest.approx(
        float(reference.multiclass_calibration_error(*inputs)), rel=1e-4
    )
    assert scores["test/class_accuracy/c"] == pytest.approx(float(reference.multiclass_accuracy(*inputs, None)[2]))
