"""The search on synthetic questions with a known truth. benchmarks/search.py runs hundreds of them."""

import math
from collections import Counter

import numpy as np
import pytest
from search import GOAL, KINDS, SCOUT, START, Kind, Surface, new_search, run, surfaces

from scaling.asking.search import plan_runs
from scaling.stats.decision import CLEAR_LEVEL, NOT_TUNED, WINNER, Searched, decide
from scaling.stats.estimate import KNOWN, Estimate

QUIET = Kind(seed_noise=0.001, val_images=100_000)


def searched(kind=QUIET, lead=0.08, spend=30, seed=0):
    search = new_search(surfaces(kind, lead, seed))
    return search, run(search, spend)


@pytest.fixture(scope="module")
def ample():
    return searched()


def test_a_clear_lead_wins_once_the_loser_is_tuned(ample):
    search, verdict = ample
    assert (verdict.comparison.winner, verdict.comparison.ruled_out) == ("second", ["first"])
    assert search.price(search.trials) <= 2 * 30 * GOAL.budget
    for tuning in search.tunings():
        assert tuning.entrant.top - tuning.entrant.truth(tuning.pick(GOAL).settings, GOAL) < 0.01


def test_a_tuned_pick_beats_the_recipe_and_a_measured_neighbour_on_each_side(ample):
    for tuning in ample[0].tunings():
        pick = tuning.pick(GOAL)
        assert (tuning.why_not_tuned(GOAL), pick.place) == ("", GOAL)
        assert pick.score >= tuning.recipe(GOAL).score
        neighbours = tuning.neighbours(GOAL)
        sides = {(each.key, each.trial.settings[each.key] > pick.settings[each.key]) for each in neighbours}
        assert sides == {("width", True), ("width", False), ("lr", True), ("lr", False)}
        assert all(each.is_measured and each.trial.score <= pick.score for each in neighbours)


def test_it_climbs_from_the_scout_and_gives_families_equal_flops():
    search, _ = searched(spend=10)
    budgets = [trial.place.budget for trial in search.trials]
    assert budgets == sorted(budgets)
    assert (search.trials[0].place, search.trials[0].settings) == (SCOUT, START)
    runs = Counter((trial.family, trial.place) for trial in search.trials if not trial.is_fresh)
    assert all(runs["first", place] == runs["second", place] >= 5 for place in (SCOUT, GOAL))
    assert all(trial.reason for trial in search.trials)


def test_a_spend_too_small_to_search_tests_the_recipes_and_rules_nothing_out():
    search, verdict = searched(lead=0.2, spend=3)
    assert all(trial.is_fresh and trial.settings == START for trial in search.trials)
    assert verdict.searched.remaining_gain == {"first": math.inf, "second": math.inf}
    assert (verdict.comparison.verdict, verdict.comparison.ruled_out) == (NOT_TUNED, [])


@pytest.mark.parametrize("seed", range(3))
def test_a_family_that_starts_far_from_its_best_is_not_ruled_out(seed):
    _, verdict = searched(KINDS["One recipe is far off"], lead=0, spend=10, seed=seed)
    assert verdict.comparison.winner is None
    assert not verdict.comparison.ruled_out


def test_a_lead_over_a_family_that_is_not_tuned_must_clear_its_remaining_gain():
    def lead(name, over):
        return Estimate(0.05 if name == "a" else -0.05, 1e-6, KNOWN)

    decisions = [Searched(1, {}, {"b": gain}).decide(["a", "b"], lead, None, True) for gain in (0.04, 0.06)]
    assert [(each.verdict, each.ruled_out) for each in decisions] == [(WINNER, []), (NOT_TUNED, [])]


def test_the_search_is_the_same_whatever_the_test_scores_are(monkeypatch):
    plain, first = searched(spend=8)
    score = Surface.score
    monkeypatch.setattr(Surface, "score", lambda *given: 1 - score(*given) if given[2] == "test" else score(*given))
    upturned, second = searched(spend=8)
    assert first.comparison.ranking[0].family == second.comparison.ranking[1].family
    tried = [[(t.family, t.place, t.settings) for t in each.trials if not t.is_fresh] for each in (plain, upturned)]
    assert tried[0] == tried[1]


def test_a_larger_spend_goes_on_and_the_same_one_adds_nothing():
    search, _ = searched(spend=6)
    before = list(search.rounds)
    run(search, 6)
    assert search.rounds == before
    run(search, 16)
    assert search.rounds[: len(before)] == before
    assert search.rounds[len(before)].kind == "search"
    assert 2 * 12 * GOAL.budget < search.price(search.trials) <= 2 * 16 * GOAL.budget


def test_a_recipe_that_diverges_is_replaced_by_one_with_a_lower_rate():
    families = surfaces(Kind(has_cliff=True), 0, 0)
    families[1]._best[1] = -2
    search = new_search(families)
    run(search, 3.9)
    pick = search.tunings()[1].pick(GOAL)
    assert pick.settings["lr"] == START["lr"] / 4
    assert not search.seeds_of(pick)[0].diverged


@pytest.mark.parametrize("allowance", [1, 20, 64, 1000])
def test_cheap_budgets_get_more_runs_and_dear_ones_more_flops(allowance):
    prices = [1, 8]
    cheap, dear = plan_runs(prices, allowance, has_scout=True)
    assert cheap + 8 * dear == (allowance if allowance > 16 else 0)
    assert 8 * dear >= cheap >= dear


@pytest.mark.parametrize("test_error", [0.0, 0.3])
def test_looking_again_and_again_keeps_false_winners_rare(test_error):
    rng, studies, false = np.random.default_rng(0), 1500, {"allowed for": 0, "ignored": 0}
    for _ in range(studies):
        gaps, images = rng.normal(size=96), rng.normal(0, test_error)
        for way in false:
            for look, seeds in enumerate((3, 6, 12, 24, 48, 96), 1):
                gap = Estimate(abs(gaps[:seeds].mean() + images), 1 / seeds, KNOWN)
                gap = (
                    Searched(look).allowing(gap, test_error**2, "b")
                    if way == "allowed for"
                    else gap.widened(test_error**2)
                )
                if decide(["a", "b"], lambda *_, gap=gap: gap, None, True, CLEAR_LEVEL).verdict == WINNER:
                    false[way] += 1 / studies
                    break
    assert false["allowed for"] <= 0.05
    assert false["ignored"] > 0.08


@pytest.mark.parametrize(("overrun", "seeds"), [(0, 1), (1, 2)])
def test_the_seed_that_gives_an_interval_may_overrun_the_spend(overrun, seeds):
    search = new_search(surfaces(QUIET, 0.08, 0))
    search.overrun = overrun * GOAL.budget
    # Two seeds of both families cost four budgets.
    chosen = search.next_round(spend=20 * GOAL.budget, remaining_spend=3.5 * GOAL.budget)
    assert Counter(trial.family for trial in chosen.trials) == {"first": seeds, "second": seeds}
