import json

import numpy as np
import pandas as pd
import pytest
from simulated import accuracy, study

from scaling import InputError, compare_families, read_table

TWICE = {"vit": {}, "resnet": {"cost_factor": 2}}
CROSSING = {"vit": {"alpha": 0.4}, "resnet": {"alpha": 0.2}}


def words(comparison):
    json.dumps(comparison.to_dict(), allow_nan=False)
    return comparison.summary(details=True)


def test_the_paper_resnets_need_about_twice_the_compute_and_hybrids_lead_small_budgets():
    comparison = compare_families(read_table("paper"), "imagenet", "1.1e20 flops")
    assert [standing.family for standing in comparison.ranking] == ["hybrid", "vit", "resnet"]
    (multiplier,) = (m for m in comparison.multipliers if (m.family, m.reference) == ("resnet", "vit"))
    assert 1.8 <= multiplier.value <= 2.4
    assert (multiplier.low, comparison.winner) == (None, None)
    assert "published" in words(comparison)


def test_more_branches_of_the_same_trunks_do_not_narrow_an_interval():
    widths = []
    for count in (5, 40):
        table = study(np.random.default_rng(0), TWICE, run_noise=0, budgets=np.geomspace(1e15, 2e17, 40))
        kept = table["train_flops"].unique()[np.linspace(0, 39, count).astype(int)]
        (multiplier,) = compare_families(table[table["train_flops"].isin(kept)]).multipliers
        widths.append(multiplier.high / multiplier.low)
    assert np.log(widths[1]) == pytest.approx(np.log(widths[0]), rel=0.15)


@pytest.fixture
def table():
    return study(np.random.default_rng(0), TWICE)


def test_the_rate_is_chosen_on_validation_and_an_edge_is_warned_about(table):
    lucky = table.assign(lr=1e-3, **{"val/accuracy": table["val/accuracy"] - 0.05, "test/accuracy": 0.99})
    comparison = compare_families(pd.concat([table.assign(lr=1e-2), lucky]))
    assert [(s.lr, s.value) for s in comparison.ranking] == [(1e-2, s.value) for s in compare_families(table).ranking]
    assert "learning rate, 0.01, is at the edge" in words(comparison)
    worse = lucky.assign(lr=1e-1)
    assert "edge" not in words(compare_families(pd.concat([table.assign(lr=1e-2), lucky, worse])))


def test_a_best_size_at_the_edge_and_unequal_tuning_are_warned_about(table):
    small = table.assign(model="small", params=10, lr=1e-3, **{"val/accuracy": 0.1})
    text = words(compare_families(pd.concat([table.assign(params=99, lr=1e-3), small, small[:27].assign(lr=1)])))
    assert "the best model size, vit-s, is at the edge of its grid (the largest tried)" in text
    assert "not tuned equally" in text


@pytest.mark.parametrize("column", ["data", "stage"])
def test_different_conditions_are_never_pooled(table, column):
    mixed = pd.concat([table.assign(**{column: 32}), table.assign(**{column: 64, "test/accuracy": 0.2})])
    with pytest.raises(InputError, match=f"--where {column}=32"):
        compare_families(mixed)
    assert compare_families(mixed, where={column: "32"}).ranking == compare_families(table).ranking


@pytest.mark.parametrize("dial", ["image_size", "stem_stride", "patch_size"])
def test_a_way_to_be_cheap_is_chosen_and_its_edge_and_its_absence_are_warned_about(table, dial):
    resnets = table[table["family"] == "resnet"]
    cheap, cheaper = (
        resnets.assign(**{dial: size, "val/accuracy": a, "test/accuracy": a}) for size, a in ((8, 0.99), (16, 0.1))
    )
    comparison = compare_families(pd.concat([table.assign(**{dial: 4}), cheap]))
    assert comparison.ranking[0].family == "resnet"
    assert f"resnet: the best {dial}, 8, is at the edge of its grid (the highest tried)" in words(comparison)
    assert "was tried for vit, and several for the others" in words(comparison)
    assert "edge" not in words(compare_families(pd.concat([table.assign(**{dial: 4}), cheap, cheaper])))


def test_an_unknown_setting_is_not_averaged_over(table):
    other = table.assign(eps=2, **{"val/accuracy": 0.1, "test/accuracy": 0.1})
    comparison = compare_families(pd.concat([table.assign(eps=1), other]))
    assert comparison.ranking[0].value == compare_families(table).ranking[0].value
    assert "eps" in comparison.reading.partition("settings")[2].partition(";")[0]


def test_it_says_when_there_is_no_crossing_when_it_extrapolates_and_when_nothing_fits(table):
    assert "no crossing in the measured range" in words(compare_families(table))
    beyond = compare_families(table, budget="1e18 flops")
    assert "Extrapolated" in words(beyond)
    assert beyond.ranking[0].low < accuracy(1e18) < beyond.ranking[0].high
    between = compare_families(table, budget=3e15).ranking[0]
    assert (between.basis, between.value) == ("interpolated", pytest.approx(accuracy(3e15), abs=0.005))
    with pytest.raises(InputError, match="no run fits"):
        compare_families(table, budget="1e9 flops")


def test_a_negative_score_that_rises_is_extrapolated_on_its_own_side_of_zero():
    flops = np.repeat(1e15 * 2.0 ** np.arange(6), 2)
    reward = -100 * (flops / 1e15) ** -0.2 + np.tile([0.1, -0.1], 6)
    runs = pd.DataFrame({"family": "vit", "seed": [0, 1] * 6, "train_flops": flops, "reward": reward})
    (standing,) = compare_families(runs, "reward", budget=1e17, maximize=True).ranking
    assert standing.value == pytest.approx(-100 * 100**-0.2, rel=0.05)


def test_a_small_test_split_is_warned_about(table):
    # At the leader's 82% of 20 images, the binomial standard error is 8.6 points.
    assert "only 20 images. Its own standard error, about 8.6 points" in words(
        compare_families(table.assign(**{"test/images": 20}))
    )
    assert "test split" not in words(compare_families(table.assign(**{"test/images": 10_000})))


@pytest.mark.parametrize("key", ["max_test_images", "max_val_images"])
def test_runs_scored_on_different_images_are_warned_about(table, key):
    assert key in words(compare_families(table.assign(**{key: np.where(table["family"] == "vit", 2000, np.nan)})))
    assert key not in words(compare_families(table.assign(**{key: 2000})))


def test_one_seed_gets_no_interval_and_no_winner(table):
    comparison = compare_families(table[table["seed"] == 0])
    assert (comparison.verdict, comparison.ranking[0].low, comparison.multipliers[0].low) == ("no interval", None, None)


def test_the_cost_changes_the_answer_and_a_loss_is_lower_when_better(table):
    timed = table.assign(train_seconds=table["train_flops"] / np.where(table["family"] == "vit", 1e13, 8e13))
    assert compare_families(timed, budget="30 minutes").winner == "resnet"
    losses = table.assign(**{f"{split}/loss": 1 - table[f"{split}/accuracy"] for split in ("val", "test")})
    by_loss, by_accuracy = compare_families(losses, "test/loss"), compare_families(table)
    assert by_loss.ranking[0].family == "vit"
    assert by_loss.multipliers[0].value == pytest.approx(by_accuracy.multipliers[0].value)


def test_a_crossing_in_data_uses_only_runs_that_every_subset_has():
    table = study(np.random.default_rng(0), CROSSING)
    table = table.assign(subset_size=table["train_flops"] / 1e9, train_flops=1e20)
    longer = table[table["subset_size"] == table["subset_size"].max()].assign(train_flops=2e20)
    longer.loc[longer["family"] == "resnet", ["val/accuracy", "test/accuracy"]] = 0.99
    comparison = compare_families(pd.concat([table, longer]))
    (crossing,) = (c for c in comparison.crossovers if c.axis == "subset_size")
    assert (crossing.status, crossing.after) == ("crossing", "vit")
    assert crossing.value == pytest.approx(1.2e7, rel=0.2)
    assert "crossings in data are for runs of up to 1e20 FLOPs" in words(comparison)
    assert "crossings in data" not in words(compare_families(table))


def test_choosing_a_patch_size_keeps_the_resnets(table):
    vits, resnets = table[table["family"] == "vit"], table[table["family"] == "resnet"]
    better = vits.assign(patch_size=8, **{"val/accuracy": 0.99, "test/accuracy": 0.99})
    mixed = pd.concat([vits.assign(patch_size=16), better, resnets])
    for patches in (mixed["patch_size"], mixed["patch_size"].astype("Int64")):
        ranking = compare_families(mixed.assign(patch_size=patches), where={"patch_size": "16"}).ranking
        assert [(s.family, s.value) for s in ranking] == [(s.family, s.value) for s in compare_families(table).ranking]
    with pytest.raises(InputError, match="no run has patch_size=4"):
        compare_families(mixed, where={"patch_size": "4"})


def test_a_score_named_like_one_of_our_settings_does_not_split_the_seeds(table):
    comparison = compare_families(table.assign(loss=1 - table["test/accuracy"], precision=table["val/accuracy"]))
    assert comparison.ranking == compare_families(table).ranking


def test_a_misspelt_family_does_not_pass_in_silence(table):
    table.loc[0, "family"] = "vitt"
    text = words(compare_families(table))
    assert "vit-s is listed under the families vit and vitt" in text
    assert "This budget is where vitt ends" in text


@pytest.mark.parametrize(("scores", "at_the_edge"), [([0.7, 0.8, 0.75], False), ([0.7, 0.75, 0.8], True)])
def test_the_rates_of_a_grid_count_whatever_time_their_runs_happened_to_take(scores, at_the_edge):
    runs = {"family": "vit", "lr": [1e-4, 3e-4, 1e-3], "train_seconds": [1000, 1010, 1300], "val/accuracy": scores}
    assert ("the best learning rate" in words(compare_families(pd.DataFrame(runs)))) == at_the_edge
