"""The search on synthetic questions with a known truth. benchmarks/search.py runs hundreds of them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import surfaces
from scaling.search.confirm import picks_of
from scaling.search.engine import next_round
from scaling.search.question import History
from search import ask, one_question
from surfaces import BUDGET, World, the_question

from scaling.laws.decision import WINNER, Searched, decide
from scaling.laws.estimate import KNOWN, Estimate

pytestmark = pytest.mark.xdist_group("search")


def world_with(kind, lead):
    worlds = (
        World(the_question(), seed) for seed in range(2000 + surfaces.KINDS.index(kind), 3000, len(surfaces.KINDS))
    )
    return next(world for world in worlds if lead(world.lead))


@pytest.mark.parametrize("kind", surfaces.KINDS)
def test_a_clear_lead_is_found_within_the_spend(kind):
    row = one_question(world_with(kind, lambda lead: lead > 2.5).seed, tuners=False)
    assert row["decided at 1.5"]
    assert row["regret"] < 1.5
    assert row["spent"] <= 1


def test_the_search_is_the_same_whatever_the_test_scores_are():
    class Upturned(World):
        def answers(self, trial, split):
            right = super().answers(trial, split)
            return ~right if split == "test" else right

    (plain, first), (upturned, second) = (
        ask(the_question(), kind(the_question(), 7), [20 * BUDGET]) for kind in (World, Upturned)
    )
    assert first.comparison.ranking[0].family == second.comparison.ranking[-1].family
    assert picks_of(plain) == picks_of(upturned)
    assert len({tuple(each.trials for each in own.rounds if each.kind == "search") for own in (plain, upturned)}) == 1


def test_a_larger_spend_goes_on_and_the_same_one_adds_nothing():
    world = world_with("plain", lambda lead: lead == 0)
    question = replace(the_question(), tolerance=0)
    history, _ = ask(question, world, [15 * BUDGET])
    before = list(history.rounds)
    assert ask(question, world, [15 * BUDGET], history)[0].rounds == before
    _, look = ask(question, world, [40 * BUDGET], history)
    assert history.rounds[: len(before)] == before
    assert 15 * BUDGET < history.spent() <= 40 * BUDGET
    assert look.searched.look > 1


def test_a_raised_spend_goes_to_seeds_first_where_they_are_in_the_way():
    asked = (
        (world, *ask(the_question(), world, [15 * BUDGET])) for world in map(partial(World, the_question()), range(20))
    )
    world, history, _ = next(each for each in asked if each[2].wants_seeds)
    before = len(history.rounds)
    ask(the_question(), world, [60 * BUDGET], history)
    assert history.rounds[before].kind == "seeds"


def test_a_small_test_set_ends_the_search_long_before_the_spend(monkeypatch):
    for module in ("surfaces", "search"):
        monkeypatch.setattr(f"{module}.TEST_IMAGES", 150)
    history, look = ask(the_question(), world_with("plain", lambda lead: lead == 0), [1000 * BUDGET])
    assert look.stop in ("test set", "decided")
    assert history.spent() < 300 * BUDGET


def test_a_family_with_only_dear_runs_is_searched_too():
    dear = next(shape for shape in the_question().shapes if shape.family == "vit" and shape.steps(BUDGET) < 90)
    question = replace(
        the_question(), shapes=(dear, *(shape for shape in the_question().shapes if shape.family != "vit"))
    )
    history, _ = ask(question, World(question, 0), [15 * BUDGET])
    assert sum(trial.family == "vit" and not trial.is_fresh for trial in history.results) >= 2
    assert history.spent() <= 15 * BUDGET


def test_lists_limit_the_search():
    question = replace(the_question(), rates=(0.002, 0.007), decays=(0.05,), augmentations=("none",))
    history, _ = ask(question, World(question, 0), [15 * BUDGET])
    assert {trial.config[1:] for trial in history.results} == {(0.002, 0.05, "none"), (0.007, 0.05, "none")}


def test_a_budget_beyond_the_spend_is_extrapolated_from_a_ladder():
    history, look = ask(the_question(), World(the_question(), 0), [4.5 * BUDGET])
    assert look.comparison.extrapolated
    assert sorted({BUDGET / trial.target.budget for trial in look.trials}) == [8, 16, 32, 64, 128]
    assert history.spent() <= 4.5 * BUDGET


def test_a_dear_budget_is_predicted_from_the_others_and_then_gets_a_search_of_its_own():
    (goal,), lower = the_question().goals, [BUDGET * share for share in (0.1, 0.3, 1, 3)]
    question = replace(the_question(), goals=tuple(goal._replace(budget=each) for each in (*lower, 30 * BUDGET)))
    world = World(the_question(), 3)
    history, look = ask(question, world, [18 * sum(lower)])
    assert look.comparison.extrapolated
    assert look.comparison.ranking[0].low is not None
    assert {trial.target.budget for trial in look.trials} == set(lower)

    # The least for that budget alone, since the others have been paid for.
    before = len(history.rounds)
    _, look = ask(question, world, [history.spent() + 4.5 * 3 * 30 * BUDGET], history)
    searched = [trial for each in history.rounds[before:] if each.kind == "search" for trial in each.trials]
    assert not look.comparison.extrapolated
    assert sum(t.price() for t in searched if t.target.budget > lower[-1]) > 0.8 * sum(t.price() for t in searched)


def test_cheap_budgets_do_not_take_the_search_of_a_dear_one():
    (goal,) = the_question().goals
    question = replace(the_question(), goals=(goal._replace(budget=BUDGET / 10), goal._replace(budget=10 * BUDGET)))
    first = next_round(question, History(), 360 * BUDGET, judge=None)
    for family in question.families:
        assert sum(trial.family == family and trial.target.budget > BUDGET for trial in first.trials) >= 4
        assert any(trial.family == family and trial.target.budget < BUDGET for trial in first.trials)


@pytest.mark.parametrize("test_error", [0.0, 0.3])
def test_looking_again_and_again_keeps_false_winners_rare(test_error):
    rng, studies, false = np.random.default_rng(0), 1500, {"allowed for": 0, "ignored": 0}
    for _ in range(studies):
        gaps, images = rng.normal(size=96), rng.normal(0, test_error)
        for way in false:
            for look, seeds in enumerate((3, 6, 12, 24, 48, 96), 1):
                gap = Estimate(abs(gaps[:seeds].mean() + images), 1 / seeds, KNOWN)
                gap = (
                    Searched(look, {}).allowing(gap, test_error**2, "b")
                    if way == "allowed for"
                    else gap.widened(test_error**2)
                )
                if decide(["a", "b"], lambda *_, gap=gap: gap, None, True).verdict == WINNER:
                    false[way] += 1 / studies
                    break
    assert false["allowed for"] <= 0.05
    assert false["ignored"] > 0.08
