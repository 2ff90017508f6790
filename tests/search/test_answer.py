"""How an answer with several budgets and subsets is said."""

from dataclasses import replace

from helpers import ROOT
from scaling.search.answer import Answer, Finding

import scaling


def test_a_grid_of_answers_opens_with_all_its_verdicts():
    table, findings = scaling.read_table(ROOT / "analysis/fashion-mnist.csv"), []
    settings = {family: {"model": family} for family in ("vit", "resnet", "hybrid")}
    close = scaling.compare_families(table)
    cases = {
        (1e12, 500): replace(close, verdict="winner", winner="resnet"),
        (1e12, 54000): replace(close, verdict="within tolerance"),
        (4e12, 500): close,
        (4e12, 54000): replace(close, extrapolated=True),
    }
    for (budget, subset), comparison in cases.items():
        findings.append(Finding(replace(comparison, budget=budget), subset, settings, "model", "spend"))
    printed = str(Answer("photos", findings, 10**13, 60.0, 12, 12, "index.html", "answer.yaml"))
    assert printed.splitlines()[:5] == [
        "Who leads on photos, and by how many points",
        "              500 images    54k images",
        "  4e12 FLOPs  ResNet +0.8?  ResNet +0.8?*",
        "  1e12 FLOPs  ResNet +0.8   (ResNet +0.8)",
        "  ( ) is within the tolerance, ? is undecided and * is extrapolated.",
    ]
    assert "With more" not in printed
    assert "With more data" in str(Answer("photos", findings[:2], 10**13, 60.0, 12, 12, "index.html", "answer.yaml"))
