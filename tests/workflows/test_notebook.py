"""The library as it is called from a notebook: paths for tables, dicts for sweeps, and results that print."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY, command, write_sweep

import scaling

FASHION = ROOT / "analysis/fashion-mnist.csv"
STUDY = ROOT / "tests/stored/801ef3c/study"


@pytest.mark.parametrize(
    ("name", "table", "arguments"),
    [
        *((name, FASHION, ()) for name in ("compute_points", "data_points", "best_size_points", "shape_points")),
        ("patch_points", "paper", ()),
        ("choice_points", str(STUDY), ("optimizer",)),
        ("curve_points", STUDY, ()),
    ],
)
def test_a_function_of_a_table_takes_its_path(name, table, arguments):
    function = getattr(scaling, name)
    pd.testing.assert_frame_equal(function(table, *arguments), function(scaling.read_table(table), *arguments))


def test_results_print_as_their_commands_do(tmp_path):
    printed = {
        ("compare", FASHION): scaling.compare_families(FASHION),
        ("fit", "paper", "--x", "train_flops", "--y", "imagenet"): scaling.fit_laws("paper", "train_flops", "imagenet"),
        ("plan", write_sweep(tmp_path)): scaling.plan_sweeps(TINY),
    }
    for words, result in printed.items():
        assert command(*words).stdout == f"{result}\n" == f"{result!r}\n"
    assert str(scaling.run_sweeps(TINY, tmp_path, quiet=True)) == f"{tmp_path}: 1 finished; 1 of them trained now."
    assert scaling.to_csv("paper") == command("results", "paper").stdout
    assert command("--version").stdout == f"vit-scaling {scaling.__version__}\n"


@pytest.mark.parametrize(
    "sweep",
    [
        TINY | {"lr": [1e-3, 3e-3], "seed": [0, 1]},
        TINY | {"lr": np.array([1e-3, 3e-3]), "seed": range(2), "data": Path(TINY["data"])},
        TINY | {"lr": {"values": (1e-3, np.float64(3e-3))}, "repeats": {"seed": [0, 1]}, "name": "mine"},
        TINY | {"lr": [1e-3, 3e-3], "case": [{"seed": 0}, {"seed": 1}]},
        {
            "parameters": {k: {"value": v} for k, v in TINY.items()}
            | {"lr": {"values": [1e-3, 3e-3]}, "seed": {"values": [0, 1]}}
        },
    ],
)
def test_a_dict_plans_the_runs_of_its_file(tmp_path, sweep):
    expected = scaling.plan_sweeps(write_sweep(tmp_path, lr=[1e-3, 3e-3], seed=[0, 1])).runs
    assert [run.id for run in scaling.plan_sweeps(sweep).runs] == [run.id for run in expected]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scaling.plan_sweeps({}), "no settings"),
        (lambda: scaling.plan_sweeps(TINY | {"sead": 1}), "Did you mean 'seed'"),
        (lambda: scaling.plan_sweeps(TINY | {"seed": range(10**12)}), "the limit is"),
        (lambda: scaling.plan_run(TINY | {"seed": [0, 1]}), "describe 2 runs"),
        (lambda: scaling.compare_families([1, 2]), "is not a table"),
        (lambda: scaling.curve_points(FASHION), "only a study has"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(scaling.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: scaling.Resources(devices=0),
        lambda: scaling.Resources(device=2),
        lambda: scaling.Run(),
        lambda: scaling.Log(0, 1),
        lambda: scaling.Log(2, "9"),
        lambda: scaling.Log(1, 9, step=1),
        lambda: scaling.Choice(),
        lambda: scaling.Family("mine", "", {"width": [1, 2]}, dict, dict),
        lambda: scaling.Family("mine", "", {}, dict),
        lambda: scaling.Classifier("ViT-nano"),
        lambda: scaling.Classifier(TINY),
        lambda: scaling.RunData(TINY),
        lambda: scaling.RunData(scaling.plan_run(TINY), epoch_steps=-1),
        lambda: scaling.StudyRecorder(None),
        lambda: scaling.WeightAverage("0.9"),
        lambda: scaling.FewShotProbe(3),
        lambda: scaling.Objective(None, None),
    ],
)
def test_a_wrong_argument_to_a_public_class_is_an_input_error(call):
    with pytest.raises(scaling.InputError):
        call()


def test_a_comparison_displays_as_a_table_in_which_names_stay_text():
    rows = pd.DataFrame({"family": ["<i>", "vit"] * 2, "seed": [0, 0, 1, 1], "accuracy": [0.7, 0.5, 0.72, 0.52]})
    comparison = scaling.compare_families(rows, cost="none")
    assert comparison.to_frame().set_index("family")["accuracy"].to_dict() == pytest.approx({"<i>": 0.71, "vit": 0.51})
    assert "<td>&lt;i&gt;</td>" in comparison._repr_html_()
    assert "<i>" not in comparison._repr_html_()
