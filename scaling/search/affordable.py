"""What a spend can pay for: the budgets that are really trained, a budget where none is given, and the least spend."""

from collections.abc import Collection

import numpy as np

from scaling.search.forecast import suitable_images
from scaling.search.question import FIRST_FRESH_SEED, Config, Question, Shape, Target, Trial

# In final models of every family at every target. Two of them are the fewest seeds that give an interval.
LEAST_MODELS, USUAL_MODELS = 4.5, 12
# A budget that cannot be afforded is extrapolated from a ladder of doubling ones, which ends at most so far below it.
LADDER, FARTHEST = 5, 32
# So many of a question's own budgets serve as that ladder, since a law then has an interval.
_OWN_LADDER = 4
# A final model has at least so many times the fewest steps that a run may have.
_ROOM = 4


def targets_of(question: Question, goal: Target, reach: float) -> list[Target]:
    """Return where a goal's final models are trained, from the cheapest up."""
    if goal.budget <= reach:
        return [goal]
    own = sorted(each for each in question.goals if each.subset == goal.subset and each.budget <= reach)
    if len(own) >= _OWN_LADDER and FARTHEST * own[-1].budget >= goal.budget:
        return own
    return [Target(reach / 2**halvings, goal.subset) for halvings in reversed(range(LADDER))]


def deepest(budget: float) -> float:
    """Return the smallest budget that an extrapolation to one may train."""
    return budget / FARTHEST / 2 ** (LADDER - 1)


def trainable(question: Question, family: str, budget: float, room: int = 1) -> list[Shape]:
    shapes = (shape for shape in question.shapes if shape.family == family)
    return [shape for shape in shapes if shape.steps(budget) >= room * shape.fewest_steps]


def shape_price(shape: Shape, budget: float) -> float:
    return Trial(Config(shape, 0, 0, ""), Target(budget, 0), FIRST_FRESH_SEED).price()


def excess_images(shape: Shape, budget: float) -> float:
    """Return how many times the images that suit a budget a shape would see."""
    steps = max(1, shape.steps(budget))
    return float(steps * shape.batch_size / suitable_images(steps * shape.step_flops, shape.usual_side > 0))


def usual_shape(question: Question, family: str, budget: float) -> Shape | None:
    """Return the shape that suits a budget best, before anything is known."""
    shapes = trainable(question, family, budget)
    return min(shapes, key=lambda shape: abs(np.log(excess_images(shape, budget))), default=None)


def usual_price(question: Question, family: str, budget: float) -> float:
    shape = usual_shape(question, family, budget)
    return shape_price(shape, budget) if shape else np.inf


def price_of_a_seed(question: Question, reach: float, tested: Collection[Target] = ()) -> float:
    """Return what one final model of every family costs, at every target but those already `tested`."""
    wanted = (target for goal in question.goals for target in targets_of(question, goal, reach))
    targets = dict.fromkeys(target for target in wanted if target not in tested)
    return sum(usual_price(question, family, target.budget) for family in question.families for target in targets)


def least_spends(question: Question, tested: Collection[Target] = ()) -> dict[float, float]:
    """Return the spend that each reach needs, from the largest budget down."""
    top = max(goal.budget for goal in question.goals)
    reaches = (top / 2**halvings for halvings in range(FARTHEST.bit_length()))
    return {reach: LEAST_MODELS * price_of_a_seed(question, reach, tested) for reach in reaches}


def reach_of(question: Question, spend: float, tested: Collection[Target] = ()) -> float:
    """Return the largest budget to train, or if the spend pays for none, the one that needs least."""
    needs = least_spends(question, tested)
    return next((reach for reach, least in needs.items() if least <= spend), min(needs, key=needs.__getitem__))


def work_for_subsets(count: int) -> float:
    """Return it as a multiple of one's. What is learnt on one subset carries over to the others, so they need less."""
    return 1 + 0.6 * (count - 1)


def budget_for(question: Question, spend: float) -> tuple[float, float]:
    """Return a round budget that leaves a spend enough for a search, and the least spend that any budget needs.

    The question's own budgets are ignored, and its subsets kept.
    """
    subsets = len({goal.subset for goal in question.goals})
    rounded = (float(f"{digit}e{power}") for power in range(3, 27) for digit in (1, 1.5, 2, 3, 5, 7))
    prices = {
        budget: sum(usual_price(question, family, budget) for family in question.families)
        for budget in rounded
        if all(trainable(question, family, budget, _ROOM) for family in question.families)
    }
    models = USUAL_MODELS * work_for_subsets(subsets)
    fitting = [budget for budget, price in prices.items() if models * price <= spend]
    return max(fitting, default=min(prices)), LEAST_MODELS * subsets * prices[min(prices)]
