"""Probes on cached features, and calibration."""

import numpy as np
import pytest
import torch
from helpers import tiny_run, train_here
from sklearn.linear_model import LogisticRegression

import scaling
from scaling import InputError
from scaling.data.folds import fold_of_each
from scaling.deploy.held_out import held_out_answers, stored_logits
from scaling.models.trained import backbone_of
from scaling.study.folder import Study
from scaling.train import probing
from scaling.train.calibration import best_temperature, losses_by_temperature
from scaling.train.logistic import NEVER_HELD_OUT, fit_logistic
from scaling.train.probing import fit_probe

pytestmark = pytest.mark.xdist_group("probing")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    run = tiny_run(budget="60 steps", model="BiT-nano", max_val_images=50, max_test_images=0)
    train_here(folder, run)
    return str(Study(folder).run_dir(run))


def probed(folder, backbone, should_stop=bool, **settings):
    run = tiny_run(**{"data": "digits", "model": backbone, "objective": "probe"} | settings)
    study = Study.create(folder)
    study.register([run])
    fit_probe(run, study, scaling.open_source(run.config.data), scaling.Resources(), should_stop)
    return study, run


@pytest.mark.parametrize("balance", [False, True])
def test_the_head_is_scikit_learns_logistic_regression_at_its_penalty(balance):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 500, p=[0.6, 0.3, 0.1])
    features = (rng.normal(size=(3, 40))[labels] / 2 + rng.normal(size=(500, 40))) * np.geomspace(0.1, 10, 40) + 5
    is_fitted = torch.arange(500) < 300
    head = fit_logistic(
        torch.tensor(features).float(),
        torch.eye(3)[labels],
        is_fitted[:, None],
        torch.where(is_fitted, NEVER_HELD_OUT, 0),
        "softmax",
        balance,
    )
    scaled = features / features.var(axis=0).mean() ** 0.5
    theirs = LogisticRegression(C=1 / (300 * head.penalty), class_weight="balanced" if balance else None, tol=1e-8)
    expected = theirs.set_params(max_iter=5000).fit(scaled[:300], labels[:300]).decision_function(scaled[300:])
    logits = (torch.tensor(features[300:]).float() @ head.weight.T + head.bias).numpy()
    assert np.allclose(logits, head.held_out_logits[300:], atol=1e-3)
    # They differ by the temperature.
    assert np.corrcoef(np.diff(logits).ravel(), np.diff(expected).ravel())[0, 1] > 0.9999


@pytest.mark.parametrize("truth", [0.3, 1, 4])
def test_the_temperature_that_made_the_labels_is_found(truth):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * truth * torch.randn(5000, 6, generator=generator)
    labels = torch.multinomial((logits / truth).softmax(dim=1), 1, generator=generator)[:, 0]
    losses = losses_by_temperature(logits, torch.eye(6)[labels], "softmax", 5000)
    assert best_temperature(losses.sum(dim=1).numpy()) == pytest.approx(truth, rel=0.05)


def test_a_few_images_that_are_all_right_do_not_make_a_model_certain():
    targets = torch.eye(2).repeat(4, 1)
    temperature = best_temperature(losses_by_temperature(2 * targets, targets, "softmax", 8).sum(dim=1).numpy())
    assert 0.85 < torch.sigmoid(torch.tensor(2 / temperature)) < 0.97


def test_folds_keep_groups_whole_and_share_out_a_rare_class():
    groups = np.arange(600) // 3
    labels = (groups >= 10) * (1 + groups % 2)
    folds = fold_of_each(labels, groups, 5, seed=0)
    assert (folds.reshape(-1, 3).std(axis=1) == 0).all()
    assert np.bincount(folds[labels == 0]).tolist() == [6] * 5
    assert (folds != fold_of_each(labels, groups, 5, seed=1)).any()


def test_a_probe_keeps_only_its_head_and_loads_as_the_model_that_was_scored(tmp_path, backbone):
    study, run = probed(tmp_path, backbone, folds=5)
    folder = study.run_dir(run)
    source = scaling.open_source("digits")
    metrics = study.result(run)["metrics"]
    assert study.status(run).state == "finished"
    assert (folder / "weights.safetensors").stat().st_size < 4 * 10 * 600
    assert run.epoch_images == len(source.train) + len(source.val)
    assert min(metrics["val/accuracy"], metrics["test/accuracy"]) > 0.8
    stored = stored_logits(folder)["test"]
    (folder / "logits.safetensors").unlink()
    assert np.allclose(held_out_answers(folder, run, source, ["test"])["test"].logits, stored, atol=0.02)


def test_cross_validation_scores_random_labels_at_chance(tmp_path, backbone):
    rng = np.random.default_rng(0)
    data = rng.integers(256, size=(300, 28, 28), dtype=np.uint8), rng.integers(2, size=300)
    run = scaling.plan_run({"data": data, "model": backbone, "objective": "probe", "budget": "1 epochs", "folds": 5})
    study, run = probed(tmp_path, backbone, data=run.config.data, folds=5)
    assert study.result(run)["metrics"]["val/accuracy"] < 0.6


def test_a_second_probe_never_loads_the_backbone_and_an_interrupted_one_goes_on(tmp_path, backbone, monkeypatch):
    monkeypatch.setenv("SCALING_CACHE", str(tmp_path / "cache"))
    loads = []
    monkeypatch.setattr(probing, "backbone_of", lambda run: loads.append(1) or backbone_of(run))
    study, run = probed(tmp_path, backbone, should_stop=lambda: True)
    assert study.status(run).state == "interrupted"
    probed(tmp_path, backbone)
    study, run = probed(tmp_path / "another", backbone, subset=300, balance_classes=True)
    assert (study.status(run).state, len(loads)) == ("finished", 2)


def test_a_fine_tune_starts_from_the_probes_head(tmp_path, backbone):
    study, probe = probed(tmp_path, backbone)
    scores = {}
    for init in ("probe", "random"):
        run = tiny_run(data="digits", model=backbone, init=init, budget="1 steps", lr=1e-7)
        train_here(tmp_path, run)
        scores[init] = study.result(run)["metrics"]["test/accuracy"]
    assert scores["probe"] == pytest.approx(study.result(probe)["metrics"]["test/accuracy"], abs=0.005)
    assert scores["random"] < scores["probe"] - 0.2


def test_training_keys_do_not_make_another_probe_and_misplaced_keys_are_refused(backbone):
    keys = {"data": "digits", "model": backbone, "objective": "probe"}
    assert tiny_run(**keys).id == tiny_run(**keys, lr=1, budget="9 epochs", batch_size=7, augmentation="flip").id
    with pytest.raises(InputError, match="ViT-nano is not one"):
        tiny_run(objective="probe")
    with pytest.raises(InputError, match="only a probe is cross-validated"):
        tiny_run(folds=5)
    with pytest.raises(InputError, match="takes no steps"):
        scaling.Classifier(tiny_run(**keys))
