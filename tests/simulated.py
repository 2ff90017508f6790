"""Synthetic results tables with a known truth."""

import itertools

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


FAMILIES = ["vit", "resnet", "hybrid", "convnext", "swin", "mixer", "an_efficient_family_of_ours", "mobilenetv4"]


def grid(families, seeds=2, subsets=(3000, 30_000, 300_000)):
    """Return a grid of sizes, rates, decays, budgets and subsets, in which later families want more data."""
    rng, rows = np.random.default_rng(0), []
    axes = enumerate(families), range(4), (3e-4, 1e-3, 3e-3, 1e-2), (0, 0.1), BUDGETS[::2], subsets, range(seeds)
    for (place, family), size, lr, decay, flops, subset, seed in itertools.product(*axes):
        score = accuracy(flops, 1.6**-place) - (0.01 + 0.012 * place) * (subset / 3e4) ** -0.6 + decay / 50
        score -= 0.01 * np.log(lr / (1e-3 * 3 ** (place % 3))) ** 2 + 0.02 * (size - np.log10(flops / 3e14)) ** 2
        val, test = np.clip(score + rng.normal(0, 0.003, 2), 0.01, 1)
        rows.append(
            {"family": family, "model": f"{family}-{size}", "params": 10**6 * 3**size, "lr": lr, "weight_decay": decay}
            | {"subset_size": subset, "seed": seed, "train_flops": flops, "val/accuracy": val, "test/accuracy": test}
        )
    return pd.DataFrame(rows).assign(origin="synthetic").rename_axis("run_id").rename(index="r{}".format).reset_index()
