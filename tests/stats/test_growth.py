"""Exponents, best sizes and paired ablations, on synthetic tables whose truth is known."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import scaling

BUDGETS = 1e10 * 10 ** (np.arange(5) / 2)


def runs_of(error_of, sizes=lambda flops: [1e5], families=("a", "b"), noise=0.002, seed=0):
    rng = np.random.default_rng(seed)
    rows = []
    for family, flops, run_seed in itertools.product(families, BUDGETS, range(3)):
        for params in sizes(flops):
            val, test = 1 - error_of(family, flops, params) + rng.normal(0, noise, 2)
            run = {"family": family, "params": round(params), "seed": run_seed, "train_flops": flops}
            rows.append(run | {"val/accuracy": val, "test/accuracy": test})
    return pd.DataFrame(rows)


def test_exponents_that_differ_are_told_apart_and_their_laws_cross_where_they_should():
    exponents = {"a": 0.1, "b": 0.2}
    comparison = scaling.compare_families(runs_of(lambda family, flops, _: 0.3 * (flops / 3e11) ** -exponents[family]))
    growth = json.loads(json.dumps(comparison.to_dict()))["growth"]
    assert {exponent["family"]: exponent["value"] for exponent in growth["error"]["families"]} == pytest.approx(
        {"a": -0.1, "b": -0.2}, abs=0.005
    )
    (gap,) = growth["error"]["gaps"]
    assert (gap["family"], gap["differ"]) == ("b", True)
    assert gap["crossing"]["low"] < 3e11 < gap["crossing"]["high"] < 4e11
    assert growth["predictions"]["b"]["low"] < 1 - 0.3 * (1e13 / 3e11) ** -0.2 < growth["predictions"]["b"]["high"]


def test_a_constant_lead_is_no_difference_in_exponents():
    levels = {"a": 0.3, "b": 0.25}
    comparison = scaling.compare_families(runs_of(lambda family, flops, _: levels[family] * (flops / 1e11) ** -0.15))
    assert comparison.verdict == "winner"
    (gap,) = comparison.growth.error.gaps
    assert not gap.differ
    assert gap.crossing is None


def test_the_best_size_has_its_exponent_and_a_curve_that_only_falls_has_no_peak():
    def error_of(family, flops, params):
        best = 1e5 * (flops / 1e11) ** 0.5 if family == "a" else 10
        bend = 0.02 if family == "a" else 0.001
        return 0.3 * (flops / 1e11) ** -0.15 + bend * np.log(params / best) ** 2

    table = runs_of(error_of, lambda flops: 1e5 * (flops / 1e11) ** 0.6 * 2.0 ** np.arange(-2, 3))
    growth = scaling.compare_families(table).growth
    (exponent,) = growth.size.families
    assert exponent.family == "a"
    assert 0.45 < exponent.low < 0.5 < exponent.high < 0.55
    assert {curve.status for curve in growth.isoflop["b"]} == {"no peak in range"}
    printed = str(*scaling.fit_laws(table.query("family == 'b'"), "params", "val/accuracy", form="isoflop"))
    assert "no peak in range" in printed
    assert "Optimum" not in printed


def test_an_ablation_pairs_its_seeds():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 0.02, 5)
    rows = []
    for gate, seed in itertools.product((True, False), range(5)):
        val, test = 0.7 + 0.01 * gate + luck[seed] + rng.normal(0, 0.001, 2)
        run = {"family": "mine", "model_args": json.dumps({"gate": gate}), "seed": seed, "train_flops": 1e10}
        rows.append(run | {"val/accuracy": val, "test/accuracy": test})
    comparison = scaling.compare_families(pd.DataFrame(rows), by="model_args.gate")
    assert comparison.verdict == "winner"
    assert comparison.margin.paired_seeds == 5
    assert 0.007 < comparison.margin.low < 0.01 < comparison.margin.high < 0.013


def test_one_perfect_validation_score_does_not_hide_that_other_budgets_were_less_tuned():
    table = runs_of(lambda family, flops, _: 0.03 * (flops / 1e10) ** -0.3, noise=0.0002).assign(lr=1e-3)
    # Only the smallest budget tried other rates, which were much worse.
    tuned_budget = table[table["train_flops"] == BUDGETS[0]]
    other_rates = [tuned_budget.assign(lr=lr, **{"val/accuracy": 0.94, "test/accuracy": 0.94}) for lr in (1e-4, 1e-2)]
    table = pd.concat([table, *other_rates], ignore_index=True)

    def interval_width(last_validation_score):
        table.loc[table["train_flops"] == BUDGETS[-1], "val/accuracy"] = last_validation_score
        exponent = scaling.compare_families(table).growth.error.families[0]
        return exponent.high - exponent.low

    assert interval_width(1.0) == pytest.approx(interval_width(0.999), rel=0.05)
