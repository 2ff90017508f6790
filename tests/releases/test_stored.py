"""What earlier versions wrote must open and resume. The files in stored/ are never written again."""

import json
import re
import shutil
import subprocess
from collections import Counter

import pandas as pd
import pytest
import torch
from helpers import ROOT, command, outcome, tiny_run, train_here
from pictures import CLASSES, pixels_of, write_folders

import scaling
from scaling.study.config import RunConfig
from scaling.study.folder import Study
from scaling.study.run import Run

STORED = ROOT / "tests/stored"
# The first releases mirrored all data by default.
AS_THEN = {"mirror": True}


def draws_the_stored_first_weights():
    """Torch 2.11 draws a truncated normal in another way than the torch that wrote these files."""
    plain = torch.empty(16).normal_(std=0.02, generator=torch.Generator().manual_seed(0))
    cut = torch.nn.init.trunc_normal_(torch.empty(16), std=0.02, generator=torch.Generator().manual_seed(0))
    return torch.equal(plain, cut)


def test_this_torch_is_held_to_the_stored_scores():
    assert draws_the_stored_first_weights() or torch.__version__ < "2.14"


@pytest.mark.parametrize("release", ["format-1", "8c66165"])
def test_a_format_1_pack_holds_its_images(tmp_path, release):
    pack, original = scaling.open_source(STORED / release / "pack"), scaling.open_source(write_folders(tmp_path))
    assert pack.classes == CLASSES
    assert torch.equal(pixels_of(pack.splits["train"]), pixels_of(original.splits["train"]))


def test_a_format_1_study_opens_keeps_its_ids_and_resumes(tmp_path):
    study = shutil.copytree(STORED / "format-1/study", tmp_path / "study")
    assert [row["state"] for row in scaling.study_status(study)] == ["finished", "interrupted"]
    short, long = scaling.plan_sweeps(STORED / "sweep.yaml", {"data": str(STORED / "format-1/pack")} | AS_THEN).runs
    assert scaling.read_table(study)["run_id"].tolist() == [short.id]
    assert scaling.load_trained(Study(study).run_dir(short)).network()(torch.zeros(1, 3, 16, 16)).shape == (1, 3)

    assert train_here(study, long) == 2
    if not draws_the_stored_first_weights():
        pytest.skip("a run from the start is another run under this torch")
    train_here(tmp_path / "anew", long)
    resumed, anew = (scaling.study_histories(folder, {long.id})["train/loss"] for folder in (study, tmp_path / "anew"))
    assert resumed.tolist() == pytest.approx(anew.tolist(), abs=0.02)


@pytest.mark.parametrize("resumed", [False, True], ids=["anew", "resumed"])
def test_three_families_get_the_ids_and_scores_that_801ef3c_gave_them(tmp_path, resumed):
    release, study = STORED / "801ef3c", tmp_path / "study"
    if resumed:
        shutil.copytree(release / "study", study)
        assert sorted(row["state"] for row in scaling.study_status(study)) == ["finished"] * 3 + ["interrupted"] * 3
        assert [train_here(study, run) for run in Study(study).runs() if run.steps == 20] == [2, 2, 2]
    elif not draws_the_stored_first_weights():
        pytest.skip("a run from the start is another run under this torch")
    ended = scaling.run_sweeps(release / "sweep.yaml", study, AS_THEN, quiet=True)
    assert (ended.complete, ended.finished_before) == (True, 6 * resumed)

    then = pd.read_csv(release / "results.csv", index_col="run_id", dtype={"data_fingerprint": str})
    now = scaling.read_table(study).set_index("run_id").loc[then.index]
    exact = ["trunk_id", "data_fingerprint", "params", "train_flops", "steps", "best_step"]
    pd.testing.assert_frame_equal(now[exact], then[exact])
    # Another kind of CPU rounds in another order, which moves that commit's own losses by 1e-4, and could tip an image.
    losses, accuracies = (then.filter(regex=f"/.*{name}").columns for name in ("loss", "accuracy"))
    pd.testing.assert_frame_equal(now[losses], then[losses], rtol=5e-4, atol=0)
    wrong_images = (now[accuracies] - then[accuracies]).abs() * [797 if "test" in c else 100 for c in accuracies]
    assert wrong_images.max(axis=None) <= 1.001


@pytest.mark.slow
def test_on_one_machine_the_code_of_801ef3c_trains_the_same_bits(tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", "801ef3c", "scaling"], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    arguments = ("run", STORED / "801ef3c/sweep.yaml", "--set", "augmentation=pad_crop", "--workers", 1, "--out")
    command(*arguments, tmp_path / "then", env={"PYTHONPATH": str(tmp_path)}, cold=True)
    command(*arguments, tmp_path / "now")
    then, now = (scaling.read_table(tmp_path / name) for name in ("then", "now"))
    assert then["code_version"][0] != now["code_version"][0]
    for run in Study(tmp_path / "then").runs():
        (rows, weights), (old_rows, old_weights) = (outcome(tmp_path / name, run) for name in ("now", "then"))
        assert weights == old_weights
        # Results have gained columns since.
        assert [{key: row[key] for key in old} for row, old in zip(rows, old_rows, strict=True)] == old_rows


RELEASE = STORED / "8c66165"
SEARCH = {"models": "ViT-nano,BiT-nano", "workers": 1, "quiet": True}
SEARCH["overrides"] = {"width": 8, "image_size": 8, "batch_size": 16, "max_test_images": 200, "log_every": 100}


@pytest.fixture
def searched(tmp_path):
    """A study of 8c66165 with a finished search, an interrupted one, and a run on a pack."""
    return shutil.copytree(RELEASE / "study", tmp_path / "study")


def test_the_study_of_8c66165_opens_whole(searched):
    states = Counter(row["state"] for row in scaling.study_status(searched))
    assert states == {"finished": 24, "pending": 4, "interrupted": 1}
    ids = dict.fromkeys(["run_id", "trunk_id", "config_id", "data_fingerprint"], str)
    then = pd.read_csv(RELEASE / "results.csv", dtype=ids).set_index("run_id")
    now = scaling.read_table(searched).set_index("run_id").loc[then.index]
    kept = [column for column in then if "/" in column or column in (*ids, "lr", "augmentation", "squash", "steps")]
    pd.testing.assert_frame_equal(now[kept], then[kept], check_dtype=False)


def test_the_answer_of_8c66165_opens_and_compare_gives_its_verdict(searched):
    comparison = scaling.compare_families(searched, where="data=digits")
    assert "1. ViT: 82.8% (77.0% to 88.5%)" in str(comparison)
    assert comparison.max_regret == pytest.approx(0.21768, abs=1e-5)
    assert comparison.warnings[0].startswith("The test split has only 200 images")


@pytest.mark.slow
def test_the_question_of_8c66165_is_searched_anew_with_its_runs_as_evidence(searched):
    answers = {path: path.read_text() for path in searched.glob("asks/*/*.json")}
    answer = scaling.ask("digits", searched, "1.2e9 flops", "3e8 flops", **SEARCH)
    assert re.match(r"\d+ runs that the study had already count as evidence", answer.notes[0])
    assert all(path.read_text() == text for path, text in answers.items())


def test_the_export_of_8c66165_gives_its_answers(tmp_path):
    then = json.loads((RELEASE / "predictions.json").read_text())
    now = scaling.predict(RELEASE / "export", write_folders(tmp_path) / "test", quiet=True)
    assert [entry["label"] for entry in now] == [entry["label"] for entry in then]
    assert [entry["probability"] for entry in now] == pytest.approx([entry["probability"] for entry in then], abs=1e-4)


@pytest.mark.parametrize("release", ["format-1", "801ef3c", "8c66165"])
def test_stored_runs_keep_their_ids_when_the_defaults_change(release, other_defaults):
    study = Study(STORED / release / "study")
    assert [run.id for run in study.runs()] == study.run_ids()


@pytest.fixture
def other_defaults():
    fields, changes = RunConfig.model_fields, {"lr": 0.01, "weight_decay": 0.03, "layer_decay": 0.5, "refit": True}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in changes.items():
            patch.setattr(fields[name], "default", value)
        RunConfig.model_rebuild(force=True)
        Run.model_rebuild(force=True)
        yield
    RunConfig.model_rebuild(force=True)
    Run.model_rebuild(force=True)


def test_a_new_default_gives_a_new_id_and_the_old_values_give_the_old_id(request):
    before = tiny_run()
    request.getfixturevalue("other_defaults")
    assert tiny_run().config.weight_decay == 0.03
    assert tiny_run().id != before.id
    assert tiny_run(weight_decay=0.1, layer_decay=1, refit=False).id == before.id
