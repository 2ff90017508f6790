"""Real training in this process."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import outcome, tiny_run, train_here, weights
from hypothesis import given, strategies as st

from scaling import ScalingWarning, build_model
from scaling.data.catalog import open_source
from scaling.data.stream import BatchStream
from scaling.study.folder import Study
from scaling.train.data_module import held_out_ranges
from scaling.train.schedules import is_validation_step, learning_rate
from scaling.train.scoring import image_losses, mean_scores, score_sums
from scaling.train.starting import new_network

MODELS = ["ViT-nano", "BiT-nano", "Hybrid-nano"]
NOISY = {"dropout": 0.1, "stochastic_depth": 0.1, "eval_every": 7, "early_stopping": True}


def rates(**settings):
    run = tiny_run(budget="10 steps", lr=1, **settings)
    return [learning_rate(run.config, step, run.steps) for step in range(10)]


def test_schedules():
    assert rates(schedule="wsd", cooldown_fraction=0.3) == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert rates(schedule="linear") == [0.5, 1, *(eighths / 8 for eighths in range(8, 0, -1))]
    assert rates(schedule="cosine")[2:] == pytest.approx([(1 + math.cos(math.pi * i / 8)) / 2 for i in range(8)])
    assert [step for step in range(1, 400) if is_validation_step(step, None)] == [64, 96, 128, 192, 256, 384]


def test_losses_match_their_definitions():
    logits = torch.randn(4, 10)
    labels = torch.tensor([1, 3, 3, 9])
    targets = F.one_hot(labels, 10).float()
    expected = F.cross_entropy(logits, labels, label_smoothing=0.1, reduction="none")
    torch.testing.assert_close(image_losses(logits, targets, "softmax", 0.1), expected)
    expected = -torch.where(targets > 0, logits.sigmoid(), 1 - logits.sigmoid()).log().sum(dim=1)
    torch.testing.assert_close(image_losses(logits, targets, "sigmoid"), expected)


@pytest.mark.parametrize("world", [1, 2, 3, 4, 7])
def test_five_images_with_one_right_score_a_fifth_on_any_number_of_ranks(world):
    targets = F.one_hot(torch.tensor([0, 1, 1, 1, 1])).float()
    shares = [held_out_ranges(5, 2, rank, world) for rank in range(world)]
    assert len({len(batches) for batches in shares}) == 1
    sums = sum(
        score_sums(torch.tensor([[1.0, 0]]).expand(len(batch) or 1, -1), targets[list(batch)], "softmax")
        for batches in shares
        for batch in batches
    )
    assert mean_scores(sums.tolist(), "val")["val/accuracy"] == pytest.approx(0.2)


@given(images=st.integers(1, 300), batch_size=st.integers(1, 40), world=st.integers(1, 9))
def test_every_held_out_image_is_scored_once(images, batch_size, world):
    shares = [held_out_ranges(images, batch_size, rank, world) for rank in range(world)]
    assert sorted(image for batches in shares for batch in batches for image in batch) == list(range(images))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_training_equals_a_plain_pytorch_loop(tmp_path, optimizer):
    run = tiny_run(optimizer=optimizer, budget="6 steps", clip_norm=0.5, label_smoothing=0.1, weight_decay=0.5)
    train_here(tmp_path, run)

    network = new_network(run)
    stream = BatchStream(run, open_source(run.config.data).train)
    kernels = [layer.weight for layer in network.modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    others = [weight for weight in network.parameters() if all(weight is not kernel for kernel in kernels)]
    groups = [{"params": kernels, "weight_decay": 0.5}, {"params": others, "weight_decay": 0}]
    plain = torch.optim.AdamW(groups) if optimizer == "adamw" else torch.optim.SGD(groups, momentum=0.9)
    for step in range(6):
        images, targets = stream.finish(stream.load(step))
        plain.zero_grad()
        F.cross_entropy(network(images), targets.argmax(dim=1), label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        for group in plain.param_groups:
            group["lr"] = learning_rate(run.config, step, 6)
        plain.step()
    # A key's bias has no true gradient, so Adam turns its rounding errors into steps.
    compared = {name: weight for name, weight in network.state_dict().items() if "qkv.bias" not in name}
    trained = weights(tmp_path, run)
    torch.testing.assert_close({name: trained[name] for name in compared}, compared, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "settings", [{"lr": 1e-2}, {"optimizer": "sgd", "lr": 0.1, "loss": "sigmoid", "weight_decay": 0}]
)
def test_every_family_learns_and_reports_the_accuracy_of_its_weights(tmp_path, model, settings):
    run = tiny_run(model=model, budget="150 steps", augmentation="none", schedule="cosine", **settings)
    train_here(tmp_path, run)
    network = build_model(run.architecture).eval()
    test = open_source(run.config.data).test
    network.load_state_dict(weights(tmp_path, run))
    with torch.no_grad():
        logits = network(torch.tensor(test.pixels)[:, None].expand(-1, 3, -1, -1) / 127.5 - 1)
    accuracy = (logits.argmax(dim=1).numpy() == test.classes).mean()
    assert accuracy > 0.35
    assert Study(tmp_path).result(run)["metrics"]["test/accuracy"] == pytest.approx(accuracy, abs=1e-3)


def test_bf16_trains_close_to_fp32_but_not_alike(tmp_path):
    runs = [tiny_run(precision=precision, budget="8 steps") for precision in ("fp32", "bf16")]
    for run in runs:
        train_here(tmp_path, run)
    full, half = (Study(tmp_path).result(run)["metrics"]["val/loss"] for run in runs)
    assert 0 < abs(full - half) < 0.02


def test_early_stopping_reports_the_step_that_was_best_on_validation(tmp_path):
    settings = {"subset": 20, "lr": 3e-2, "eval_every": 10, "budget": "100 steps", "augmentation": "none"}
    last = tiny_run(**settings)
    best = tiny_run(**settings, early_stopping=True)
    train_here(tmp_path, last)
    train_here(tmp_path, best)
    of_last, *history = outcome(tmp_path, last)[0]
    of_best, *_ = outcome(tmp_path, best)[0]
    assert of_last["val/accuracy"] == history[-1]["val/accuracy"] == of_best["val/final_accuracy"]
    assert of_best["val/accuracy"] == max(row["val/accuracy"] for row in history) == of_last["val/best_accuracy"]
    assert of_best["best_step"] < 100
    assert of_best["test/loss"] != of_last["test/loss"]


@pytest.mark.parametrize(("model", "loaders"), [("ViT-nano", 0), ("BiT-nano", 0), ("Hybrid-nano", 1)])
def test_a_branch_and_a_resumed_run_equal_the_same_budget_trained_alone(tmp_path, model, loaders):
    short, long = (tiny_run(model=model, budget=budget, **NOISY) for budget in ("15 steps", "30 steps"))
    shared = tmp_path / "shared"
    assert train_here(shared, short, stop_after=13, loader_workers=loaders) == 13
    assert train_here(shared, short, loader_workers=loaders) == 2
    assert train_here(shared, long, loader_workers=loaders) == 18
    for run in (short, long):
        assert train_here(tmp_path / run.id, run) == run.steps
        assert outcome(shared, run) == outcome(tmp_path / run.id, run)
    assert [path.name for path in shared.rglob("*.ckpt")] == ["step-000000024.ckpt"]


def test_a_longer_run_leaves_a_branch_point_for_a_shorter_one_that_waits(tmp_path):
    short = tiny_run(budget="10 steps")
    long = tiny_run(budget="30 steps")
    train_here(tmp_path, long, siblings=[short], checkpoint_seconds=0)
    assert train_here(tmp_path, short, siblings=[long]) == 2
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1


def test_a_branch_is_charged_the_time_of_its_trunk(tmp_path):
    short = tiny_run(budget="40 steps")
    long = tiny_run(budget="42 steps")
    train_here(tmp_path, short)
    train_here(tmp_path, long)
    study = Study(tmp_path)
    assert study.history(long)[:3] == study.history(short)[:3]
    assert study.result(long)["metrics"]["train_seconds"] > study.history(short)[2]["train_seconds"]


@pytest.mark.parametrize(
    "damage", [lambda content: content[: len(content) // 2], lambda c: c[:9000] + b"flip" + c[9004:]]
)
def test_a_damaged_checkpoint_gives_a_warning_and_the_one_before_it(tmp_path, damage):
    run = tiny_run(log_every=1)
    out = tmp_path / "study"
    train_here(out, run, stop_after=10)
    train_here(out, run, stop_after=4)
    newest, older = Study(out).checkpoints(run).values()
    assert torch.load(older, weights_only=True)["progress"]["step"] == 10
    newest.write_bytes(damage(newest.read_bytes()))
    with pytest.warns(ScalingWarning, match="damaged"):
        assert train_here(out, run) == 10
    train_here(tmp_path / "alone", run)
    assert [row["step"] for row in Study(out).history(run)] == list(range(1, 21))
    assert outcome(out, run) == outcome(tmp_path / "alone", run)


def test_accumulation_matches_one_pass(tmp_path):
    run = tiny_run(optimizer="sgd", lr=0.05)
    train_here(tmp_path / "one", run)
    train_here(tmp_path / "three", run, micro_batch=6)
    torch.testing.assert_close(weights(tmp_path / "three", run), weights(tmp_path / "one", run))
