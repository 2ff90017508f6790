"""The next round of a search: a pure function of the question, the spend and the results so far."""

from collections.abc import Sequence

from threadpoolctl import threadpool_limits

from scaling.search.affordable import price_of_a_seed, reach_of, targets_of, usual_price
from scaling.search.confirm import Judge, Look, Picks, fresh_seeds, look_at, more_seeds, picks_of, seeds_of
from scaling.search.explore import ROUNDS, Explorer
from scaling.search.question import FIRST_FRESH_SEED, History, Question, Round, Target, Trial

# A fair search, in final models of every family. It goes on beyond that while a round is expected to gain this much
# in log-odds, which is about a tenth of a point.
_FAIR, _WORTH_A_ROUND = 14, 0.005
# The share of the spend that is kept for seeds.
_FOR_SEEDS = 0.28
# With a spend of so many final models, a contender starts with three seeds and not two.
_AMPLE = 8
# Tested settings give way only to a forecast that is better by this much, in log-odds.
_WORTH_A_CHANGE = 0.015


def reach_now(question: Question, history: History, spend: float) -> float:
    """Return the largest budget to train. It changes only when the spend is raised."""
    last = history.rounds[-1] if history.rounds else None
    if last and spend <= last.spend:
        return last.reach
    return max(reach_of(question, spend - history.spent(), history.tested()), last.reach if last else 0)


def looks_at(question: Question, history: History, reach: float, judge: Judge) -> dict[Target, Look | None]:
    return {goal: look_at(question, goal, reach, history, judge) for goal in question.goals}


def _picks(explorer: Explorer, history: History, targets: Sequence[Target], settled: bool) -> Picks:
    """Return the settings to test. Once they are `settled`, only a seed that diverges changes them."""
    tested, picks = picks_of(history), {}
    for family, target in ((family, target) for family in explorer.question.families for target in targets):
        old = tested.get((family, target))
        stable = old and all(history.results[trial].accuracy is not None for trial in seeds_of(history, old, target))
        picks[family, target] = new = old if old and stable and settled else explorer.best(family, target)
        if old and stable and new != old:
            before, after = explorer.forecast.of([Trial(old, target), Trial(new, target)])[0]
            picks[family, target] = new if after - before > _WORTH_A_CHANGE else old
    return picks


def _first_seeds(explorer: Explorer, picks: Picks, ample: bool) -> list[Trial]:
    return [
        trial
        for (family, target), config in picks.items()
        for trial in fresh_seeds(config, target, 3 if ample and explorer.chances(target)[family] > 0.02 else 2)
    ]


def _price(trials: Sequence[Trial], history: History) -> float:
    return sum(trial.price() for trial in trials if trial not in history.results)


def _search(
    explorer: Explorer, history: History, goals: Sequence[Target], spend: float, reach: float, kept: float
) -> list[Trial]:
    question, searched = explorer.question, history.spent("search")
    left = spend - history.spent() - max(kept, _FOR_SEEDS * spend - history.spent("seeds"))
    # Each verdict that was left open earns as much search again.
    turns = 1 + sum(bool(each.room) for each in history.rounds)
    fair = min(searched + left, turns * _FAIR * price_of_a_seed(question, reach))
    if left <= 0.04 * fair or fair <= 0:
        return []
    # Of a ladder only the top is searched, since the cheap runs on the way there serve the rest.
    targets = list(dict.fromkeys(targets_of(question, goal, reach)[-1] for goal in goals))
    # A small search has fewer rounds, so that each can afford a run of some length.
    portion = fair / min(ROUNDS, max(ROUNDS / 2, fair / price_of_a_seed(question, reach)))
    portion = left if left < 1.4 * portion else portion
    prices = {t: sum(usual_price(question, family, t.budget) for family in question.families) for t in targets}
    runs: list[Trial] = []
    # Each budget has a share of its own, or the cheap ones, whose runs gain most for their price, would take it all.
    for budget in sorted({target.budget for target in targets}):
        own = [target for target in targets if target.budget == budget]
        share = sum(prices[target] for target in own) / sum(prices.values())
        chosen, gain = explorer.next_runs(own, share * portion, share * left, searched / fair)
        runs += chosen if searched < fair or gain > _WORTH_A_ROUND else []
    return list(dict.fromkeys(runs))


@threadpool_limits.wrap(1)
def next_round(question: Question, history: History, spend: float, judge: Judge) -> Round | None:
    """Return the runs to train next, or None when every goal is decided or nothing more can be done."""
    reach = reach_now(question, history, spend)
    looks = looks_at(question, history, reach, judge)
    if not (goals := [goal for goal, look in looks.items() if not look or not look.is_decided]):
        return None
    explorer, left = Explorer(question, history), spend - history.spent()
    last = history.rounds[-1] if history.rounds else None
    # A raised spend opens the search again, unless seeds are all that is lacking.
    lacks_seeds = all((look := looks[goal]) and look.wants_seeds for goal in goals)
    settled = bool(last and last.kind == "seeds" and (spend <= last.spend or lacks_seeds))
    blocked = any(look and look.stop == "spend" and not look.wants_seeds for look in looks.values())
    targets = list(dict.fromkeys(target for goal in goals for target in targets_of(question, goal, reach)))
    picks, ample = _picks(explorer, history, targets, settled), spend >= _AMPLE * price_of_a_seed(question, reach)
    if not settled or blocked:
        # Enough to test a new choice for every family.
        kept = (2 + ample) * sum(
            Trial(config, target, FIRST_FRESH_SEED).price() for (_, target), config in picks.items()
        )
        if runs := _search(explorer, history, goals, spend, reach, kept):
            return Round("search", tuple(runs), spend, reach)
    tested = picks_of(history)
    # After more search, settings that stay are listed again, since less room is left above them.
    due = {
        key: config for key, config in picks.items() if config != tested.get(key) or (last and last.kind == "search")
    }
    # The last are trained even if time has run short, since without them there would be no answer at all.
    needed = {key: tested.get(key, config) for key, config in due.items() if key not in tested or not settled}
    for chosen, three in ((due, ample), (due, False), (needed, False)):
        seeds = _first_seeds(explorer, chosen, three)
        if seeds and (chosen is needed or _price(seeds, history) <= left):
            room = {(family, target): explorer.room(config, target) for (family, target), config in chosen.items()}
            return Round("seeds", tuple(seeds), spend, reach, room=room)
    seeds = []
    open_looks = [look for goal in goals if (look := looks[goal]) and look.wants_seeds]
    for number, look in enumerate(sorted(open_looks, key=lambda look: look.seeds_needed() or 1e9)):
        # The nearest to a decision gets the most.
        seeds += more_seeds(look, history, (left - _price(seeds, history)) / min(2, len(open_looks) - number))
    return Round("seeds", tuple(seeds), spend, reach) if seeds else None
