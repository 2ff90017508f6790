"""Parameters, inference FLOPs and latency as budgets."""

import pandas as pd
import pytest
from helpers import tiny_run, train_here

import scaling
from scaling import InputError, compare_families

MODELS = [("vit", 1e5, 0.70), ("vit", 1.04e6, 0.90), ("resnet", 2e5, 0.75), ("resnet", 9e5, 0.80)]


@pytest.fixture
def table():
    rows = [
        {"family": family, "model": f"{family}-{params:g}", "params": params, "inference_flops": 100 * params}
        | {"seed": seed, "train_flops": 1e12, "latency_seconds": params / 1e8 * luck, "hardware": "one"}
        | dict.fromkeys(["val/accuracy", "test/accuracy"], score + seed / 1000)
        for family, params, score in MODELS
        for seed, luck in enumerate((0.5, 1, 1.3))
    ]
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("cost", "tight", "loose"),
    [
        (None, "1M params", "2M parameters"),
        ("params", "1e6", 1.04e6),
        ("inference-flops", "1e8 flops", "1e9"),
        (None, "10 ms", "11ms"),
        ("latency", "0.01 s", "1 second"),
    ],
)
def test_a_limit_in_use_is_strict_and_takes_only_models_that_exist(table, cost, tight, loose):
    for budget, winner, value in ((tight, "resnet", 0.801), (loose, "vit", 0.901)):
        comparison = compare_families(table, budget=budget, cost=cost)
        assert (comparison.winner, comparison.ranking[0].seeds, comparison.extrapolated) == (winner, 3, False)
        assert comparison.ranking[0].value == pytest.approx(value)
        assert comparison.summary(details=True).startswith("At most")


def test_a_bare_latency_is_refused_and_unequal_training_is_pointed_out(table):
    with pytest.raises(InputError, match="seconds or milliseconds"):
        compare_families(table, budget="10", cost="latency")
    assert not any("not trained alike" in warning for warning in compare_families(table, cost="params").warnings)
    table.loc[table["family"] == "vit", "train_flops"] *= 10
    assert any("not trained alike" in warning for warning in compare_families(table, cost="params").warnings)


def test_a_study_records_each_cost_and_draws_it(tmp_path):
    for model in ("ViT-nano", "BiT-nano"):
        train_here(tmp_path, tiny_run(model=model, data="digits", budget="3 steps"))
    train_here(tmp_path, tiny_run(model=str(next(tmp_path.glob("runs/*"))), data="digits", freeze="body"))
    table = scaling.read_table(tmp_path)
    described = scaling.describe_models(table["model"], image_size=8, classes=10)
    assert table["inference_flops"].tolist() == [row["forward_flops"] for row in described]
    assert table["latency_seconds"].gt(0).all()
    scaling.write_report(tmp_path, tmp_path / "report", cost="latency", where="stage=pretrain")
    assert len(pd.read_csv(tmp_path / "report/figures/compute.csv")["latency_seconds"].dropna()) == 2
