"""The paired bootstrap behind the verdict on pretrained backbones."""

import numpy as np
import pytest
from sklearn import metrics

from scaling.stats.decision import CLEAR_LEVEL
from scaling.stats.held_out import Answers, Bootstrap


def answers(labels, evidence):
    probabilities = np.exp(evidence) / np.exp(evidence).sum(axis=1, keepdims=True)
    return Answers(labels, evidence.argmax(axis=1), probabilities, -np.log(probabilities[range(len(labels)), labels]))


def test_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    model = answers(labels, np.round(np.eye(3)[labels] + rng.normal(size=(200, 3))))
    expected = {
        "accuracy": metrics.accuracy_score(labels, model.predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, model.predicted),
        "f1": metrics.f1_score(labels, model.predicted, average="macro"),
        "auroc": metrics.roc_auc_score(labels, model.probabilities, multi_class="ovr"),
        "loss": metrics.log_loss(labels, model.probabilities),
        2: metrics.recall_score(labels, model.predicted, average=None)[2],
    }
    for metric, value in expected.items():
        bootstrap = Bootstrap(metric, labels, np.arange(200))
        assert bootstrap.score(bootstrap.draws([model])).value == pytest.approx(value, abs=1e-6), metric


@pytest.mark.parametrize(("sizes", "images_a_group"), [((100, 100, 9), 1), ((20, 20, 10), 5)])
def test_equal_models_seldom_get_a_winner_and_intervals_hold(sizes, images_a_group):
    rng = np.random.default_rng(0)
    of_groups = np.repeat(range(3), sizes)
    groups = np.repeat(range(len(of_groups)), images_a_group)
    labels = of_groups[groups]
    bootstrap = Bootstrap("balanced_accuracy", labels, groups)
    scores, winners = [], 0
    for _ in range(400):
        shared = 2 * np.eye(3)[of_groups] + rng.normal(size=(len(of_groups), 3))
        models = [answers(labels, (shared + rng.normal(0, 0.7, shared.shape))[groups]) for _ in range(2)]
        first, second = (bootstrap.draws([model]) for model in models)
        low, high = bootstrap.lead(first, second).interval(CLEAR_LEVEL)
        winners += low > 0 or high < 0
        scores.append(bootstrap.score(first))
    truth = np.mean([score.value for score in scores])
    assert winners / 400 < 0.05
    assert 0.86 < np.mean([score.interval()[0] < truth < score.interval()[1] for score in scores]) < 0.97
