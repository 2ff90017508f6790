"""A table's columns mean what they say: amounts of data, missing losses, units, spreads and names."""

import numpy as np
import pandas as pd
import pytest

from scaling import InputError, compare_families, fit_laws, read_table, to_csv
from scaling.tables.header_units import cost_in


@pytest.fixture
def saved(tmp_path):
    def saved(rows, **options):
        pd.DataFrame(rows).to_csv(tmp_path / "runs.csv", index=False, **options)
        return tmp_path / "runs.csv"

    return saved


def scores(table, **options):
    return [(each.family, round(each.model_value, 4)) for each in compare_families(table, **options).ranking]


def on_three_amounts(column, amounts):
    # ResNet has the better mean and the best single score, and ViT is better on the most data.
    curves = {"resnet34": (60, 88, 84), "deit_small": (30, 60, 86)}
    return [
        {"model": model, column: amount, "seed": seed, "test_acc": score + seed / 10}
        for model, curve in curves.items()
        for amount, score in zip(amounts, curve, strict=True)
        for seed in (-1, 1)
    ]


@pytest.mark.parametrize(
    ("column", "amounts"),
    [
        ("subset", ["5%", "20%", "100%"]),
        ("Subset", [500, "2k", "10k"]),
        ("subset", [0.05, 0.2, "all"]),
        ("subset", [500, 2000, "full"]),
        ("subset", ["1/16", "1/4", "1"]),
        ("subset_size", ["5%", "20%", "100%"]),
        ("config.data_fraction", [0.05, 0.2, 1]),
        ("Train data (%)", [5, 20, 100]),
        ("n_train", [500, 2000, 10000]),
        ("Dataset size", [500, 2000, 10000]),
        ("images_per_class", [5, 20, 100]),
    ],
)
def test_the_largest_amount_of_data_counts(saved, tmp_path, column, amounts):
    path = saved(on_three_amounts(column, amounts))
    (tmp_path / "again.csv").write_text(to_csv(path))
    for table in (path, read_table(path), tmp_path / "again.csv"):
        assert scores(table, cost="none") == [("vit", 0.86), ("resnet", 0.84)]


@pytest.mark.parametrize("values", [["easy", "medium", "hard"], [0, 1, 2], [500, "20%", "50%"]])
def test_subsets_that_are_no_amounts_are_asked_about(saved, values):
    with pytest.raises(InputError, match="--where subset="):
        compare_families(saved(on_three_amounts("subset", values)), cost="none")


def test_a_recipe_is_a_setting(saved):
    assert scores(saved(on_three_amounts("recipe", ["a1", "a2", "a3"])), cost="none")[0] == ("resnet", 0.88)


@pytest.mark.parametrize(("column", "write"), [("subset", "{:g}%".format), ("n_train", lambda share: 500 * share)])
def test_a_law_over_the_amount_of_data_uses_every_amount(saved, column, write):
    rows = [{column: write(share), "val_loss": 0.2 + share**-0.5} for share in (3, 6, 12, 25, 50, 100)]
    (fit,) = fit_laws(saved(rows), column, "val_loss")
    assert (fit.points, fit.params["alpha"]) == pytest.approx((6, 0.5), abs=1e-3)


def with_two_lost_seeds(loss, accuracy):
    good = [("vit_base", 0.20, 0.95), ("resnet101", 0.30, 0.92)]
    rows = [(model, seed, own + seed / 1000, score) for model, own, score in good for seed in range(4)]
    rows[:2] = [("vit_base", seed, loss, accuracy) for seed in range(2)]
    return pd.DataFrame(rows, columns=["model", "seed", "val_loss", "val_acc"]).assign(train_flops=1e16)


@pytest.mark.parametrize("metric", ["val_loss", "val_acc"])
@pytest.mark.parametrize(("loss", "accuracy"), [("NaN", 0.9), ("inf", None), (None, 0.5), (None, None)])
def test_a_seed_without_a_loss_counts_against_its_family(saved, metric, loss, accuracy):
    ranking = compare_families(saved(with_two_lost_seeds(loss, accuracy)), metric).ranking
    assert [(each.family, each.diverged_seeds) for each in ranking] == [("resnet", 0), ("vit", 2)]


def test_a_loss_that_was_only_not_logged_is_no_divergence(saved):
    assert compare_families(saved(with_two_lost_seeds(None, 0.95))).winner == "vit"
    running = with_two_lost_seeds(None, None).assign(state=["running"] * 2 + ["done"] * 6)
    assert compare_families(saved(running), "val_loss").winner == "vit"
    curves = [
        {"seed": seed, "epoch": epoch, "val_loss": None if epoch % 2 == 0 else 1 / epoch}
        for seed in range(2)
        for epoch in range(1, 7)
    ]
    assert len(read_table(saved(curves, na_rep="nan"))) == 12


@pytest.mark.parametrize(
    ("header", "cell", "column", "value"),
    [
        ("Params (M)", 22.1, "params", 22.1e6),
        ("Params (M)", "1.2B", "params", 1.2e9),
        ("#Param. [M]", 22.1, "params", 22.1e6),
        ("params_m", 22.1, "params", 22.1e6),
        ("Parameters (x10^6)", 22.1, "params", 22.1e6),
        ("n_params", "22M", "params", 22e6),
        ("FLOPs (G)", 4.6, "inference_flops", 4.6e9),
        ("GFlops", 4.6, "inference_flops", 4.6e9),
        ("GMACs", 4.6, "inference_flops", 9.2e9),
        ("train_gflops", 500, "train_flops", 5e11),
        ("exaFLOPs", 55, "train_flops", 5.5e19),
        ("Compute (PF-days)", 2, "train_flops", 1.728e20),
        ("time (min)", 3, "train_seconds", 180),
        ("Train time (m)", 3, "train_seconds", 180),
        ("fit_time", 3, "train_seconds", 3),
        ("Latency [ms]", 3, "latency_seconds", 0.003),
        ("Train size (k)", 50, "subset_size", 50_000),
        ("error_pct", 0.5, "error", 0.005),
    ],
)
def test_a_unit_in_a_header_is_applied(saved, header, cell, column, value):
    assert read_table(saved([{"model": "vit", header: cell, "acc": 0.5}]))[column][0] == pytest.approx(value)


@pytest.mark.parametrize("header", ["min", "min_time", "d", "param_groups", "GFLOPs/s", "epoch_time_s", "size"])
def test_a_header_that_only_resembles_a_cost_is_none(header):
    assert cost_in(header) is None


def test_sixteen_parameters_are_not_believed(saved):
    path = saved({"model": ["resnet26", "resnet10t", "vit_tiny"], "Parameters": [16, 5, 6], "acc": [75, 66, 72]})
    with pytest.raises(InputError, match="--column params=Parameters:M"):
        compare_families(path, budget="10M params")
    assert scores(read_table(path, {"params": "Parameters:M"}), budget="10M params")[0] == ("vit", 0.72)
    assert scores(read_table(path, {"params": "Parameters:ones"}), budget="20 params")[0] == ("resnet", 0.75)


@pytest.mark.parametrize("form", ["{} ± 0.3", "{}+/-0.3", "{} (0.3)", "{}% ± 0.3%", r"${} \pm 0.3$"])
def test_a_mean_with_its_spread_is_ranked_and_seeds_are_asked_for(saved, form):
    path = saved({"model": ["vit", "resnet"], "test_acc": [form.format(81.5), form.format(79.0)]})
    assert scores(path, cost="none") == [("vit", 0.815), ("resnet", 0.79)]
    assert "a row for each seed" in str(compare_families(path, cost="none"))


def test_a_column_of_standard_deviations_is_mentioned(saved):
    path = saved({"model": ["vit", "resnet"], "acc_mean": [81.5, 79], "acc_stdev": [0.3, 0.2], "n": 5})
    assert "The spread in acc_stdev is not used" in str(compare_families(path, cost="none"))


def test_timms_names_fall_into_their_families(saved):
    families = {
        **{"convnextv2_tiny.fcmae": "convnext", "ConvNeXt-B": "convnext", "swinv2_cr_small_224": "swin"},
        **{"Swin-T": "swin", "mixer_b16_224": "mixer", "convmixer_768_32": "convmixer", "regnety_160": "regnet"},
        **{"tf_efficientnet_b3": "efficientnet", "efficientnetv2_s": "efficientnet", "evaluator": "evaluator"},
    }
    assert read_table(saved({"model": list(families), "acc": 0.5}))["family"].tolist() == list(families.values())


SIZES, TOKENS = (each.ravel() for each in np.meshgrid(np.geomspace(1e7, 1e10, 4), np.geomspace(1e9, 1e12, 4)))
LAW = {"loss": 1.8 + 480 / SIZES**0.35 + 2000 / TOKENS**0.37}


@pytest.mark.parametrize(
    "columns",
    [
        {"Model Size": SIZES, "Training FLOP": 6 * SIZES * TOKENS},
        {"C": 6 * SIZES * TOKENS, "N": SIZES},
        {"tokens_b": TOKENS / 1e9, "params_m": SIZES / 1e6},
    ],
)
def test_a_joint_law_gives_one_best_size_from_compute_or_from_data(saved, columns):
    sizes = np.geomspace(1e8, 1e11, 10**5)
    losses = 1.8 + 480 / sizes**0.35 + 2000 / (1e22 / 6 / sizes) ** 0.37
    (fit,) = fit_laws(saved(columns | LAW), list(columns), "loss", budgets=[1e22])
    (best,) = fit.compute_optimal.budgets
    assert (best.params, best.y) == pytest.approx((sizes[losses.argmin()], losses.min()), rel=2e-3)


def test_a_joint_law_predicts_at_a_size_and_a_compute():
    table = pd.DataFrame({"params": SIZES, "train_flops": 6 * SIZES * TOKENS} | LAW)
    (fit,) = fit_laws(table, ["params", "train_flops"], "loss", predict=[(1e9, 6e20)])
    assert fit.predictions[0].y == pytest.approx(1.8 + 480 / 1e9**0.35 + 2000 / 1e11**0.37, rel=1e-4)


@pytest.mark.parametrize("column", ["steps", "images_seen", "subset_size"])
def test_no_best_size_is_given_where_the_flops_are_unknown(column):
    with pytest.raises(InputError, match="--budget needs"):
        fit_laws(pd.DataFrame({"params": SIZES, column: TOKENS} | LAW), ["params", column], "loss", budgets=[1e22])
