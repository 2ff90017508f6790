import itertools
import json

import numpy as np
import pandas as pd
import pytest
from simulated import accuracy, study

from scaling import InputError, fit_laws, read_table

COMPUTE = np.geomspace(1e15, 1e21, 13)
EXACT = pd.DataFrame({"C": COMPUTE, "error": 0.1 + 0.5 * (COMPUTE / 1e15) ** -0.3})


@pytest.mark.parametrize("unit", [1, 1e-18, 1e9])
def test_floor_and_exponent_are_recovered_in_any_unit(unit):
    (fit,) = fit_laws(EXACT.assign(C=COMPUTE * unit), "C", "error", predict=[1e23 * unit], targets=[0.105, 0.09])
    assert (fit.params["e"], fit.params["alpha"]) == pytest.approx((0.1, 0.3), abs=1e-3)
    assert fit.params["a"] == pytest.approx(0.5 * (1e15 * unit) ** 0.3, rel=1e-3)
    assert fit.backtest.error < 1e-4
    assert fit.predictions[0].y == pytest.approx(0.1 + 0.5 * 1e8**-0.3)
    reached, never = fit.requirements
    assert reached.low < reached.x == pytest.approx(1e15 * unit * 100 ** (1 / 0.3), rel=1e-3)
    assert (reached.extrapolated, never.x) == (True, None)


def test_three_points_get_no_interval_and_two_no_saturating_law():
    (fit,) = fit_laws(EXACT[::6], "C", "error", predict=[1e22], targets=[0.105])
    json.dumps(fit.to_dict(), allow_nan=False)
    assert (fit.predictions[0].low, fit.requirements[0].low, fit.backtest) == (None, None, None)
    with pytest.raises(InputError, match="needs 3 points"):
        fit_laws(EXACT[:2], "C", "error")


def test_a_pure_power_law_shrugs_off_one_bad_run():
    table = pd.DataFrame({"n": 2.0 ** np.arange(0, 6, 0.25)}).eval("loss = 3 * n ** -0.5")
    table.loc[15, "loss"] *= 3
    assert fit_laws(table, "n", "loss", form="power")[0].params == pytest.approx({"a": 3, "alpha": 0.5}, rel=0.02)


def test_the_joint_law_and_its_compute_optimal_size():
    sizes = pd.DataFrame(itertools.product(np.geomspace(1e6, 1e9, 5), np.geomspace(1e7, 1e10, 5)))
    table = sizes.set_axis(["params", "images_seen"], axis=1)
    table = table.eval("loss = 1.7 + 400 / params ** 0.34 + 410 / images_seen ** 0.28")
    table["train_flops"] = 1200 * table["params"] * table["images_seen"]
    (fit,) = fit_laws(table, ["params", "images_seen"], "loss", budgets=[1e20], predict=[(1e10, 1e11)])
    assert fit.params == pytest.approx({"e": 1.7, "a": 400, "alpha": 0.34, "b": 410, "beta": 0.28}, rel=1e-3)
    params = np.geomspace(1e5, 1e11, 10**5)
    losses = 1.7 + 400 / params**0.34 + 410 / (1e20 / 1200 / params) ** 0.28
    (best,) = fit.compute_optimal.budgets
    assert (best.params, best.y) == pytest.approx((params[losses.argmin()], losses.min()), rel=1e-3)
    assert "Compute-optimal size" in str(fit)


def test_isoflop_peaks_give_the_growth_of_the_best_size():
    grid = pd.DataFrame(itertools.product([1e16, 1e18, 1e20, 1e26], np.geomspace(1e4, 1e8, 5)))
    table = grid.set_axis(["train_flops", "params"], axis=1)
    table["accuracy"] = 0.9 - 0.002 * np.log(table["params"] / (1e-3 * table["train_flops"] ** 0.5)) ** 2
    (fit,) = fit_laws(table, "params", "accuracy", form="isoflop")
    assert fit.params == pytest.approx({"a": 1e-3, "alpha": 0.5})
    assert [curve.status for curve in fit.isoflop] == ["inside"] * 3 + ["no peak in range"]
    assert str(fit).count("fitted, not measured") == 3


@pytest.mark.parametrize("named", [True, False])
def test_isoflop_curves_take_each_model_at_its_best_patch_size(named):
    grid = pd.DataFrame(itertools.product([1e16, 1e18, 1e20], np.geomspace(1e4, 1e8, 5)))
    good = grid.set_axis(["train_flops", "params"], axis=1).assign(patch_size=14)
    good["model"] = good["params"].map("m{:g}".format) if named else "vit"
    good["accuracy"] = 0.9 - 0.002 * np.log(good["params"] / (1e-3 * good["train_flops"] ** 0.5)) ** 2
    poor = good.assign(patch_size=7, params=good["params"] * 0.7, accuracy=good["accuracy"] - 0.1)
    (fit,) = fit_laws(pd.concat([good, poor]) if named else good, "params", "accuracy", form="isoflop")
    assert [curve.sizes for curve in fit.isoflop] == [5, 5, 5]
    assert fit.params == pytest.approx({"a": 1e-3, "alpha": 0.5})


def test_a_study_is_fitted_by_family_and_data_on_its_best_rates_and_says_so():
    table = study(np.random.default_rng(0), {"vit": {}, "resnet": {"cost_factor": 2}}).assign(lr=1, data="a")
    worse = table.assign(lr=2, **{"val/accuracy": 0.1, "test/accuracy": 0.1})
    fits = fit_laws(
        pd.concat([table, worse, table[:2].assign(data="b")]), "train_flops", "test/accuracy", predict=[5e17]
    )
    assert [tuple(fit.group.values()) for fit in fits] == [("resnet", "a"), ("vit", "a"), ("vit", "b")]
    (guess,) = fits[1].predictions
    assert guess.low < accuracy(5e17) < guess.high < guess.low + 0.05
    assert "Left out 9 settings" in fits[1].left_out[0]
    assert "needs 3 points" in fits[2].problem


def test_a_loss_that_rises_is_refused():
    with pytest.raises(InputError, match="does not improve"):
        fit_laws(EXACT.assign(error=COMPUTE**0.1), "C", "error")


def test_published_learning_curves_are_predicted_with_honest_intervals(outside_data):
    errors, held = [], []
    for _, curve in read_table(outside_data / "learning-curves.csv").groupby(["Task", "model"]):
        unseen = curve[curve["Training"] == 0]
        (fit,) = fit_laws(curve, "Seen Examples", "Loss", where={"Training": 1}, predict=unseen["Seen Examples"])
        guesses, truth = pd.DataFrame(fit.predictions), unseen["Loss"].to_numpy()
        errors.append(np.sqrt(np.mean(np.log(guesses["y"] / truth) ** 2)))
        held += list((guesses["low"] <= truth) & (truth <= guesses["high"]))
    print(f"error {np.mean(errors):.4f}, coverage {np.mean(held):.3f}")
    assert len(errors) == 36
    assert np.mean(errors) <= 0.025
    assert 0.85 <= np.mean(held) <= 0.95


def test_chinchillas_runs_give_the_published_exponents_and_say_which_fit_predicts(outside_data):
    (fit,) = fit_laws(outside_data / "chinchilla.csv", ["params", "tokens"], "loss")
    assert [fit.params[name] for name in ("e", "alpha", "beta")] == pytest.approx([1.817, 0.347, 0.367], abs=0.01)
    assert fit.compute_optimal.exponent == pytest.approx(0.51, abs=0.01)
    assert "Predictions come from a fit that favours the largest runs" in str(fit)


def test_a_prediction_follows_from_the_parameters_that_are_given_for_it():
    bent = EXACT.assign(error=1 / (1 + 1 / EXACT["error"]) * np.exp(0.03 * np.sin(np.arange(13) / 2)))
    (fit,) = fit_laws(bent, "C", "error", predict=[1e22])
    e, a, alpha = fit.prediction_params.values()
    assert fit.predictions[0].y == pytest.approx(e + a / 1e22**alpha)
    assert alpha > fit.params["alpha"] * 1.01
    assert "Predictions come from" in str(fit)
    assert "Predictions come from" not in str(fit_laws(EXACT, "C", "error"))


@pytest.mark.parametrize("shift", [0.2, 5])
def test_a_loss_may_be_negative(shift):
    table = EXACT.assign(nll=EXACT["error"] - shift)
    (fit,) = fit_laws(table, "C", "nll", predict=[1e23], targets=[0.105 - shift])
    assert (fit.points, fit.params["e"], fit.params["alpha"]) == pytest.approx((13, 0.1 - shift, 0.3), abs=1e-4)
    assert fit.predictions[0].y == pytest.approx(0.1 - shift + 0.5 * 1e8**-0.3)
    assert fit.requirements[0].x == pytest.approx(1e15 * 100 ** (1 / 0.3), rel=1e-3)
    with pytest.raises(InputError, match="negative values"):
        fit_laws(table, "C", "nll", form="power")
