"""The curve of the best score against the tuning spent."""

from types import SimpleNamespace

import pytest

from scaling.report.evidence import _tuning_exhibit


@pytest.mark.parametrize(
    ("metric", "best"),
    [
        ("val/accuracy", [0.5, 0.7, 0.7]),
        ("val/f1", [0.5, 0.7, 0.7]),
        ("val/auroc", [0.5, 0.7, 0.7]),
        ("val/loss", [0.5, 0.5, 0.4]),
    ],
)
def test_the_best_so_far_goes_the_way_that_the_metric_improves(metric, best):
    pick = SimpleNamespace(family="vit", tuned=False, search_scores=[0.5, 0.7, 0.4])
    finding = SimpleNamespace(chosen_on=metric, subset=100, ranking=[pick], scope={}, budget=1e9, budget_words="1e9")
    assert _tuning_exhibit(SimpleNamespace(answers=[finding])).rows["value"].tolist() == best
