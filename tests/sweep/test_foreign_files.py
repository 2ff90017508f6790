"""Sweep files that were written for other programs."""

import warnings

import pytest
from helpers import write_sweep

from scaling import InputError, ScalingWarning, plan_sweeps


def test_all_problems_come_in_one_message(tmp_path):
    theirs = {"learning_rat": 0.1, "scheduler": "cos", "dropout": [0, 2], "model": "ViT-nanno"}
    with pytest.raises(InputError, match="5 problems") as caught:
        plan_sweeps(write_sweep(tmp_path, {"method": "random"}, lr=None, **theirs))
    for way_out in ("mean 'lr'", "mean 'schedule'", "dropout cannot be 2", "mean 'ViT-nano'", "run_cap"):
        assert way_out in str(caught.value)


def test_the_usual_names_are_read_as_ours_and_yield_to_an_override(tmp_path):
    theirs = {
        "optimizer.lr": [0.1, 0.2],
        "trainer.max_epochs": 3,
        "wd": 0,
        "optimizer": "Adam",
        "lr": None,
        "budget": None,
    }
    with pytest.warns(ScalingWarning, match=r"read optimizer\.lr as lr, trainer\.max_epochs as budget and wd as"):
        runs = plan_sweeps(sweep := write_sweep(tmp_path, **theirs)).runs
    assert [(run.config.lr, run.config.budget, run.config.weight_decay) for run in runs] == [
        (0.1, "3 epochs", 0),
        (0.2, "3 epochs", 0),
    ]
    (run,) = plan_sweeps(sweep, {"learning_rate": 0.5, "epochs": 1}).runs
    assert (run.config.lr, run.config.budget) == (0.5, "1 epochs")
    with pytest.raises(InputError, match="lr is set twice"):
        plan_sweeps(write_sweep(tmp_path, learning_rate=0.1))
    with pytest.raises(InputError, match=r"unknown key 'teacher\.lr'"):
        plan_sweeps(write_sweep(tmp_path, **{"teacher.lr": 0.1}))


def test_problems_that_need_the_data_come_together_too(tmp_path):
    with pytest.raises(InputError, match=r"(?s)2 problems.*patch_size 5.*patch_size 8"):
        plan_sweeps(write_sweep(tmp_path, patch_size=[4, 5, 8], seed=[0, 1]))


def test_keys_that_would_have_mattered_are_said_to_be_unused(tmp_path):
    theirs = {"program": "train.py", "command": ["${env}", "python", "--lr=0.5"], "metric": {"name": "val_acc"}}
    with pytest.warns(ScalingWarning, match=r"not used here: program.*--lr=0.5.*val_acc"):
        plan_sweeps(write_sweep(tmp_path, theirs))
    with warnings.catch_warnings(action="error", category=ScalingWarning):
        plan_sweeps(write_sweep(tmp_path, {"command": ["scaling", "train"], "metric": {"name": "val/accuracy"}}))


def test_a_subset_may_be_a_fraction(tmp_path):
    plan = plan_sweeps(write_sweep(tmp_path, subset=[0.29, 1e-2, 1.0, 2.0]))
    assert [run.subset_size for run in plan.runs] == [2610, 90, 9000, 2]
    with pytest.warns(ScalingWarning, match="one image"):
        plan_sweeps(write_sweep(tmp_path, subset=1))


@pytest.mark.parametrize("group", ["tuned", "model", "lr"])
@pytest.mark.parametrize("method", [{}, {"method": "random", "run_cap": 9}])
def test_an_override_replaces_one_key_of_a_group_and_keeps_its_others(tmp_path, group, method):
    pairs = [{"model": "ViT-nano", "lr": 0.1}, {"model": "BiT-nano", "lr": 0.2}]
    sweep = write_sweep(tmp_path, method, **{"model": None, "lr": None, group: pairs})

    def planned(**overrides):
        return {(run.config.model, run.config.lr) for run in plan_sweeps(sweep, overrides).runs}

    assert planned(lr=0.5) == {("ViT-nano", 0.5), ("BiT-nano", 0.5)}
    assert planned(model="ViT-micro") == {("ViT-micro", 0.1), ("ViT-micro", 0.2)}


@pytest.mark.parametrize(
    ("key", "spec", "way_out"),
    [
        ("batch_size", {"distribution": "uniform", "min": 16, "max": 64}, "int_uniform"),
        ("bs", {"min": 16.0, "max": 64.0}, "int_uniform"),
        ("subset", {"distribution": "log_uniform_values", "min": 100, "max": 900}, "q_log_uniform_values"),
        ("dropout", {"distribution": "uniform", "min": 1, "max": 5}, "Narrow it"),
    ],
)
def test_a_distribution_that_a_setting_cannot_take_gets_one_message(key, spec, way_out):
    fixed = {"data": {"value": "digits"}, "model": {"value": "ViT-nano"}, "budget": {"value": "9 steps"}}
    with pytest.raises(InputError, match=way_out) as caught:
        plan_sweeps({"method": "random", "run_cap": 5, "parameters": fixed | {key: spec}})
    assert "\n" not in str(caught.value)
