"""Intervals and verdicts on synthetic studies with a known truth. benchmarks/intervals.py runs many more."""

import numpy as np
import pytest
from designs import CORE, compared, simulate
from scipy.stats import binom
from simulated import BUDGETS, accuracy, study

STUDIES = 200


@pytest.mark.parametrize("name", CORE)
def test_a_design_meets_its_targets(name):
    shares = simulate(CORE[name], STUDIES)
    for key, (low, high) in CORE[name].targets.items():
        # So few studies can only refute a target: this fails where a share is beyond chance of it.
        assert binom.ppf(0.025, STUDIES, low) <= round(shares[key] * STUDIES) <= binom.ppf(0.975, STUDIES, high), key


def answers(laws, seeds):
    rng = np.random.default_rng(seeds)
    return [compared(study(rng, laws, seeds), budget=BUDGETS[5]) for _ in range(300)]


def coverage(intervals, truth):
    share = np.mean([interval.low is not None and interval.low <= truth <= interval.high for interval in intervals])
    print(f"coverage {share:.3f}")
    return share


@pytest.mark.parametrize("seeds", [3, pytest.param(5, marks=pytest.mark.long)])
def test_intervals_hold_a_known_score_margin_and_multiplier(seeds):
    results = answers({"vit": {}, "resnet": {"cost_factor": 2}}, seeds)
    best, other = accuracy(BUDGETS[5]), accuracy(BUDGETS[5], 2)
    assert 0.85 <= coverage([answer.ranking[0] for answer in results], best) <= 0.95
    assert 0.85 <= coverage([answer.margin for answer in results], best - other) <= 0.95
    assert 0.85 <= coverage([answer.multipliers[0] for answer in results], 2) <= 0.95
    assert np.mean([answer.winner == "vit" for answer in results]) > 0.9


@pytest.mark.long
def test_intervals_hold_a_known_crossing():
    results = [answer.crossovers[0] for answer in answers({"vit": {"alpha": 0.4}, "resnet": {"alpha": 0.2}}, 3)]
    assert 0.85 <= coverage(results, 1.2e16) <= 0.95
    assert {(crossing.before, crossing.after) for crossing in results} == {("resnet", "vit")}


def test_identical_families_seldom_get_a_winner():
    assert np.mean([answer.winner is not None for answer in answers({"vit": {}, "resnet": {}}, 2)]) <= 0.07
