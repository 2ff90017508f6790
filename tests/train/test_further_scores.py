"""F1, AUROC and the loss, against scikit-learn, and their standard errors against repeated test sets."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from scaling.train.tally import Tally


def scored(shares, images, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), images, p=shares)
    targets = np.eye(len(shares))[labels]
    logits = torch.tensor(rng.normal(size=targets.shape) + 1.5 * targets + np.log(shares) / 2, dtype=torch.float32)
    tally = Tally(len(shares), "softmax", logits.device)
    tally.add(logits, torch.tensor(targets, dtype=torch.float32))
    row = tally.scores("test", labels, logits.argmax(1).numpy(), "abcde")
    return row | {"test/loss": metrics.log_loss(labels, logits.double().softmax(1))}, labels, logits.double().softmax(1)


SHARES = pytest.mark.parametrize("shares", [[0.9, 0.1], [0.5, 0.2, 0.1, 0.1, 0.1]])


@SHARES
def test_f1_and_auroc_are_scikit_learns(shares):
    row, labels, probabilities = scored(shares, 800, 0)
    assert row["test/f1"] == pytest.approx(metrics.f1_score(labels, probabilities.argmax(1), average="macro"))
    areas = [metrics.roc_auc_score(labels == at, probabilities[:, at]) for at in range(len(shares))]
    assert row["test/auroc"] == pytest.approx(np.mean(areas), abs=2e-4)


@SHARES
def test_their_standard_errors_are_the_spread_over_test_sets(shares):
    rows = [scored(shares, 400, seed)[0] for seed in range(150)]
    for name in ("test/f1", "test/auroc", "test/loss"):
        spread = np.std([row[name] for row in rows])
        assert 0.85 < np.mean([row[f"{name}_se"] for row in rows]) / spread < 1.3, name
