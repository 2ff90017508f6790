"""Telling which costs are one budget."""

import numpy as np

# Costs this close are one budget: a run stops up to a step short of what it was given.
SAME_BUDGET = 0.05
# A budget's group of costs is cut at a gap inside it, if that is this many times as wide as the gap after the group.
_CLEARLY_WIDER = 1.25
# A cost is rounded up to two digits only if that adds at most 1% to it.
_MOST_ROUNDING_UP = 1.01


def budget_indices(values: np.ndarray, tolerance: float = SAME_BUDGET) -> np.ndarray:
    """Number values in rising order, giving one number to those within a tolerance of each other."""
    distinct, inverse = np.unique(values, return_inverse=True)
    if not tolerance or len(distinct) < 2:
        return inverse
    logs = np.log(np.maximum(distinct, 1e-300))  # A cost may be 0.
    gaps = np.append(np.diff(logs), np.inf)
    numbered = np.empty(len(distinct), int)
    number = 0
    start = 0
    while start < len(distinct):
        end = max(start + 1, int(np.searchsorted(distinct, distinct[start] * (1 + tolerance), side="right")))
        # Of 0.95, 0.99 and 1.02, the first two are close enough, but the last two are closer.
        widest = start + int(gaps[start:end].argmax())
        if gaps[widest] > _CLEARLY_WIDER * gaps[end - 1]:
            end = widest + 1
        numbered[start:end] = number
        number += 1
        start = end
    return numbered[inverse]


def nominal_budget(cost: float) -> float:
    """Return the round number just above a cost, if there is one, since runs stop a step short of their budgets."""
    rounded = float(f"{cost:.2g}")
    return rounded if 1 <= rounded / cost <= _MOST_ROUNDING_UP else cost
