"""What earlier versions wrote must open and resume. The files in stored/ are never written again."""

import shutil

import pytest
import torch
from helpers import ROOT, train_here
from pictures import CLASSES, pixels_of, write_folders

import scaling
from scaling.study.folder import Study

STORED = ROOT / "tests/stored"


def test_a_format_1_pack_holds_its_images(tmp_path):
    pack, original = scaling.open_source(STORED / "format-1/pack"), scaling.open_source(write_folders(tmp_path))
    assert pack.classes == CLASSES
    assert torch.equal(pixels_of(pack.train), pixels_of(original.train))


def test_a_format_1_study_opens_keeps_its_ids_and_resumes(tmp_path):
    study = shutil.copytree(STORED / "format-1/study", tmp_path / "study")
    assert [row["state"] for row in scaling.study_status(study)] == ["finished", "interrupted"]
    short, long = scaling.plan_sweeps(STORED / "sweep.yaml", {"data": str(STORED / "format-1/pack")}).runs
    assert scaling.read_table(study)["run_id"].tolist() == [short.id]
    assert scaling.load_trained(Study(study).run_dir(short)).network()(torch.zeros(1, 3, 16, 16)).shape == (1, 3)

    assert train_here(study, long) == 2
    train_here(tmp_path / "anew", long)
    resumed, anew = (scaling.study_histories(folder, {long.id})["train/loss"] for folder in (study, tmp_path / "anew"))
    assert resumed.tolist() == pytest.approx(anew.tolist(), abs=0.02)
