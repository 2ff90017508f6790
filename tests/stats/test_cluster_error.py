"""Intervals on test images that come in groups."""

import numpy as np
import pandas as pd
import pytest

import scaling
from scaling.stats.cluster_error import Clusters
from scaling.stats.estimate import Estimate
from scaling.stats.sampling_error import paired_variance


def standard_error(clusters, answers):
    return clusters.variance(answers.mean(), clusters.intraclass_correlation(answers[None])) ** 0.5


def test_three_patients_of_twenty_images_have_the_error_of_three_answers():
    patients = np.repeat(np.arange(3), 20)
    assert standard_error(Clusters(patients), (patients == 0) * 1.0) == pytest.approx(0.29, abs=0.03)


def test_many_groups_whose_answers_are_independent_cost_little():
    answers = (np.random.default_rng(0).random(4000) < 0.8) * 1.0
    assert standard_error(Clusters(np.arange(4000) // 4), answers) == pytest.approx((0.16 / 4000) ** 0.5, rel=0.07)


@pytest.mark.parametrize("groups", [3, 10, 40])
@pytest.mark.parametrize(("accuracy", "correlation"), [(0.5, 0.999), (0.9, 0.999), (0.7, 0.3)])
def test_intervals_cover_a_score_and_a_lead_nine_times_in_ten(groups, accuracy, correlation):
    random, trials, covered = np.random.default_rng(groups), 300, np.zeros(2)
    shape = np.array([accuracy, 1 - accuracy]) * (1 / correlation - 1)
    for _ in range(trials):
        clusters = Clusters(np.repeat(np.arange(groups), random.integers(5, 30, groups)))
        chances = random.beta(*shape, (2, groups))[:, clusters.of_image]
        one, other = (random.random(chances.shape) < chances) * 1.0
        errors = np.array([one.mean() - accuracy, one.mean() - other.mean()])
        variances = np.array([standard_error(clusters, one) ** 2, paired_variance(one[None], other[None], clusters)])
        low, high = Estimate(errors, variances, clusters.degrees_of_freedom).interval()
        covered += (low <= 0) & (high >= 0)
    # Three standard errors of the simulation below 90%.
    assert (covered / trials >= 0.85).all()


def test_a_lead_on_few_groups_is_no_win_in_an_exported_table_either():
    runs = [
        (family, seed, score + seed / 1000) for family, score in (("vit", 0.8), ("resnet", 0.6)) for seed in range(3)
    ]
    table = pd.DataFrame(runs, columns=["family", "seed", "test/accuracy"]).assign(train_flops=1e12)
    table["test/images"] = 600
    assert scaling.compare_families(table).winner == "vit"
    assert scaling.compare_families(table.assign(**{"test/groups": 6})).winner is None
