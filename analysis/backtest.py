"""A test of the fitter: leave out a table's largest budget, predict it, and print each family's miss.

python analysis/backtest.py TABLE
"""

import sys

import scaling

table = scaling.read_table(sys.argv[1])
largest = table["train_flops"].max()
measured = {standing.family: standing.value for standing in scaling.compare_families(table, budget=largest).ranking}
# Runs stop a little short of their budget, so those of the largest differ in their FLOPs.
smaller = table[table["train_flops"] < 0.9 * largest]
for fit in scaling.fit_laws(smaller, "train_flops", "test/accuracy", predict=[largest]):
    family = fit.group["family"]
    (guess,) = fit.predictions
    interval = "" if guess.low is None else f" ({guess.low:.1%} to {guess.high:.1%})"
    miss = 100 * (guess.y - measured[family])
    print(f"{family}: predicted {guess.y:.1%}{interval}, measured {measured[family]:.1%}, a miss of {miss:+.1f} points")
