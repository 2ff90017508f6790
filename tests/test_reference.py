"""The reference study's files agree with each other, and with the pages that quote them."""

import re
import subprocess

import pandas as pd
import pytest
from helpers import BIN, ROOT
from manual import examples, pattern_of

import scaling

ANALYSIS = ROOT / "analysis"


def test_every_verdict_rests_on_fresh_seeds_of_every_family_in_the_table():
    runs = scaling.read_table(ANALYSIS / "reference.csv").set_index("run_id")
    for cell in pd.read_csv(ANALYSIS / "reference-verdicts.csv").itertuples():
        own = runs.loc[cell.run_ids.split("; ")]
        scores = own.groupby("family")["test/accuracy"].agg(["mean", "size"]).sort_values("mean", ascending=False)
        assert set(scores.index) == {"vit", "hybrid", "resnet", "convnext"}
        assert scores["size"].min() >= 2
        assert set(own["seed"]).isdisjoint(runs.loc[runs["test/accuracy"].isna(), "seed"])
        assert (own["subset_size"] == cell.subset_size).all()
        assert own["train_flops"].between(0.95 * cell.budget, cell.budget).all()
        assert scores.index[0] == cell.leader
        assert scores["mean"].iloc[0] - scores["mean"].iloc[1] == pytest.approx(cell.lead, abs=1e-5)


def test_the_page_quotes_the_answer_as_it_was_printed():
    page = "docs/reference-study.md"
    *_, asked = (each for each in examples(ROOT / page) if each.line.startswith("scaling ask cifar10") and each.shown)
    assert re.fullmatch(pattern_of(asked.shown), (ANALYSIS / "reference-answer.txt").read_text())


@pytest.mark.slow
def test_one_command_draws_the_report_and_the_figures_of_the_pages(tmp_path):
    (tmp_path / "analysis").symlink_to(ANALYSIS)
    (tmp_path / "docs").mkdir()
    without_installing = ("--file", ROOT / "Makefile", "--old-file", "install", f"BIN={BIN}")
    subprocess.run(["make", "figures", *without_installing], cwd=tmp_path, check=True, capture_output=True)
    assert {path.name for path in tmp_path.glob("docs/*")} == {path.name for path in ROOT.glob("docs/*.png")}
    assert "ConvNeXt" in (tmp_path / "figures/reference/index.html").read_text()
