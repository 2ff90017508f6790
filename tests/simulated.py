"""Synthetic results tables with a known truth."""

import numpy as np
import pandas as pd

BUDGETS = 1e15 * 2.0 ** np.arange(9)


def accuracy(flops, cost_factor=1.0, alpha=0.3):
    """A saturating law. With `cost_factor` 2 it needs twice the compute. Any two cross at 1.2e16 FLOPs."""
    return 0.9 - 0.2 * (flops / cost_factor / 1.2e16) ** -alpha


def study(rng, laws, seeds=3, trunk_noise=0.004, run_noise=0.002, budgets=BUDGETS):
    """Return a table in which the branches of each trunk share part of their noise. `laws` maps family to options."""
    rows = []
    for family, law in laws.items():
        for seed in range(seeds):
            shared = rng.normal(0, trunk_noise)
            for flops in budgets:
                val, test = accuracy(flops, **law) + shared + rng.normal(0, run_noise, 2)
                names = {"run_id": f"{family}-{seed}-{flops:.0f}", "family": family, "model": f"{family}-s"}
                rows.append(names | {"seed": seed, "train_flops": flops, "val/accuracy": val, "test/accuracy": test})
    return pd.DataFrame(rows)
