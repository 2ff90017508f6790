"""IsoFLOP curves: accuracy against model size at each budget.

python analysis/isoflop.py TABLE [METRIC]
"""

import sys

import scaling

table = scaling.read_table(sys.argv[1])
figure = scaling.isoflop_figure(scaling.isoflop_points(table, *sys.argv[2:]))
scaling.save_figure(figure, "figures/isoflop")
