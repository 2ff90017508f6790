"""Who wins, who is ruled out, and the edges of a comparison."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy import stats

from scaling import InputError, compare_families

WOBBLE = np.array([-0.003, 0, 0.003])


def runs(scores, **columns):
    """Three seeds of each family at one budget."""
    rows = [(name, seed, mean + step) for name, mean in scores.items() for seed, step in enumerate(WOBBLE)]
    return pd.DataFrame(rows, columns=["family", "seed", "test/accuracy"]).assign(**{"train_flops": 1e15} | columns)


def test_without_the_hybrids_the_fashion_mnist_grid_calls_the_resnet():
    assert compare_families(ROOT / "analysis/fashion-mnist.csv", where=["family!=hybrid"]).winner == "resnet"


def test_with_one_setting_each_and_many_seeds_the_margin_is_welchs():
    rng = np.random.default_rng(0)
    vit, resnet = rng.normal(0.8, 0.01, 20), rng.normal(0.79, 0.003, 15)
    table = pd.DataFrame({"family": ["vit"] * 20 + ["resnet"] * 15, "acc": [*vit, *resnet], "seed": range(35)})
    margin = compare_families(table, cost="none").margin
    expected = stats.ttest_ind(vit, resnet, equal_var=False).confidence_interval(0.9)
    assert (margin.low, margin.high) == pytest.approx(expected)


def test_a_far_family_is_ruled_out_and_a_tolerance_settles_a_close_pair():
    table = runs({"vit": 0.801, "resnet": 0.8, "hybrid": 0.7})
    plain = compare_families(table)
    assert (plain.verdict, plain.ruled_out) == ("too close to call", ["hybrid"])
    assert -plain.margin.low < plain.max_regret < 0.01
    loose, tight = (compare_families(table, tolerance=100 * plain.max_regret + step) for step in (0.01, -0.01))
    assert (loose.verdict, loose.winner, tight.verdict) == ("within tolerance", None, "too close to call")
    assert len(str(plain).splitlines()) < 12


@pytest.mark.parametrize(("gap", "is_above_zero"), [(0.006, True), (0.001, False)])
def test_an_interval_above_zero_that_does_not_win_is_explained(gap, is_above_zero):
    comparison = compare_families(runs({"vit": 0.8 + gap, "resnet": 0.8}))
    assert (comparison.verdict, comparison.margin.low > 0) == ("too close to call", is_above_zero)
    assert ("A win takes stronger evidence" in str(comparison)) == is_above_zero


@pytest.mark.parametrize("lost", [{"test/accuracy": np.nan}, {"state": "crashed"}, {"train_flops": 1e18}])
def test_nobody_wins_while_a_family_has_no_score(lost):
    table = pd.concat([runs({"vit": 0.9, "resnet": 0.7}, state="finished"), runs({"hybrid": 0.8}, **lost)])
    comparison = compare_families(table, budget=1e15, tolerance=5)
    assert (comparison.verdict, comparison.winner, comparison.max_regret) == ("incomplete", None, None)
    assert "nobody wins while Hybrid has no score" in str(comparison)


def test_a_diverged_seed_counts_against_its_setting():
    risky = runs({"vit": 0.9}, lr=0.01, state=["finished", "finished", "diverged"])
    safe = runs({"vit": 0.85, "resnet": 0.8}, lr=0.001, state="finished")
    leader = compare_families(pd.concat([risky, safe])).ranking[0]
    assert (leader.lr, leader.value) == pytest.approx((0.001, 0.85))
    crashed = compare_families(pd.concat([risky.replace("diverged", "crashed"), safe])).ranking[0]
    assert crashed.lr == 0.01


def test_a_small_test_set_hides_a_lead_that_seeds_alone_would_show():
    table = runs({"vit": 0.82, "resnet": 0.8})
    assert compare_families(table.assign(**{"test/images": 100_000})).winner == "vit"
    small = compare_families(table.assign(**{"test/images": 500}))
    assert small.winner is None
    assert small.margin.high - small.margin.value == pytest.approx(1.645 * (2 * 0.81 * 0.19 / 500) ** 0.5, rel=0.02)


def test_the_luckiest_of_equal_settings_is_marked_down():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(np.ndindex(2, 20, 3), columns=["family", "lr", "seed"]).assign(train_flops=1e15)
    for standing in compare_families(table.assign(acc=rng.normal(0.8, 0.01, 120))).ranking:
        assert standing.low < 0.8 < standing.model_value
        assert standing.value < standing.model_value


def test_any_column_can_be_compared():
    table = pd.concat(
        [runs({"vit": 0.9, "resnet": 0.7}, optimizer="adamw"), runs({"vit": 0.6, "resnet": 0.8}, optimizer="sgd")]
    )
    comparison = compare_families(table, by="optimizer")
    assert [(standing.family, standing.model) for standing in comparison.ranking] == [
        ("adamw", "vit"),
        ("sgd", "resnet"),
    ]
    assert "optimizer=adamw wins" in str(comparison)
    with pytest.raises(InputError, match="a result of the runs"):
        compare_families(table, by="test/accuracy")


def test_runs_that_were_given_a_time_are_compared_in_seconds():
    vit = runs({"vit": 0.9}, budget="60 seconds", train_seconds=[58, 61, 66], train_flops=9e15)
    resnet = runs({"resnet": 0.8}, budget="1 minutes", train_seconds=[55, 60, 57])
    comparison = compare_families(pd.concat([vit, resnet]))
    assert (comparison.cost, comparison.budget, comparison.winner) == ("seconds", 60, "vit")


def test_costs_on_either_side_of_a_round_number_are_one_budget():
    table = pd.concat([runs({"vit": 0.9}, train_flops=1.02e12), runs({"resnet": 0.8}, train_flops=0.99e12)])
    for budget in (None, 1e12):
        comparison = compare_families(table, budget=budget)
        assert (comparison.winner, {standing.basis for standing in comparison.ranking}) == ("vit", {"measured"})


def test_a_perfect_score_does_not_swallow_the_stretch_before_it():
    table = pd.concat(runs({"vit": a, "resnet": 0.5}, train_flops=f) for f, a in ((1e15, 0.9), (2e15, 0.94), (4e15, 2)))
    table["test/accuracy"] = table["test/accuracy"].clip(upper=1)
    assert 0.96 < compare_families(table, budget=2.83e15).ranking[0].value < 0.99


def test_a_loss_may_be_negative():
    table = pd.concat(runs({"vit": -1 - n, "resnet": 0.5 - n}, train_flops=1e15 * 4**n) for n in range(3))
    comparison = compare_families(table.rename(columns={"test/accuracy": "test_nll"}), budget=8e15)
    assert comparison.winner == "vit"
    assert -3 < comparison.ranking[0].low < comparison.ranking[0].high < -2
