"""How an answer with several budgets and subsets is said."""

from dataclasses import replace

from helpers import ROOT

import scaling
from scaling.asking.answer import Answer, Finding, Pick
from scaling.stats.caution import Caution


def test_a_grid_of_answers_opens_with_all_its_verdicts():
    table, findings = scaling.read_table(ROOT / "analysis/fashion-mnist.csv"), []
    settings = {family: Pick({"model": family}) for family in ("vit", "resnet", "hybrid")}
    close = scaling.compare_families(table)
    cases = {
        (1e12, 500): replace(close, verdict="winner", winner="resnet"),
        (1e12, 54000): replace(close, verdict="within tolerance"),
        (4e12, 500): close,
        (4e12, 54000): replace(close, verdict="nothing learnt"),
    }
    for (budget, subset), comparison in cases.items():
        findings.append(Finding(replace(comparison, budget=budget), subset, settings, "model", "spend"))
    printed = str(Answer("photos", findings, 10**13, 60.0, 12, 12, "index.html", "answer.yaml"))
    assert printed.splitlines()[:5] == [
        "Who leads on photos, and by how many points",
        "              500 images    54k images",
        "  4e12 FLOPs  ResNet +0.8?  no leader",
        "  1e12 FLOPs  ResNet +0.8   (ResNet +0.8)",
        "  ( ) is within the tolerance and ? is undecided.",
    ]
    assert "With more" not in printed
    assert "With more data" in str(Answer("photos", findings[:2], 10**13, 60.0, 12, 12, "index.html", "answer.yaml"))


def test_a_caution_is_said_once_with_the_places_that_it_holds_at():
    close = scaling.compare_families(ROOT / "analysis/fashion-mnist.csv")
    findings = [Finding(replace(close, budget=budget), 500, {}, "model", "spend") for budget in (1e12, 4e12)]
    cautions = [
        Caution("failed runs", {"count": 2}, family, (budget, 500))
        for family, budget in (("vit", 1e12), ("vit", 4e12), ("resnet", 4e12))
    ]
    everywhere, there = Answer("photos", findings, 1, 1.0, 1, 1, "", "", cautions=cautions).warnings
    assert everywhere.startswith("ViT: 2 of its runs failed.")
    assert "FLOPs" not in everywhere
    assert there.endswith("(At 4e12 FLOPs and 500 training images.)")
