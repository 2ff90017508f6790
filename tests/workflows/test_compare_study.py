"""Comparing runs that were really trained: what a study knows that a table does not."""

import numpy as np
import pytest
from helpers import tiny_run, train_here

import scaling
from scaling.stats.candidates import find_candidates
from scaling.stats.sampling_error import SamplingError
from scaling.study.folder import Study, read_right_answers
from scaling.tables.metric import Metric
from scaling.tables.read import as_table

MODELS = ("ViT-nano", "BiT-nano")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paired")
    runs = [tiny_run(model=model, seed=seed, budget="60 steps") for model in MODELS for seed in range(3)]
    for run in runs:
        train_here(folder, run)
    return Study(folder), runs


def test_the_test_sets_error_is_paired_as_resampling_its_images_has_it(trained):
    study, runs = trained
    right = np.array([read_right_answers(study.run_dir(run)) for run in runs], float)
    assert right.mean(axis=1) == pytest.approx([study.result(run)["metrics"]["test/accuracy"] for run in runs])
    table = scaling.read_table(study.path)
    loose = table.copy()
    loose.attrs = {}
    seeds_only, paired, unpaired = (
        scaling.compare_families(results, cost="images").margin
        for results in (loose.drop(columns="test/images"), table, loose)
    )
    assert seeds_only.value == paired.value == unpaired.value
    assert paired.high < unpaired.high

    read = as_table(study.path)
    metric = Metric.of(read)
    sampling = SamplingError(read, metric)
    points = find_candidates(read, metric).points
    variance = sampling.paired_share(points.iloc[0], points.iloc[1]) * sampling.variance(points["value"]).sum()
    # Gaps from different seeds share only the images, so their covariance over resamples is the test set's part.
    kinds, counts = np.unique((right[:3, None] - right[3:]).reshape(9, -1), axis=1, return_counts=True)
    draws = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), size=400_000)
    covariance = np.cov(kinds @ draws.T / counts.sum())
    share_no_run = np.kron(1 - np.eye(3), 1 - np.eye(3)) > 0
    assert variance == pytest.approx(covariance[share_no_run].mean(), rel=0.1)


def test_fine_tunes_of_different_runs_are_not_seeds_of_one(trained, tmp_path):
    study, runs = trained
    for run in runs[:2]:
        train_here(tmp_path, tiny_run(model=str(study.run_dir(run)), data="digits", budget="4 steps"))
    table = scaling.read_table(tmp_path)
    assert table["config_id"].nunique() == 2
    assert scaling.compare_families(table).ranking[0].seeds == 1
