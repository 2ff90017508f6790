"""Probes, fine-tuning, and VTAB-1k's protocol."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import torch
from helpers import command, outcome, tiny_run, train_here, weights, write_sweep
from pictures import encoded, picture, put

import scaling
from scaling import evaluate_transfer, load_trained, open_source
from scaling.data.source import capped_indices
from scaling.data.transforms.framing import Framing
from scaling.launch.launcher import Launcher
from scaling.models.positions import resize_positions
from scaling.models.ridge import ridge
from scaling.study.folder import Study
from scaling.study.tasks import suite_means, vtab_tasks
from scaling.tables.paper import published
from scaling.train.features import Extractor
from scaling.train.starting import new_network
from scaling.transfer.fewshot import probe_predictions, support_set
from scaling.transfer.finetune import finetune_settings, with_warmup
from scaling.transfer.scores import has_scores, keep_scores, score_of
from scaling.transfer.tasks import Task
from scaling.workflows.transfer import score_requested

MODELS = ["ViT-nano", "BiT-nano", "Hybrid-nano"]


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    runs = {model: tiny_run(model=model, pre_logits=True, budget="200 steps", augmentation="none") for model in MODELS}
    for run in runs.values():
        train_here(folder, run)
    return folder, runs


@pytest.fixture
def folders(trained_once, tmp_path):
    study = Study(shutil.copytree(trained_once[0], tmp_path / "study"))
    return {model: study.run_dir(run) for model, run in trained_once[1].items()}


@pytest.mark.parametrize(("examples", "features"), [(20, 50), (50, 20)], ids=["dual", "primal"])
def test_ridge_matches_least_squares_on_the_augmented_system(examples, features):
    inputs, targets = np.random.default_rng(0).normal(0, 9, (2, examples, features))
    system = np.vstack([inputs, 32 * np.eye(features)]), np.vstack([targets, np.zeros((features, features))])
    np.testing.assert_allclose(ridge(inputs, targets), np.linalg.lstsq(*system)[0], atol=1e-10)


def test_the_probe_ignores_the_scale_of_features_and_survives_a_constant_one():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    features = np.hstack([np.eye(3)[labels] + rng.normal(0, 0.1, (60, 3)), np.ones((60, 1))]) * [1e-2, 1, 1e4, 7] + 50
    assert (probe_predictions(features[:30], labels[:30, None], features[30:], 3) == labels[30:]).all()


def test_support_sets_are_balanced_nest_and_follow_their_seed():
    source = open_source("digits")
    (few, _), (many, places), (other, _) = (support_set(source, *case) for case in ((5, 0), (25, 0), (5, 1)))
    assert np.bincount(source.train.labels(many)[:, 0]).tolist() == [25] * 10
    assert few.tolist() == many[places < 5].tolist() != other.tolist()


def test_features_are_computed_once_for_each_weights_and_preprocessing(folders):
    network = load_trained(folders["ViT-nano"]).network()
    seen = []
    network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    extractor = Extractor(network.eval, Framing(28), torch.device("cpu"), "weights")
    split = open_source("digits").test
    first = extractor.features(split, np.array([5, 2, 9]), "key").values
    assert np.array_equal(extractor.features(split, np.array([9, 7, 5]), "key").values[[0, 2]], first[[2, 0]])
    replace(extractor, framing=Framing(28, 0.5)).features(split, np.array([5, 2]), "key")
    replace(extractor, name="other").features(split, np.array([5]), "key")
    assert seen == [3, 1, 2, 1]
    assert np.abs(first).max() <= 1  # They come after the pre-logits tanh.


def by_the_book(folder, components=None):
    """The paper's 10-shot probe on digits, written out, perhaps on the features' first principal components."""
    network = load_trained(folder).network()
    source = open_source("digits")
    accuracies = []
    network.head.fc[1].fc = torch.nn.Identity()

    def read(split, indices):
        pixels = split.render(split.load(indices, Framing(28)), Framing(28))
        return network(pixels / 127.5 - 1).detach().double().numpy(), split.labels(indices)[:, 0]

    def reduced(features):
        if not components:
            return features
        sample, _ = read(source.train, capped_indices(source.train, 2000))
        scale = np.where(sample.std(0) > 0, sample.std(0), 1)
        directions = np.linalg.svd((sample - sample.mean(0)) / scale, full_matrices=False).Vh[:components]
        return features / scale @ directions.T

    queries, truth = read(source.test, capped_indices(source.test, 200))
    queries = reduced(queries)
    for seed in range(3):
        support, labels = read(source.train, support_set(source, 10, seed)[0])
        support = reduced(support)
        x, asked = (
            np.c_[(f - support.mean(0)) / (support.std(0) + 1e-5), np.full(len(f), 100)] for f in (support, queries)
        )
        solution = np.linalg.inv(x.T @ x + 1024 * np.eye(x.shape[1])) @ x.T @ (2 * np.eye(10)[labels] - 1)
        accuracies.append(np.mean((asked @ solution).argmax(1) == truth))
    return np.mean(accuracies)


def test_a_probe_at_equal_width_reads_principal_components_into_a_column_of_its_own(folders, tmp_path):
    folder = folders["BiT-nano"]
    probe = ("transfer", folder, "--tasks", "digits", "--shots", 10, "--max-test-images", 200)
    command(*probe)
    command(*probe, "--features", 6)
    row = scaling.read_table(tmp_path / "study").set_index("model").loc["BiT-nano"]
    assert row["fewshot/digits-6d/10shot"] == pytest.approx(by_the_book(folder, components=6))
    assert row["fewshot/digits/10shot"] == pytest.approx(by_the_book(folder))
    with pytest.raises(scaling.InputError, match="--features 900 is more than a model has"):
        evaluate_transfer(folder, "digits", features=900)


def test_a_study_is_probed_afterwards_and_its_own_data_is_not_called_transfer(folders, tmp_path):
    asked = (
        "transfer",
        tmp_path / "study",
        "--tasks",
        "suite",
        "--tasks",
        "digits",
        "--shots",
        10,
        "--max-test-images",
        200,
        "--json",
    )
    scores = json.loads(command(*asked).stdout)
    assert {score["task"] for score in scores if not score["is_transfer"]} == {"fashion-mnist-small"}
    assert "vtab" not in json.dumps(scores).lower()
    table = scaling.read_table(tmp_path / "study")
    assert table.set_index("model")["fewshot/digits/10shot"]["BiT-nano"] == pytest.approx(
        by_the_book(folders["BiT-nano"])
    )
    assert "fewshot/fashion-mnist-small/10shot" not in table
    assert table["fewshot/suite_real/10shot"].equals(table["fewshot/digits/10shot"])
    comparison = scaling.compare_families(table, "fewshot/digits/10shot", "1 hours")
    assert (comparison.chosen_on, len(comparison.ranking)) == ("val/accuracy", 3)
    assert (scaling.write_report(table, tmp_path / "report").parent / "figures/fewshot.png").exists()


def test_one_sweep_key_probes_during_and_after_training_without_changing_the_run(tmp_path):
    settings = {"eval_every": 5, "early_stopping": True}
    out = tmp_path / "study"
    run = tiny_run(**settings)
    scaling.run_sweeps(write_sweep(tmp_path, **settings, transfer="digits", probe_in_training=True), out)
    metrics, *history = outcome(out, run)[0]
    probed = {row["step"]: row["fewshot/digits/5shot"] for row in history}
    assert list(probed) == [5, 10, 15, 20]
    assert metrics["fewshot/digits/5shot"] == pytest.approx(probed[metrics["best_step"]])
    train_here(tmp_path / "plain", run)
    assert outcome(out, run)[1] == outcome(tmp_path / "plain", run)[1]

    assert scaling.run_sweeps(
        write_sweep(tmp_path, **settings, transfer=["digits", "shapes-count"]), out
    ).finished_before
    assert "fewshot/shapes-count/25shot" in scaling.read_table(out)


def test_a_sweep_takes_again_the_scores_that_had_fewer_shots_or_test_images(folders, tmp_path):
    evaluate_transfer(folders["ViT-nano"], "digits", shots=[1])
    evaluate_transfer(folders["BiT-nano"], "digits", max_test_images=20)
    study = Study(tmp_path / "study")
    mixed = scaling.compare_families(scaling.read_table(study.path), "fewshot/digits/1shot", "1 hours")
    assert "fewshot-digits scores differ from run to run in their test images" in " ".join(mixed.warnings)
    asking = [
        r.model_copy(update={"config": r.config.model_copy(update={"transfer": ("digits",)})}) for r in study.runs()
    ]
    score_requested(study, asking, Launcher(scaling.Resources(), scaling.WorkerPool()))
    scores = scaling.read_table(tmp_path / "study").set_index("model")["fewshot/digits/10shot"]
    assert scores.notna().all()
    assert not scores.attrs["notes"]
    assert scores["BiT-nano"] == evaluate_transfer(folders["BiT-nano"], "digits", shots=[10])[0].accuracy


def test_a_score_from_other_settings_does_not_pass_for_the_protocols_own(folders, tmp_path):
    task = Task("digits")
    usual, hasty = (load_trained(folders[model]) for model in MODELS[:2])
    for trained, overrides in ((usual, {}), (hasty, {"budget": "2 steps"})):
        score = score_of(trained, task, "finetune", None, accuracy=0.5, test_images=task.test_images(None))
        keep_scores(trained, task, [score], overrides)
    assert [has_scores(Path(t.spec), t.run, task, "finetune") for t in (usual, hasty)] == [True, False]
    (note,) = scaling.read_table(tmp_path / "study").attrs["notes"]
    assert "finetune-digits scores differ from run to run in their settings" in note


def test_each_protocol_has_a_column_of_its_own_on_a_runs_own_data_too():
    run = tiny_run()
    pretraining_task = Task("fashion-mnist-small")
    other = Task("digits")
    columns = [task.column(run, protocol) for task in (pretraining_task, other) for protocol in ("finetune", "vtab")]
    assert columns == [
        f"probe/{pretraining_task.name}/finetune",
        f"probe/{pretraining_task.name}/vtab",
        "finetune/digits",
        "transfer/digits",
    ]
    assert suite_means(dict.fromkeys(columns, 0.5) | {"transfer/digits": 0.25}) == {"transfer/suite_real": 0.25}


def test_resizing_197_positions_to_577_keeps_the_class_position_and_matches_scipy():
    table = torch.randn(1, 197, 8)
    resized = resize_positions(table, 577, prefix_tokens=1)
    assert torch.equal(resized[0, 0], table[0, 0])
    zoomed = scipy.ndimage.zoom(table[0, 1:].view(14, 14, 8).numpy(), (24 / 14, 24 / 14, 1), order=1)
    np.testing.assert_allclose(resized[0, 1:].view(24, 24, 8), zoomed, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_fine_tuning_starts_from_the_body_under_a_zero_head_and_resumes_exactly(folders, tmp_path, model):
    run = tiny_run(model=str(folders[model]), data="digits", image_size=42, recipe="finetune", weight_average=0.8)
    network = new_network(run)
    before = load_trained(folders[model]).weights
    assert not network(torch.randn(2, 3, 42, 42)).any()
    kept = {name: weight for name, weight in network.state_dict().items() if not name.startswith(("head", "pos_embed"))}
    torch.testing.assert_close(kept, {name: before[name] for name in kept})
    assert (run.row()["stage"], run.architecture.pre_logits) == ("finetune", False)
    train_here(tmp_path / "a", run, stop_after=7)
    train_here(tmp_path / "a", run)
    train_here(tmp_path / "b", run)
    assert outcome(tmp_path / "a", run) == outcome(tmp_path / "b", run)


def test_weight_averaging_is_the_debiased_moving_average(tmp_path):
    averaged = tiny_run(budget="2 steps", weight_average=0.5)
    plain = tiny_run(budget="2 steps")
    train_here(tmp_path, averaged)
    train_here(tmp_path, plain)
    (first,) = Study(tmp_path).checkpoints(plain).values()
    one = torch.load(first, weights_only=True)["weights"]
    two = weights(tmp_path, plain)
    torch.testing.assert_close(weights(tmp_path, averaged), {name: one[name] / 3 + 2 * two[name] / 3 for name in two})


def test_the_protocols_have_the_papers_constants(folders):
    trained = load_trained(folders["ViT-nano"])
    trained = replace(trained, architecture=scaling.resolve_model("ViT-B/16")[1])
    small, vtab = (with_warmup(finetune_settings(trained, Task("digits"), p, {})) for p in ("finetune", "vtab"))
    assert [small[key] for key in ("budget", "warmup_steps", "image_size")] == ["500 steps", 100, 384]
    assert small["lr"] == [0.001, 0.003, 0.01, 0.03]
    assert [vtab[key] for key in ("budget", "lr", "subset", "max_val_images")] == ["2500 steps", 0.01, 800, 200]
    config = tiny_run(recipe="finetune", batch_size=512).config
    assert (config.optimizer, config.momentum, config.schedule, config.weight_decay, config.clip_norm) == (
        "sgd",
        0.9,
        "cosine",
        0,
        1,
    )


def test_table_9_gives_both_means_and_eighteen_tasks_give_neither():
    rows = published("table9_vtab").query("model == 'ViT-H/14'")
    columns = dict(zip("vtab/" + rows["task"], rows["accuracy"], strict=True))
    means = suite_means(columns)
    assert (round(means["vtab/mean_of_tasks"], 2), round(means["vtab/mean_of_groups"], 2)) == (77.63, 79.57)
    del columns["vtab/kitti"]
    assert set(suite_means(columns)) == {"vtab/natural", "vtab/specialized"}


def write_vtab(root, names, test_shift=0):
    for seed, name in enumerate(names):
        # A class can be missing from train800.
        lists = {
            "train800": [0, 1] * 4 if name == "sun397" else [0, 1, 2, 0, 1, 2, 0, 1],
            "val200": [0, 1, 2],
            "test": [0, 1, 2] * 2,
        }
        for place, (split, labels) in enumerate(lists.items()):
            for number, label in enumerate(labels):
                put(
                    root / name / f"images/{split}/{number}.png",
                    encoded(
                        picture(0, 1000 * seed + 100 * place + number)
                        .convert("L")
                        .point(lambda grey, at=label: grey // 3 + 100 * at)
                    ),
                )
            shift = test_shift * (split == "test")
            lines = [f"images/{split}/{number}.png {(label + shift) % 3}\n" for number, label in enumerate(labels)]
            put(root / name / f"{split}.txt", "".join(lines).encode())
    return root


QUICK = {"budget": "12 steps", "batch_size": 11, "image_size": 28, "lr": [1e-7, 0.1]}


@pytest.mark.long
def test_nineteen_tasks_run_through_the_whole_protocol(folders, tmp_path):
    root = write_vtab(tmp_path / "vtab-1k", vtab_tasks())
    scores = {s.task: s for s in evaluate_transfer(folders["ViT-nano"], str(root), "vtab", overrides=QUICK, workers=1)}
    assert scores["mean_of_tasks"].accuracy == pytest.approx(np.mean([scores[task].accuracy for task in vtab_tasks()]))
    assert scores["mean_of_tasks"].accuracy > 0.6

    runs = scaling.read_table(tmp_path / "study/transfer")
    trials = runs[~runs["refit"]]
    finals = runs[runs["refit"]].set_index("data")
    assert (len(trials), len(finals)) == (38, 19)
    assert trials["test/accuracy"].isna().all()
    assert finals["val/accuracy"].isna().all()
    assert set(finals["images_seen"] / finals["epochs"]) == {11}
    assert list(finals["augmentation"][["cifar", "kitti", "dsprites_ori", "dsprites_loc"]]) == [
        "inception",
        "flip",
        "crop",
        "none",
    ]

    row = scaling.read_table(tmp_path / "study").set_index("model").loc["ViT-nano"]
    assert row["vtab/mean_of_groups"] == scores["mean_of_groups"].accuracy
    assert row["vtab/dtd/flops"] == finals["train_flops"]["dtd"] != row["train_flops"]
    assert (
        "published"
        in (scaling.write_report(tmp_path / "study", tmp_path / "r").parent / "figures/vtab.csv").read_text()
    )


@pytest.mark.slow
def test_wrong_test_labels_change_the_score_but_not_the_chosen_rate(folders, tmp_path):
    roots = [write_vtab(tmp_path / str(shift), ["dtd"], shift) for shift in (0, 1)]
    true, shuffled = (
        evaluate_transfer(folders["BiT-nano"], str(root), "vtab", overrides=QUICK, workers=1) for root in roots
    )
    assert [score.task for score in true] == ["dtd"]
    assert true[0].lr == shuffled[0].lr == 0.1
    assert true[0].accuracy > shuffled[0].accuracy
